//! Where a request for a Service goes: to one of its endpoints, or to the address of its ExternalName. No I/O.
//!
//! Any namespace can point an ExternalName anywhere, and the node connects with more trust than a pod gets. So the
//! address is judged after it is resolved, and is then the one that is dialled.

use std::net::{Ipv4Addr, SocketAddrV4};

use http::StatusCode;
use k8s_openapi::api::core::v1::ServicePort;
use rand::seq::IndexedRandom;

use crate::catalog::{Catalog, CatalogEntry, protocol_of};
use crate::policy::Sender;
use crate::services::usable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub address: SocketAddrV4,
    pub sender: Sender,
}

pub fn tcp_port(service: &CatalogEntry, is_meant: impl Fn(&ServicePort) -> bool) -> Option<&ServicePort> {
    service.ports().find(|port| protocol_of(port) == "TCP" && is_meant(port))
}

pub fn endpoint(service: &CatalogEntry, port: &ServicePort) -> Option<SocketAddrV4> {
    let endpoints: Vec<_> = service.endpoints().filter(|endpoint| endpoint.target(port).is_some()).collect();
    usable(endpoints.iter()).choose(&mut rand::rng())?.target(port)
}

/// For an ExternalName of `namespace` that resolves to `asked`. `own_addresses` are those of this host.
pub fn external(
    asked: SocketAddrV4,
    namespace: &str,
    catalog: &Catalog,
    own_addresses: &[Ipv4Addr],
) -> Result<Target, StatusCode> {
    let services = || catalog.at(*asked.ip()).filter_map(|(namespace, name)| catalog.get(namespace, name));
    let address = match services().find(|service| service.cluster_ip().is_some()) {
        Some(service) => tcp_port(service, |port| port.port == i32::from(asked.port()))
            .and_then(|port| endpoint(service, port))
            .ok_or(StatusCode::SERVICE_UNAVAILABLE)?,
        None => asked,
    };
    // The Ingress could have named such a Service itself.
    if services().filter_map(|service| service.object.as_ref()).any(|service| service.key.namespace == namespace) {
        return Ok(Target { address, sender: Sender::Ingress });
    }
    let host = *address.ip();
    let is_special = host.is_loopback() || host.is_link_local() || host.octets()[0] == 0;
    let is_many = host.is_multicast() || host.is_broadcast();
    if is_special || is_many || own_addresses.contains(&host) || catalog.node_at(host).is_some() {
        return Err(StatusCode::FORBIDDEN);
    }
    Ok(Target { address, sender: Sender::Stranger })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{self, Scenario, service};

    #[test]
    fn an_external_name_gets_none_of_the_nodes_trust() {
        let status = json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.3"}]});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "there"}, "status": status});
        let at =
            |name, address: &str, pod| service(name, json!({"clusterIP": address}), [testing::endpoint(pod, "there")]);
        let services = [
            at("web", "10.96.0.5", "10.244.1.2"),
            at("db", "None", "10.244.1.3"),
            at("host", "10.96.0.6", "192.0.2.3"),
        ];
        let catalog = Scenario::of(services.concat().into_iter().chain([node])).catalog;
        for (namespace, asked, wanted) in [
            ("default", "10.96.0.5:80", "10.244.1.2:8080 Ingress"),
            ("default", "10.244.1.3:8080", "10.244.1.3:8080 Ingress"),
            ("default", "10.96.0.5:81", "503"),
            ("other", "10.96.0.5:80", "10.244.1.2:8080 Stranger"),
            ("other", "10.244.1.3:8080", "10.244.1.3:8080 Stranger"),
            ("other", "203.0.113.7:80", "203.0.113.7:80 Stranger"),
            ("other", "10.96.0.6:80", "403"),
            ("other", "192.0.2.3:80", "403"),
            ("other", "10.244.0.1:80", "403"),
            ("other", "127.0.0.2:80", "403"),
            ("other", "0.0.0.0:80", "403"),
            ("other", "169.254.1.1:80", "403"),
        ] {
            let found = match external(asked.parse().unwrap(), namespace, &catalog, &[[10, 244, 0, 1].into()]) {
                Ok(Target { address, sender }) => format!("{address} {sender:?}"),
                Err(status) => status.as_str().into(),
            };
            assert_eq!(found, wanted, "{asked} for {namespace}");
        }
    }
}
