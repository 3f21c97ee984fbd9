//! Who is served on the nodes' own ports. A port stays with whoever has it, so each newcomer asks here first: a balancer
//! in its controller, any Service in the proxy, and a pod's `hostPort` in the kubelet.

use std::fmt;
use std::net::IpAddr;

use crate::pod::Pod;
use k8s_openapi::api::core::v1::{Node, PodSpec, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;

use crate::network::TUNNEL_PORT;
use crate::pod::{self, HostPort};
use crate::{Object, Selector, Snapshot, ingress};

const SSH_PORT: i32 = 22;
const NATS_PORT: i32 = 14222;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Api,
    Kubelet,
    Ssh,
    Nats,
    Tunnel,
    Ingress,
    Balancer,
    NodePort,
    ExternalIp,
    Pod,
    Program,
}

/// Names no object, since it is told to other namespaces.
impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Api => "the API",
            Self::Kubelet => "the kubelet",
            Self::Ssh => "SSH",
            Self::Nats => "NATS",
            Self::Tunnel => "the pods' tunnel",
            Self::Ingress => "the built-in Ingress",
            Self::Balancer => "another LoadBalancer Service",
            Self::NodePort => "a Service's node port",
            Self::ExternalIp => "a Service's external IP",
            Self::Pod => "a pod's hostPort",
            Self::Program => "a program of the host",
        })
    }
}

/// Who has `port` on every node, even while not listening. Losing one of these would cut the nodes off from their
/// administrator or from each other.
pub fn reserved_for(port: &HostPort, cluster: &Snapshot) -> Option<Holder> {
    let api = cluster.find::<EndpointSlice>("default", "kubernetes").and_then(|it| it.decoded::<EndpointSlice>().ok());
    let mut api_ports = api.into_iter().flat_map(|slice| slice.ports.iter().flatten().filter_map(|port| port.port));
    let mut kubelet_ports = cluster.all::<Node>(None).filter_map(|node| {
        Some(node.decoded::<Node>().ok()?.status.as_ref()?.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref()?.port)
    });
    match (port.port, port.protocol.as_str()) {
        (SSH_PORT, "TCP") => Some(Holder::Ssh),
        (NATS_PORT, "TCP") => Some(Holder::Nats),
        (number, "UDP") if number == i32::from(TUNNEL_PORT) => Some(Holder::Tunnel),
        (number, "TCP") if api_ports.any(|it| it == number) => Some(Holder::Api),
        (number, "TCP") if kubelet_ports.any(|it| it == number) => Some(Holder::Kubelet),
        _ => None,
    }
}

/// Both ports are kept for any Ingress, since it may be given a certificate later.
pub fn is_for_ingress(port: &HostPort, cluster: &Snapshot) -> bool {
    port.protocol == "TCP"
        && [ingress::HTTP_PORT, ingress::HTTPS_PORT].map(i32::from).contains(&port.port)
        && !ingress::built_in(cluster).is_empty()
}

/// The ports that are translated to a pod. One on the host's network binds its own, like any program.
pub fn mapped(spec: &PodSpec) -> impl Iterator<Item = HostPort> {
    pod::host_ports(spec).filter(|_| spec.host_network != Some(true))
}

/// Those that a pod has been given: from when its node admits it, until it ends.
pub fn held_by_pod(object: &Object) -> Vec<HostPort> {
    let is_admitted = |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.start_time.is_some());
    let pod = object.decoded::<Pod>().ok().filter(|pod| is_admitted(pod) && !pod::is_finished(pod));
    pod.and_then(|pod| pod.spec.as_deref()).into_iter().flat_map(mapped).collect()
}

/// The ports that lead to a Service from outside. A balancer has only those that its status lists.
pub fn held_by_service(service: &Service) -> Vec<(HostPort, Holder)> {
    let Some(spec) = &service.spec else { return Vec::new() };
    let points = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref());
    let health = spec.health_check_node_port.map(|number| (HostPort::anywhere(number, "TCP"), Holder::NodePort));
    let mut held = Vec::from_iter(health);
    for port in spec.ports.iter().flatten() {
        let protocol = port.protocol.as_deref().unwrap_or("TCP");
        let at = |address: &String, holder| {
            Some((HostPort { address: Some(address.parse().ok()?), ..HostPort::anywhere(port.port, protocol) }, holder))
        };
        let serving = points.unwrap_or_default().iter().filter(|point| {
            point.ports.as_ref().is_none_or(|all| all.iter().any(|it| it.port == port.port && it.protocol == protocol))
        });
        held.extend(port.node_port.map(|number| (HostPort::anywhere(number, protocol), Holder::NodePort)));
        held.extend(spec.external_ips.iter().flatten().filter_map(|address| at(address, Holder::ExternalIp)));
        held.extend(serving.filter_map(|point| at(point.ip.as_ref()?, Holder::Balancer)));
    }
    held
}

/// A Service is no rival of its own pods. Ingress controllers' charts often ask for one port in both ways.
pub fn are_rivals(service: &Object, pod: &Object) -> bool {
    let selector = service.decoded::<Service>().ok().and_then(|it| it.spec.as_ref()?.selector.as_ref());
    let selects = selector.is_some_and(|it| !it.is_empty() && Selector::from_labels(it).matches(&pod.meta.labels));
    !selects || service.key.namespace != pod.key.namespace
}

/// Who keeps a new `pod` from having `port` on `node`, as far as the cluster's objects tell. Other pods are left out:
/// the scheduler keeps those apart.
pub fn holder_before(pod: &Object, port: &HostPort, node: &Node, cluster: &Snapshot) -> Option<Holder> {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let addresses: Vec<IpAddr> = addresses.filter_map(|it| it.address.parse().ok()).collect();
    let clashes = |held: &HostPort| held.conflicts_with(port) && held.address.is_none_or(|it| addresses.contains(&it));
    let by_service = |service: &Object| {
        let (_, holder) = held_by_service(service.decoded().ok()?).into_iter().find(|(held, _)| clashes(held))?;
        are_rivals(service, pod).then_some(holder)
    };
    reserved_for(port, cluster)
        .or_else(|| cluster.all::<Service>(None).find_map(|service| by_service(service)))
        .or_else(|| is_for_ingress(port, cluster).then_some(Holder::Ingress))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
    use serde_json::{Value, json};

    use super::*;
    use crate::{Json, Key, Revision, Typed};

    fn put<K: Typed>(cluster: &mut Snapshot, namespace: &str, name: &str, mut object: Value) {
        object.set("apiVersion", K::API_VERSION);
        object.set("kind", K::KIND);
        object.slot("metadata").set("uid", name);
        cluster.apply(Key::of::<K>(namespace, name), cluster.revision().next(), Some(Object::encode(&object)));
    }

    #[test]
    fn a_new_pod_gets_only_a_port_that_nobody_is_served_on() {
        let node = json!({"metadata": {}, "status": {
            "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        }});
        let balancer = |port: i32, address: &str, app: &str| {
            let spec =
                json!({"selector": {"app": app}, "ports": [{"port": port, "nodePort": 22000 + port}, {"port": 9}]});
            let point = json!({"ip": address, "ports": [{"port": port, "protocol": "TCP"}]});
            json!({"spec": spec, "status": {"loadBalancer": {"ingress": [point]}}})
        };
        let cluster = &mut Snapshot::default();
        put::<Node>(cluster, "", "a", node.clone());
        let api = json!({"addressType": "IPv4", "endpoints": [], "ports": [{"port": 6443}]});
        put::<EndpointSlice>(cluster, "default", "kubernetes", api);
        put::<IngressClass>(cluster, "", "troupe", json!({"spec": {"controller": ingress::CONTROLLER}}));
        put::<Ingress>(cluster, "theirs", "site", json!({"spec": {"ingressClassName": "troupe"}}));
        put::<Service>(cluster, "theirs", "same-labels", balancer(8000, "192.0.2.1", "web"));
        put::<Service>(cluster, "theirs", "elsewhere", balancer(8001, "192.0.2.2", "web"));
        put::<Service>(cluster, "ours", "own", balancer(8002, "192.0.2.1", "web"));
        put::<Service>(cluster, "ours", "other-pods", balancer(8003, "192.0.2.1", "db"));
        let external = json!({"spec": {"externalIPs": ["192.0.2.1"], "ports": [{"port": 8004}]}});
        put::<Service>(cluster, "theirs", "external", external);
        let body = Object::encode(&json!({"metadata": {"uid": "web", "labels": {"app": "web"}}}));
        let pod = Object::new(Key::of::<Pod>("ours", "web"), Revision::default(), body);
        let node = serde_json::from_value(node).unwrap();
        let tcp = |number| HostPort::anywhere(number, "TCP");
        for (port, holder) in [
            (tcp(6443), Some(Holder::Api)),
            (tcp(10250), Some(Holder::Kubelet)),
            (tcp(443), Some(Holder::Ingress)),
            (HostPort::anywhere(4789, "UDP"), Some(Holder::Tunnel)),
            (tcp(8000), Some(Holder::Balancer)),
            (HostPort::anywhere(8000, "UDP"), None),
            (HostPort { address: Some([127, 0, 0, 1].into()), ..tcp(8000) }, None),
            (tcp(9), None),
            (tcp(8001), None),
            (tcp(30001), Some(Holder::NodePort)),
            (tcp(8002), None),
            (tcp(8003), Some(Holder::Balancer)),
            (tcp(8004), Some(Holder::ExternalIp)),
        ] {
            assert_eq!(holder_before(&pod, &port, &node, cluster), holder, "{port:?}");
        }
    }
}
