//! Values that only one object in the cluster may hold: ClusterIPs, node ports and pod ranges.
//!
//! What is free is read from the snapshot. The commit claims it, so of two requests that choose alike, one is decided
//! again.

use std::collections::{BTreeSet, HashSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use k8s_openapi::api::core::v1::{Node, Service};
use serde_json::Value;
use troupe_model::{FieldError, FieldPath, Json, Resource, Status};

use super::Attempt;

const NODE_PORTS: RangeInclusive<u32> = 30000..=32767;
/// The lowest ports and addresses are given out last, so that users can count on them for fixed choices.
const FIXED_NODE_PORTS: u32 = 86;
/// The made-up ports of a dry run follow this one.
const STAND_IN_PORTS: u32 = 32768;
/// Which address of the service range answers DNS. No Service has it.
const DNS_ADDRESS: u32 = 10;

/// The claims that `object` holds.
pub fn claims(resource: &Resource, object: Option<&Value>) -> BTreeSet<String> {
    match object.map(|object| &object["spec"]) {
        Some(spec) if resource.is::<Service>() => {
            let address = address_of(spec["clusterIP"].text())
                .map(|address| format!("cluster-ip/{}", Ipv4Addr::from_bits(address)));
            ports_of(spec).map(|port| format!("node-port/{port}")).chain(address).collect()
        }
        Some(spec) if resource.is::<Node>() => {
            spec["podCIDRs"].texts().map(|range| format!("pod-range/{range}")).collect()
        }
        _ => BTreeSet::new(),
    }
}

/// Fills in what `object` leaves to the server, and refuses what it asks for and cannot have.
pub fn allocate(attempt: &Attempt, old: Option<&Value>, object: &mut Value) -> Result<(), Status> {
    let (resource, old) = (&attempt.request.served.stored_as, old.map_or(&Value::Null, |old| &old["spec"]));
    let allocated = if attempt.request.subresource.is_some() {
        Ok(())
    } else if resource.is::<Service>() {
        service(attempt, old, object.slot("spec"))?
    } else if resource.is::<Node>() {
        pod_ranges(attempt, old, &object["spec"])
    } else {
        Ok(())
    };
    allocated.or_else(|error| attempt.require_valid(&[error]))
}

fn address_of(text: &str) -> Option<u32> {
    text.parse().ok().map(Ipv4Addr::to_bits)
}

fn ports_of(spec: &Value) -> impl Iterator<Item = u32> {
    let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    ports.filter_map(|port| u32::try_from(port.as_i64()?).ok())
}

/// A range of numbers, and which of them are taken.
struct Pool {
    range: RangeInclusive<u32>,
    /// How many at the low end are given out last.
    reserved: u32,
    taken: HashSet<u32>,
}

impl Pool {
    fn take(&mut self, wanted: u32) -> Result<(), Refusal> {
        match self.range.contains(&wanted) {
            false => Err(Refusal::OutOfRange),
            true if self.taken.insert(wanted) => Ok(()),
            true => Err(Refusal::Taken),
        }
    }

    /// Starts from a place that `entropy` chooses, so that concurrent requests seldom choose alike.
    fn take_any(&mut self, entropy: u32) -> Option<u32> {
        let (first, last) = (*self.range.start(), *self.range.end());
        let open = (first + self.reserved).min(last);
        let start = open + entropy % (last - open + 1);
        (start..=last).chain(open..start).chain(first..open).find(|candidate| self.taken.insert(*candidate))
    }
}

enum Refusal {
    OutOfRange,
    Taken,
}

fn service(attempt: &Attempt, old: &Value, spec: &mut Value) -> Result<Result<(), FieldError>, Status> {
    // Validation refuses any other family.
    let needs_address = spec["type"] != "ExternalName" && old["clusterIP"].is_null() && spec["ipFamilies"][0] == "IPv4";
    if !needs_address && !has_node_ports(spec) {
        return Ok(Ok(()));
    }
    let range = attempt.api.settings.service_range;
    let (network, broadcast) = (range.network().to_bits(), range.broadcast().to_bits());
    let reserved = ((broadcast - network) / 16).clamp(16, 256);
    let mut addresses =
        Pool { range: network + 1..=broadcast - 1, reserved, taken: HashSet::from([network + DNS_ADDRESS]) };
    let mut ports = Pool { range: NODE_PORTS, reserved: FIXED_NODE_PORTS, taken: HashSet::new() };
    for other in attempt.cluster.all::<Service>(None).filter(|other| other.key != attempt.key) {
        // What an unreadable Service holds is still claimed in the store.
        let Some(spec) = other.decoded::<Service>().ok().and_then(|service| service.spec.as_ref()) else { continue };
        addresses.taken.extend(spec.cluster_ip.as_deref().and_then(address_of));
        let held = spec.ports.iter().flatten().filter_map(|port| port.node_port).chain(spec.health_check_node_port);
        ports.taken.extend(held.map(i32::unsigned_abs));
    }
    // Like kube-apiserver's, a dry run checks little, and shows made-up values in place of those to be chosen.
    let dry_run = attempt.request.options.dry_run;
    if dry_run {
        addresses.taken.clear();
        ports.range = 0..=u32::MAX;
    }
    if needs_address {
        let wanted = spec["clusterIPs"][0].as_str().or(spec["clusterIP"].as_str()).unwrap_or_default();
        if wanted.is_empty() {
            let free = if dry_run { Some(network) } else { addresses.take_any(rand::random()) };
            let free = free.ok_or_else(|| Status::internal("failed to allocate a serviceIP: range is full"))?;
            let free = Ipv4Addr::from_bits(free).to_string();
            spec.set("clusterIPs", [free.as_str()]);
            spec.set("clusterIP", free);
        } else if let Some(Err(refusal)) = address_of(wanted).map(|address| addresses.take(address)) {
            let why = match refusal {
                Refusal::OutOfRange => format!("the provided network does not match the current range {range}"),
                Refusal::Taken => "provided IP is already allocated".into(),
            };
            return Ok(Err(FieldPath::new("spec.clusterIPs")
                .invalid([wanted], format_args!("failed to allocate IP {wanted}: {why}"))));
        }
    }
    if !has_node_ports(spec) {
        Ok(Ok(()))
    } else if dry_run {
        node_ports(&mut ports, spec, |pool, last| {
            (last.unwrap_or(STAND_IN_PORTS)..u32::MAX).skip(1).find(|port| pool.taken.insert(*port))
        })
    } else {
        node_ports(&mut ports, spec, |pool, _| pool.take_any(rand::random()))
    }
}

fn has_node_ports(spec: &Value) -> bool {
    matches!(spec["type"].text(), "NodePort" | "LoadBalancer")
}

/// Takes the ports that `spec` names, and has `choose` pick the others, given the highest so far.
fn node_ports(
    pool: &mut Pool,
    spec: &mut Value,
    choose: impl Fn(&mut Pool, Option<u32>) -> Option<u32>,
) -> Result<Result<(), FieldError>, Status> {
    let checks_health = spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local";
    let named = |number: &Value| number.as_i64().map(|number| u32::try_from(number).unwrap_or_default());
    let mut take =
        |path: FieldPath, wanted: &Value| match named(wanted).map(|number| pool.take(number)) {
            Some(Err(Refusal::Taken)) => Err(path.invalid(wanted, "provided port is already allocated")),
            Some(Err(Refusal::OutOfRange)) => Err(path
                .invalid(wanted, "provided port is not in the valid range. The range of valid ports is 30000-32767")),
            _ => Ok(()),
        };
    // One port may have one node port for all of its protocols.
    let (path, mut seen) = (FieldPath::new("spec.ports"), HashSet::new());
    let ports = spec["ports"].items().iter().enumerate();
    let mut taken = (ports.filter(|(_, port)| seen.insert([port["port"].integer(), port["nodePort"].integer()])))
        .try_for_each(|(index, port)| take(path.index(index).child("nodePort"), &port["nodePort"]));
    if checks_health {
        taken = taken.and_then(|()| take(FieldPath::new("spec.healthCheckNodePort"), &spec["healthCheckNodePort"]));
    }
    if taken.is_err() {
        return Ok(taken);
    }

    let mut any =
        |last| choose(pool, last).ok_or_else(|| Status::internal("failed to allocate a nodePort: range is full"));
    let (allocates, mut last) = (spec["allocateLoadBalancerNodePorts"] != false, None);
    let ports = spec.items_mut("ports");
    for index in 0..ports.len() {
        if allocates && ports[index]["nodePort"].is_null() {
            let twin = ports
                .iter()
                .filter(|other| other["port"] == ports[index]["port"])
                .find_map(|twin| named(&twin["nodePort"]));
            ports[index].set("nodePort", twin.map_or_else(|| any(last), Ok)?);
        }
        last = named(&ports[index]["nodePort"]).max(last);
    }
    if checks_health && spec["healthCheckNodePort"].is_null() {
        spec.set("healthCheckNodePort", any(last)?);
    }
    Ok(Ok(()))
}

fn pod_ranges(attempt: &Attempt, old: &Value, spec: &Value) -> Result<(), FieldError> {
    if old["podCIDRs"] == spec["podCIDRs"] {
        return Ok(());
    }
    for other in attempt.cluster.all::<Node>(None).filter(|other| other.key != attempt.key) {
        let theirs = other.decoded::<Node>().ok().and_then(|node| node.spec.as_ref()?.pod_cidrs.as_ref());
        if let Some(range) =
            spec["podCIDRs"].texts().find(|range| theirs.into_iter().flatten().any(|held| held == range))
        {
            return Err(FieldPath::new("spec.podCIDRs")
                .invalid(range, format_args!("is already allocated to node {}", other.key.name)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pool_gives_each_number_once_and_the_reserved_ones_last() {
        let mut pool = Pool { range: 1..=6, reserved: 2, taken: HashSet::from([4]) };
        assert_eq!(std::iter::from_fn(|| pool.take_any(2)).collect::<Vec<_>>(), [5, 6, 3, 1, 2]);
    }

    #[test]
    fn two_protocols_of_one_port_share_a_node_port() {
        let mut pool = Pool { range: 30000..=30001, reserved: 0, taken: HashSet::new() };
        let mut spec =
            json!({"type": "NodePort", "ports": [{"port": 53}, {"port": 80, "nodePort": 30000}, {"port": 53}]});
        node_ports(&mut pool, &mut spec, |pool, _| pool.take_any(0)).unwrap().unwrap();
        assert_eq!(ports_of(&spec).collect::<Vec<_>>(), [30001, 30000, 30001]);
        assert_eq!(
            node_ports(&mut pool, &mut spec, |pool, _| pool.take_any(0)).unwrap().unwrap_err().field,
            "spec.ports[0].nodePort"
        );
    }
}
