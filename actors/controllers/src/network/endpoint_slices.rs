//! Lists the pods of each Service that has a selector in EndpointSlices.

use k8s_openapi::api::core::v1::{Node, Pod, Service};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointHints, EndpointSlice, ForNode, ForZone};
use serde_json::json;
use troupe_model::{Delta, Key, Object, Snapshot};

use super::backends::{self, BackendPod, Selecting};
use super::slices::DesiredSlices;
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

const MANAGER: &str = "endpointslice-controller.k8s.io";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

pub const CONTROLLER: Controller = Controller::of_objects(
    "endpoint-slice-controller",
    &[
        Watch::on::<Service>(wake::itself),
        Watch::on::<Pod>(backends::services),
        Watch::on::<EndpointSlice>(wake::controller::<Service>),
        Watch::on::<Node>(rezoned),
    ],
    decide,
);

fn rezoned(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let moved = delta.sides().count() == 2 && wake::differs(delta, |node, _: &Node| node.meta.labels.get(ZONE_LABEL));
    if moved { wake::every::<Service>(cluster, None) } else { Vec::new() }
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    if object.meta.is_deleting() {
        return Ok(());
    }
    let mut wanted = DesiredSlices::default();
    let mut labels = json!({});
    if let Some(service) = Selecting::of(object)? {
        labels = service.labels();
        for family in service.families() {
            for backend in service.backends(family, context)? {
                let endpoint = endpoint(&service, &backend, context);
                wanted.add(family, backend.ports, endpoint);
            }
            wanted.at_least_a_placeholder(family);
        }
    }
    wanted.plan(object, MANAGER, labels, context, plan)
}

fn endpoint(service: &Selecting, backend: &BackendPod, context: &Context) -> Endpoint {
    let serving = backend.pod.is_ready();
    let terminating = backend.pod.is_deleting();
    let ready = service.publishes_unready() || (serving && !terminating);
    let node = backend.pod.node();
    let zone = node.and_then(|node| context.cluster.find::<Node>("", node)?.meta.labels.get(ZONE_LABEL));
    let for_zones = || zone.map(|zone| vec![ForZone { name: zone.into() }]);
    let hints = match service.spec.traffic_distribution.as_deref() {
        Some("PreferClose" | "PreferSameZone") => EndpointHints { for_zones: for_zones(), for_nodes: None },
        Some("PreferSameNode") => {
            EndpointHints { for_zones: for_zones(), for_nodes: node.map(|node| vec![ForNode { name: node.into() }]) }
        }
        _ => EndpointHints::default(),
    };
    Endpoint {
        addresses: vec![backend.address.into()],
        conditions: Some(EndpointConditions {
            ready: Some(ready),
            serving: Some(serving),
            terminating: Some(terminating),
        }),
        hints: Some(hints).filter(|hints| ready && *hints != EndpointHints::default()),
        hostname: backend.hostname.clone(),
        node_name: node.map(Into::into),
        target_ref: Some(backend.reference()),
        zone: zone.map(Into::into),
        deprecated_topology: None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::backends::fixtures::{backend, service};
    use super::*;
    use crate::framework::check::*;

    fn slice(name: &str, members: impl IntoIterator<Item = usize>) -> Value {
        let endpoints = members.into_iter().map(|number| json!({
            "addresses": [format!("10.0.0.{number}")], "nodeName": "a",
            "conditions": {"ready": true, "serving": true, "terminating": false},
            "targetRef": {"kind": "Pod", "namespace": "default", "name": format!("p{number:03}"), "uid": format!("uid-p{number:03}")},
        }));
        let fields = json!({"addressType": "IPv4", "endpoints": Vec::from_iter(endpoints), "ports": [{"name": "", "port": 8080}]});
        (object("EndpointSlice", name, fields).owned_by("Service", "web"))
            .labelled("endpointslice.kubernetes.io/managed-by", MANAGER)
            .labelled(troupe_model::network::SERVICE_NAME_LABEL, "web")
    }

    #[test]
    #[rustfmt::skip]
    fn slices_list_the_pods() {
        let by_name = service().spec(json!({"ports": [{"port": 80, "targetPort": "http"}]}));
        let offering = |number, port: i32| backend(number).spec(json!({"containers": [{"ports": [{"name": "http", "containerPort": port}]}]}));
        let close = service().spec(json!({"trafficDistribution": "PreferClose", "clusterIP": "None"}));
        check(&CONTROLLER, [
            ("no pod has an address", vec![service(), pod("a"), backend(1).in_phase("Failed")], &["create endpoints=[] io/service-name=web"]),
            ("conditions", vec![service(), backend(1).deleting(), backend(2).in_phase("Running")],
                &["create ports.0.port=8080 0.conditions.ready=false 0.conditions.serving=true 0.conditions.terminating=true 1.conditions.serving=false"]),
            ("zones and names", vec![close, node("a", "True").labelled(ZONE_LABEL, "z"), backend(1).spec(json!({"hostname": "h", "subdomain": "web"}))],
                &["create zone=z forZones.0.name=z hostname=h io/headless="]),
            ("a named port", vec![by_name, offering(1, 81), offering(2, 82)], &["create port=81", "create port=82"]),
            ("nothing new", vec![service(), backend(1), slice("s", [1])], &[]),
            ("only the slice that changes is written", vec![service(), backend(1), backend(2), backend(4), slice("s", [1]), slice("t", [2, 3])],
                &["patch endpointslices/t 0.addresses.0=10.0.0.2 1.addresses.0=10.0.0.4"]),
            ("an emptied slice is reused", vec![service(), slice("s", [1]), slice("t", [2])], &["patch endpointslices/s endpoints=[]", "then delete endpointslices/t"]),
            ("a hundred to a slice", (0..101).map(backend).chain([service()]).collect(), &["create 99.nodeName=a !100.", "create 0.nodeName=a !1."]),
            ("no selector", vec![service().spec(json!({"selector": null})), slice("s", [1])], &["delete endpointslices/s"]),
        ]);
    }
}
