//! `troupe why --to`: whether a pod may connect somewhere, and which rule says so.

use std::net::Ipv4Addr;
use std::str::FromStr;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use troupe_model::history::{Destination, Reachability};
use troupe_model::network::SERVICE_NAME_LABEL;
use troupe_model::network_policy::{Connection, Direction, Endpoint, Party, Policy, Protocol, Ruling};
use troupe_model::pod::Pod;
use troupe_model::{Json, Key, Status, pod};
use troupe_pipeline::auth::Access;

use crate::inquiry::{Inquiry, resolve, unknown_kind};

const MAX_DESTINATIONS: usize = 100;

/// `KIND/NAME:PORT[/PROTOCOL]` or `ADDRESS:PORT[/PROTOCOL]`.
pub struct Target {
    place: String,
    port: String,
    protocol: Protocol,
}

impl FromStr for Target {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (place, port) = text.rsplit_once(':').unwrap_or((text, ""));
        let (port, protocol) = port.split_once('/').unwrap_or((port, "tcp"));
        let named = Protocol::named(&protocol.to_uppercase());
        let is_known = named.to_string().eq_ignore_ascii_case(protocol);
        is_known.then(|| Self { place: place.into(), port: port.into(), protocol: named }).ok_or(())
    }
}

enum Callee {
    Pod(Party),
    Host(Ipv4Addr),
}

/// `namespace` is the target's, if it is not the caller's.
pub fn explain(inquiry: &Inquiry, target: &Target, namespace: Option<&str>) -> Result<Reachability, Status> {
    if !inquiry.key.is::<Pod>() {
        return Err(Status::bad_request("only a pod can be asked where it may connect"));
    }
    let caller = party(inquiry, &inquiry.key)?;
    let callees = callees(inquiry, target, namespace.unwrap_or(&inquiry.key.namespace))?;
    let judge = |(callee, port): &(Callee, u16)| destination(inquiry, &caller, callee, target.protocol, *port);
    let mut destinations: Vec<_> = callees.iter().map(judge).collect();
    let open = destinations.iter().filter(|destination| destination.allowed).count();
    let who = format!("Pod {}", inquiry.key.name);
    let place = format!("{}{}{}", target.place, if target.port.is_empty() { "" } else { ":" }, target.port);
    let summary = match (open, destinations.len()) {
        (_, 0) => format!("{who} cannot connect to {place}, which has no ready endpoint."),
        (0, _) => format!("{who} may not connect to {place}."),
        (open, all) if open == all => format!("{who} may connect to {place}."),
        (open, all) => format!("{who} may connect to only {open} of the {all} endpoints of {place}."),
    };
    let allowed = open > 0 && open == destinations.len();
    destinations.sort_by_key(|destination| destination.allowed);
    destinations.truncate(MAX_DESTINATIONS);
    Ok(Reachability { allowed, summary, destinations })
}

fn party(inquiry: &Inquiry, key: &Key) -> Result<Party, Status> {
    let pod = inquiry.cluster.get(key).ok_or_else(|| Status::not_found(key))?;
    Ok(Party::new(pod.clone(), &inquiry.cluster))
}

/// Each with the port that the connection arrives at.
fn callees(inquiry: &Inquiry, target: &Target, namespace: &str) -> Result<Vec<(Callee, u16)>, Status> {
    let Target { place, port, protocol } = target;
    let no_port = || match port.as_str() {
        "" => Status::bad_request(format_args!("name a port, as in {place}:80")),
        port => Status::bad_request(format_args!("{place} has no {protocol} port {port:?}")),
    };
    if let Ok(address) = place.parse() {
        return Ok(vec![(at_address(inquiry, address), port.parse().map_err(|_| no_port())?)]);
    }
    let (kind, name) = place.split_once('/').unwrap_or(("pod", place));
    let served = resolve(inquiry.sources.pipeline, &inquiry.cluster, kind).ok_or_else(|| unknown_kind(kind))?;
    let key = served.stored_as.key(namespace, name);
    inquiry.sources.pipeline.authorizer(&inquiry.cluster).require(inquiry.user, Access::to("get", &key, ""))?;
    if key.is::<Pod>() {
        let callee = party(inquiry, &key)?;
        let number = port.parse().ok().or_else(|| callee.port(port, *protocol)).ok_or_else(no_port)?;
        return Ok(vec![(Callee::Pod(callee), number)]);
    } else if !key.is::<Service>() {
        return Err(Status::bad_request("a connection goes to a pod, a Service or an address"));
    }
    let ports = inquiry.cluster.get(&key).ok_or_else(|| Status::not_found(&key))?.field(&["spec", "ports"]);
    let is_meant = |own: &&serde_json::Value| match port.parse::<u16>() {
        _ if Protocol::named(own["protocol"].text()) != *protocol => false,
        Ok(number) => own["port"] == number,
        Err(_) => own["name"].text() == port || (port.is_empty() && ports.items().len() == 1),
    };
    let port_name = ports.items().iter().find(is_meant).ok_or_else(no_port)?["name"].text();
    let slices = inquiry.cluster.all::<EndpointSlice>(Some(namespace));
    let mut found = Vec::new();
    for slice in slices.filter(|slice| slice.meta.labels.get(SERVICE_NAME_LABEL) == Some(name)) {
        let slice = slice.to_value()?;
        let paired = slice["ports"].items().iter().find(|own| own["name"].text() == port_name);
        let Some(number) = paired.and_then(|own| own["port"].integer().try_into().ok()) else { continue };
        let ready = slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
        for endpoint in ready {
            let Ok(address) = endpoint["addresses"][0].text().parse() else { continue };
            let named = party(inquiry, &Key::of::<Pod>(namespace, endpoint["targetRef"]["name"].text())).ok();
            let named = named.filter(|party| party.address == Some(address));
            found.push((named.map_or_else(|| at_address(inquiry, address), Callee::Pod), number));
        }
    }
    Ok(found)
}

fn at_address(inquiry: &Inquiry, address: Ipv4Addr) -> Callee {
    let mut pods = inquiry.cluster.all::<Pod>(None);
    let holder = pods.find(|pod| troupe_model::network_policy::address_of(pod) == Some(address));
    holder.map_or(Callee::Host(address), |pod| Callee::Pod(Party::new(pod.clone(), &inquiry.cluster)))
}

/// A pod on the host's network is that host, as far as policies go.
fn endpoint(party: &Party) -> Endpoint<'_> {
    let on_host = party.pod.field(&["spec", "hostNetwork"]).flag();
    let address = party.pod.field(&["status", "hostIP"]).text().parse().unwrap_or(Ipv4Addr::UNSPECIFIED);
    if on_host { Endpoint::Host(address) } else { Endpoint::Pod(party) }
}

fn destination(inquiry: &Inquiry, caller: &Party, callee: &Callee, protocol: Protocol, port: u16) -> Destination {
    let (to, name) = match callee {
        Callee::Pod(party) if inquiry.may("get", &party.pod.key) => {
            (endpoint(party), format!("pod {}/{}", party.pod.key.namespace, party.pod.key.name))
        }
        Callee::Pod(party) => (endpoint(party), party.address.map(|it| it.to_string()).unwrap_or_default()),
        Callee::Host(address) => (Endpoint::Host(*address), address.to_string()),
    };
    let connection = Connection { from: endpoint(caller), to, protocol, port };
    let ruling =
        |direction, own: &Party| connection.ruling(direction, &Policy::all(&inquiry.cluster, &own.pod.key.namespace));
    let node_of = |party: &Party| party.pod.decoded().ok().and_then(pod::node_name).map(String::from);
    let egress = ruling(Direction::Egress, caller);
    let (ingress, said) = match (callee, connection.from) {
        (Callee::Pod(party), Endpoint::Host(_)) if node_of(party) == node_of(caller) => {
            (Ruling::NotIsolated, Some("It is always open to its own node".to_owned()))
        }
        (Callee::Pod(party), _) => (ruling(Direction::Ingress, party), None),
        (Callee::Host(_), _) => (Ruling::NotIsolated, Some("It is not a pod".to_owned())),
    };
    Destination {
        target: format!("{name}:{port}/{protocol}"),
        allowed: egress.allows() && ingress.allows(),
        egress: sentence(inquiry, Direction::Egress, &egress),
        ingress: said.unwrap_or_else(|| sentence(inquiry, Direction::Ingress, &ingress)),
    }
}

fn sentence(inquiry: &Inquiry, direction: Direction, ruling: &Ruling) -> String {
    let may_read = |key: &Key| inquiry.may("get", key);
    let name = |key: &Key| format!("{}/{}", key.namespace, key.name);
    match ruling {
        Ruling::NotIsolated => "Allowed: no NetworkPolicy isolates the pod".into(),
        Ruling::Allowed(key, index) if may_read(key) => {
            format!("Allowed by spec.{direction}[{index}] of NetworkPolicy {}", name(key))
        }
        Ruling::Allowed(..) => "Allowed by a NetworkPolicy that you may not read".into(),
        Ruling::Denied(keys) if keys.iter().all(may_read) => {
            let names = keys.iter().map(name).collect::<Vec<_>>().join(", ");
            format!("Denied: the pod is isolated by NetworkPolicy {names}, and no rule allows this")
        }
        Ruling::Denied(_) => "Denied by a NetworkPolicy that you may not read".into(),
    }
}
