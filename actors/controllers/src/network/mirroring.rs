//! Copies hand-made Endpoints into EndpointSlices, which are all that the proxy and DNS read.

use k8s_openapi::api::core::v1::{Endpoints, Service};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use troupe_model::Object;

use super::backends::{family_of, labels_of};
use super::slices::DesiredSlices;
use crate::framework::ownership::Selects;
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, annotation, wake};

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP_LABEL: &str = "endpointslice.kubernetes.io/skip-mirror";
/// Marks Endpoints that are only used as a lock.
const LEADER_ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";
const MAX_PER_SUBSET: usize = 1000;

pub const CONTROLLER: Controller = Controller::of_objects(
    "endpoint-slice-mirroring-controller",
    &[
        Watch::on::<Endpoints>(wake::itself),
        Watch::on::<Service>(wake::namesake::<Endpoints>),
        Watch::on::<EndpointSlice>(wake::controller::<Endpoints>),
    ],
    decide,
);

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let service = context.find::<Service>(&object.key.namespace, &object.key.name)?;
    let mut wanted = DesiredSlices::default();
    if service.is_some_and(|(_, service)| service.selector().is_none())
        && !object.meta.is_deleting()
        && object.meta.labels.get(SKIP_LABEL) != Some("true")
    {
        mirror(object.decoded()?, &mut wanted);
    }
    wanted.plan(object, MANAGER, labels_of(object), context, plan)
}

fn mirror(endpoints: &Endpoints, wanted: &mut DesiredSlices) {
    if annotation(&endpoints.metadata, LEADER_ANNOTATION).is_some() {
        return;
    }
    for subset in endpoints.subsets.iter().flatten() {
        let ports = subset.ports.iter().flatten().cloned().map(|port| EndpointPort {
            name: Some(port.name.unwrap_or_default()),
            port: Some(port.port),
            protocol: port.protocol,
            app_protocol: port.app_protocol,
        });
        let ports: Vec<_> = ports.collect();
        let lists = [(&subset.addresses, true), (&subset.not_ready_addresses, false)];
        let addresses = lists.into_iter().flat_map(|(list, ready)| list.iter().flatten().map(move |it| (it, ready)));
        for (address, ready) in addresses.take(MAX_PER_SUBSET) {
            let endpoint = Endpoint {
                addresses: vec![address.ip.clone()],
                conditions: Some(EndpointConditions { ready: Some(ready), ..EndpointConditions::default() }),
                hostname: address.hostname.clone(),
                node_name: address.node_name.clone(),
                target_ref: address.target_ref.clone(),
                ..Endpoint::default()
            };
            wanted.add(family_of(&address.ip), ports.clone(), endpoint);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;
    use crate::network::backends::fixtures::service;

    #[test]
    #[rustfmt::skip]
    fn only_hand_made_endpoints_are_mirrored() {
        let subset = json!({"addresses": [{"ip": "10.0.0.1"}], "notReadyAddresses": [{"ip": "fd00::1"}], "ports": [{"port": 80}]});
        let endpoints = object("Endpoints", "web", json!({"subsets": [subset]}));
        let plain = service().spec(json!({"selector": null}));
        check(&CONTROLLER, [
            ("by family", vec![plain.clone(), endpoints.clone()],
                &["create addressType=IPv4 ready=true port=80 ownerReferences.0.kind=Endpoints", "create addressType=IPv6 ready=false"]),
            ("skipped", vec![plain, endpoints.clone().labelled(SKIP_LABEL, "true")], &[]),
            ("selected", vec![service(), endpoints.clone()], &[]),
            ("without a Service", vec![endpoints], &[]),
        ]);
    }
}
