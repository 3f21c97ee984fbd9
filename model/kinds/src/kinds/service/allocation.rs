//! Gives a Service its ClusterIP and node ports.

use std::collections::{BTreeSet, HashSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use serde_json::Value;
use troupe_model::network::dns_service;
use troupe_model::terms::{Term, node_ports};
use troupe_model::{FieldPath, Json};

use super::{has_cluster_ip, has_node_ports};
use crate::allocation::{Allocation, AllocationError, Allocator, NumberPool, Unavailable};

const NODE_PORTS: RangeInclusive<u32> = 30000..=32767;
/// The lowest ports and addresses are given out last, so that users can count on them for fixed choices.
const FIXED_NODE_PORTS: u32 = 86;
/// The made-up ports of a dry run follow this one.
const STAND_IN_PORTS: u32 = 32768;
/// Which address of the service CIDR answers DNS. Only the Service for that may have it.
const DNS_ADDRESS: u32 = 10;

pub const ALLOCATION: Allocation = Allocation { reservations, allocate };

fn reservations(service: &Value) -> BTreeSet<String> {
    let spec = &service["spec"];
    let address = address_of(spec["clusterIP"].text()).map(Ipv4Addr::from_bits);
    let ports = node_ports(spec).map(|port| format!("node-port/{port}"));
    ports.chain(address.map(|address| format!("cluster-ip/{address}"))).collect()
}

fn address_of(text: &str) -> Option<u32> {
    text.parse().ok().map(Ipv4Addr::to_bits)
}

fn allocate(allocator: &Allocator, service: &mut Value) -> Result<(), AllocationError> {
    let spec = service.slot("spec");
    // Validation refuses any other family.
    let needs_address =
        has_cluster_ip(spec) && allocator.old["spec"]["clusterIP"].is_null() && spec["ipFamilies"][0] == "IPv4";
    if !needs_address && !has_node_ports(spec) {
        return Ok(());
    }
    let (mut addresses, mut ports) = pools(allocator);
    if needs_address {
        cluster_ip(allocator, &mut addresses, spec)?;
    }
    if !has_node_ports(spec) {
        return Ok(());
    }
    take_named_ports(&mut ports, spec)?;
    choose_ports(spec, |highest| match allocator.dry_run {
        true => (highest.unwrap_or(STAND_IN_PORTS)..u32::MAX).skip(1).find(|port| ports.take_if_free(*port)),
        false => ports.take_any((allocator.entropy)()),
    })
}

/// The addresses and the node ports, less those of the other Services.
fn pools<'a>(allocator: &'a Allocator) -> (NumberPool<'a>, NumberPool<'a>) {
    let is_anothers = move |term| allocator.cluster.having(term).any(|holder| holder.key != *allocator.key);
    let network = allocator.service_cidr.network().to_bits();
    let broadcast = allocator.service_cidr.broadcast().to_bits();
    let mut addresses = NumberPool {
        range: network + 1..=broadcast - 1,
        reserved: ((broadcast - network) / 16).clamp(16, 256),
        taken: HashSet::from_iter((*allocator.key != dns_service()).then_some(network + DNS_ADDRESS)),
        is_anothers: Box::new(move |address| !allocator.dry_run && is_anothers(Term::ClusterIp(address.into()))),
    };
    let is_anothers = Box::new(move |port| is_anothers(Term::NodePort(port)));
    let mut ports = NumberPool { range: NODE_PORTS, reserved: FIXED_NODE_PORTS, taken: HashSet::new(), is_anothers };
    // Like kube-apiserver's, a dry run checks little, and shows made-up values in place of those to be chosen.
    if allocator.dry_run {
        addresses.taken.clear();
        ports.range = 0..=u32::MAX;
    }
    (addresses, ports)
}

fn cluster_ip(allocator: &Allocator, pool: &mut NumberPool, spec: &mut Value) -> Result<(), AllocationError> {
    let cidr = allocator.service_cidr;
    let wanted = spec["clusterIPs"][0].as_str().or(spec["clusterIP"].as_str()).unwrap_or_default();
    if wanted.is_empty() {
        let free = match allocator.dry_run {
            true => cidr.network(),
            false if *allocator.key == dns_service() => Ipv4Addr::from_bits(cidr.network().to_bits() + DNS_ADDRESS),
            false => pool.take_any((allocator.entropy)()).ok_or(AllocationError::Full("serviceIP"))?.into(),
        };
        spec.set("clusterIPs", [free.to_string()]);
        spec.set("clusterIP", free.to_string());
        return Ok(());
    }
    let why = match address_of(wanted).map(|address| pool.take(address)) {
        Some(Err(Unavailable::OutOfRange)) => format!("the provided network does not match the current range {cidr}"),
        Some(Err(Unavailable::Taken)) => "provided IP is already allocated".into(),
        Some(Ok(())) | None => return Ok(()),
    };
    let why = format_args!("failed to allocate IP {wanted}: {why}");
    Err(AllocationError::Invalid(FieldPath::new("spec.clusterIPs").invalid([wanted], why)))
}

fn checks_health(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

fn port_number(number: &Value) -> Option<u32> {
    number.as_i64().map(|number| u32::try_from(number).unwrap_or_default())
}

fn take_named_ports(pool: &mut NumberPool, spec: &Value) -> Result<(), AllocationError> {
    let mut take = |path: FieldPath, wanted: &Value| {
        let why = match port_number(wanted).map(|number| pool.take(number)) {
            Some(Err(Unavailable::Taken)) => "provided port is already allocated",
            Some(Err(Unavailable::OutOfRange)) => {
                "provided port is not in the valid range. The range of valid ports is 30000-32767"
            }
            Some(Ok(())) | None => return Ok(()),
        };
        Err(AllocationError::Invalid(path.invalid(wanted, why)))
    };
    let mut seen = HashSet::new();
    for (index, port) in spec["ports"].items().iter().enumerate() {
        // One port may have one node port for all of its protocols.
        if seen.insert([port["port"].integer(), port["nodePort"].integer()]) {
            take(FieldPath::new("spec.ports").index(index).child("nodePort"), &port["nodePort"])?;
        }
    }
    if checks_health(spec) {
        take(FieldPath::new("spec.healthCheckNodePort"), &spec["healthCheckNodePort"])?;
    }
    Ok(())
}

/// Has `choose` pick each node port that `spec` lacks, given the highest so far.
fn choose_ports(spec: &mut Value, mut choose: impl FnMut(Option<u32>) -> Option<u32>) -> Result<(), AllocationError> {
    let mut choose = |highest| choose(highest).ok_or(AllocationError::Full("nodePort"));
    let allocates = spec["allocateLoadBalancerNodePorts"] != false;
    let mut highest = None;
    let ports = spec.items_mut("ports");
    for index in 0..ports.len() {
        if allocates && ports[index]["nodePort"].is_null() {
            let mut twins = ports.iter().filter(|other| other["port"] == ports[index]["port"]);
            let shared = twins.find_map(|twin| port_number(&twin["nodePort"]));
            ports[index].set("nodePort", shared.map_or_else(|| choose(highest), Ok)?);
        }
        highest = port_number(&ports[index]["nodePort"]).max(highest);
    }
    if checks_health(spec) && spec["healthCheckNodePort"].is_null() {
        spec.set("healthCheckNodePort", choose(highest)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn two_protocols_of_one_port_share_a_node_port() {
        let mut pool =
            NumberPool { is_anothers: Box::new(|_| false), range: 30000..=30001, reserved: 0, taken: HashSet::new() };
        let mut spec =
            json!({"type": "NodePort", "ports": [{"port": 53}, {"port": 80, "nodePort": 30000}, {"port": 53}]});
        take_named_ports(&mut pool, &spec).unwrap();
        choose_ports(&mut spec, |_| pool.take_any(0)).unwrap();
        assert_eq!(node_ports(&spec).collect::<Vec<_>>(), [30001, 30000, 30001]);
        let again = take_named_ports(&mut pool, &spec);
        assert!(matches!(again, Err(AllocationError::Invalid(error)) if error.field == "spec.ports[0].nodePort"));
    }
}
