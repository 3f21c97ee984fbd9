//! What a Service asks of this node: which addresses and ports lead to which endpoints.

use std::collections::BTreeSet;

use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, PortStatus, Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::EndpointHints;
use troupe_model::Key;
pub use troupe_model::network_policy::Protocol;
use troupe_model::pod::HostPort;

use crate::catalog::{CatalogEntry, Endpoint, port_number, protocol_of};

/// A Service with this label is another proxy's.
const OTHER_PROXY: &str = "service.kubernetes.io/service-proxy-name";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const DEFAULT_AFFINITY_SECONDS: i32 = 10_800;

/// What a client connects to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frontend {
    /// [`Frontend::NODE`] for a node port.
    pub address: Ipv4Addr,
    pub protocol: Protocol,
    pub port: u16,
}

impl Frontend {
    /// Stands for each of the node's own addresses.
    pub const NODE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

    pub fn host_port(self) -> HostPort {
        let port = HostPort::anywhere(self.port.into(), &self.protocol.to_string().to_ascii_uppercase());
        HostPort { address: (self.address != Self::NODE).then_some(self.address.into()), ..port }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Backend {
    pub address: SocketAddrV4,
    /// Whether it may be a pod of this node, which could be sent its own connections.
    pub may_be_local: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub backends: BTreeSet<Backend>,
    /// Whether the backend sees an outside client's own address. A pod's is kept either way.
    pub keeps_source: bool,
    /// With no backend: drop, because other nodes have some, rather than refuse.
    pub drops: bool,
}

/// A client goes back to the same backend for this long, through any frontend of the Service's port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affinity {
    pub seconds: i32,
    pub cluster_frontend: Frontend,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Handling {
    pub route: Route,
    /// For pods and the node itself, where that differs.
    pub inside: Option<Route>,
    pub affinity: Option<Affinity>,
    /// The only clients that are let in.
    pub sources: Option<Vec<Ipv4Net>>,
}

/// Of the Services that ask for one frontend, the least gets it: the one it was allocated to, or else the oldest.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    pub external: bool,
    created: Timestamp,
    pub service: Key,
}

#[derive(Clone, Copy)]
pub struct Locality<'a> {
    pub node: &'a str,
    pub zone: Option<&'a str>,
}

pub fn frontends(entry: &CatalogEntry, here: Locality) -> Vec<(Frontend, Precedence, Handling)> {
    let (Some(object), Some(service), Some(spec), Some(cluster_ip)) =
        (&entry.object, entry.service(), entry.spec(), entry.cluster_ip())
    else {
        return Vec::new();
    };
    if object.meta.labels.get(OTHER_PROXY).is_some() {
        return Vec::new();
    }
    let is_local = |policy: &Option<String>| policy.as_deref() == Some("Local");
    let mut found = Vec::new();
    for port in entry.ports() {
        let protocol = Protocol::named(protocol_of(port));
        let Some(number) = port_number(port.port) else { continue };
        let cluster_frontend = Frontend { address: cluster_ip, protocol, port: number };
        let (anywhere, local) = routes(entry, port, here);
        let everyone = Handling { route: anywhere, affinity: affinity(spec, cluster_frontend), ..Handling::default() };
        let internal = match is_local(&spec.internal_traffic_policy) {
            true => Handling { route: local.clone(), ..everyone.clone() },
            false => everyone.clone(),
        };
        let external = match is_local(&spec.external_traffic_policy) {
            true => Handling { route: Route { keeps_source: true, ..local }, inside: Some(everyone.route), ..everyone },
            false => everyone,
        };
        let mut add = |frontend, external, handling| {
            let precedence = Precedence { external, created: object.meta.created, service: object.key.clone() };
            found.push((frontend, precedence, handling));
        };
        add(cluster_frontend, false, internal);
        let is_balanced = spec.type_.as_deref() == Some("LoadBalancer");
        let guarded = Handling { sources: sources(service, spec).filter(|_| is_balanced), ..external.clone() };
        if let Some(port) = port.node_port.and_then(port_number) {
            // Troupe's own balancer is at the nodes' addresses. Another's reaches the node port from addresses of its own.
            let handling = if spec.load_balancer_class.is_none() { &guarded } else { &external };
            add(Frontend { address: Frontend::NODE, protocol, port }, false, handling.clone());
        }
        for address in addresses(spec.external_ips.iter().flatten()) {
            add(Frontend { address, ..cluster_frontend }, true, external.clone());
        }
        for address in addresses(load_balancer_ips(service, port).filter(|_| is_balanced)) {
            add(Frontend { address, ..cluster_frontend }, true, guarded.clone());
        }
    }
    found
}

fn addresses<'a>(written: impl Iterator<Item = &'a String>) -> impl Iterator<Item = Ipv4Addr> {
    written.filter_map(|text| text.parse::<Ipv4Addr>().ok()).filter(|it| !it.is_unspecified() && !it.is_loopback())
}

/// Not those of a balancer that must see the traffic itself, or that lists its ports and not this one.
fn load_balancer_ips<'a>(service: &'a Service, port: &'a ServicePort) -> impl Iterator<Item = &'a String> {
    let is_it = |listed: &PortStatus| listed.port == port.port && listed.protocol == protocol_of(port);
    let serves = move |point: &&LoadBalancerIngress| point.ports.as_ref().is_none_or(|ports| ports.iter().any(is_it));
    let points = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    points
        .into_iter()
        .flatten()
        .filter(serves)
        .filter(|it| it.ip_mode.as_deref() != Some("Proxy"))
        .filter_map(|it| it.ip.as_ref())
}

fn sources(service: &Service, spec: &ServiceSpec) -> Option<Vec<Ipv4Net>> {
    let annotated = || service.metadata.annotations.as_ref()?.get(SOURCE_RANGES).filter(|it| !it.trim().is_empty());
    let written = spec.load_balancer_source_ranges.as_ref().filter(|cidrs| !cidrs.is_empty());
    let written = written.map(|cidrs| cidrs.join(",")).or_else(|| annotated().cloned())?;
    Some(written.split(',').filter_map(|cidr| cidr.trim().parse::<Ipv4Net>().ok()).map(|it| it.trunc()).collect())
}

fn affinity(spec: &ServiceSpec, cluster_frontend: Frontend) -> Option<Affinity> {
    let seconds = spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    (spec.session_affinity.as_deref() == Some("ClientIP"))
        .then(|| Affinity { seconds: seconds.unwrap_or(DEFAULT_AFFINITY_SECONDS).max(1), cluster_frontend })
}

/// The routes to the port's endpoints in the whole cluster, and to those on this node.
fn routes(entry: &CatalogEntry, port: &ServicePort, here: Locality) -> (Route, Route) {
    let all: Vec<_> = entry.endpoints().filter(|endpoint| endpoint.target(port).is_some()).collect();
    let backends = |endpoints: Vec<&Endpoint>| -> BTreeSet<_> {
        let backend = |it: &Endpoint| {
            let may_be_local = it.is_on(here.node) || it.written.node_name.is_none();
            Some(Backend { address: it.target(port)?, may_be_local })
        };
        endpoints.into_iter().filter_map(backend).collect()
    };
    let anywhere = backends(nearest(usable(all.iter()), here));
    let local = backends(usable(all.iter().filter(|endpoint| endpoint.is_on(here.node))));
    let local = Route { backends: local, drops: !anywhere.is_empty(), keeps_source: false };
    (Route { backends: anywhere, ..Route::default() }, local)
}

/// The ready endpoints, or as a last resort those that are terminating but still serve.
pub fn usable<'a, 'b>(endpoints: impl Iterator<Item = &'a Endpoint<'b>> + Clone) -> Vec<&'a Endpoint<'b>> {
    let ready: Vec<_> = endpoints.clone().filter(|endpoint| endpoint.is_ready()).collect();
    if ready.is_empty() { endpoints.filter(|endpoint| endpoint.is_draining()).collect() } else { ready }
}

/// Those hinted for this node, or else for its zone. Hints count only if every endpoint has them.
fn nearest<'a, 'b>(endpoints: Vec<&'a Endpoint<'b>>, here: Locality) -> Vec<&'a Endpoint<'b>> {
    type Places = fn(&EndpointHints) -> Vec<&str>;
    let nodes: Places = |hints| hints.for_nodes.iter().flatten().map(|node| node.name.as_str()).collect();
    let zones: Places = |hints| hints.for_zones.iter().flatten().map(|zone| zone.name.as_str()).collect();
    let hinted = |place: Option<&str>, places: Places| {
        let mut near = Vec::new();
        for endpoint in &endpoints {
            let places = endpoint.written.hints.as_ref().map(places).filter(|places| !places.is_empty())?;
            near.extend(places.contains(&place?).then_some(*endpoint));
        }
        Some(near).filter(|near| !near.is_empty())
    };
    hinted(Some(here.node), nodes).or_else(|| hinted(here.zone, zones)).unwrap_or(endpoints)
}
