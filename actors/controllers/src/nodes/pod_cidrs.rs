//! Gives each node its own part of the cluster's pod CIDR.

use std::collections::{BTreeMap, HashSet};

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use troupe_model::meta::Uid;
use troupe_model::{Action, Delta, Event, Key, Snapshot};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

const PREFIX_LENGTH: u8 = 24;

/// The nodes that have been told that no CIDR is left. Otherwise each new one would have all of them told again.
type Refused = HashSet<Uid>;

pub const CONTROLLER: Controller = Controller::of_keys("node-ipam-controller", &[Watch::on::<Node>(wakes)], decide);

fn cidr(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.pod_cidr.as_deref().filter(|cidr| !cidr.is_empty())
}

/// All nodes are one key, so that no two plans pick the same CIDR.
fn wakes(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    wake::differs(delta, |_, node| cidr(node)).then(Key::default).into_iter().collect()
}

fn decide(_: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    let mut nodes = context.all::<Node>(None)?;
    // A user may have given a node a CIDR of any size.
    let taken: Vec<Ipv4Net> = nodes.iter().filter_map(|(_, node)| cidr(node)?.parse().ok()).collect();
    let taken: BTreeMap<_, _> = Ipv4Net::aggregate(&taken).iter().map(|net| (net.network(), net.broadcast())).collect();
    let whole = context.settings.pod_cidr;
    let mut free = whole
        .subnets(PREFIX_LENGTH.max(whole.prefix_len()))
        .into_iter()
        .flatten()
        .filter(|part| taken.range(..=part.broadcast()).next_back().is_none_or(|(_, last)| *last < part.network()));
    nodes.retain(|(_, node)| cidr(node).is_none());
    nodes.sort_by_key(|(object, _)| object.meta.created);
    let told = context.recall::<Refused>();
    let mut refused = Refused::new();
    for (node, _) in nodes {
        match free.next() {
            // A CIDR cannot be changed once set, so the API refuses this if the node has got one meanwhile.
            Some(part) => {
                let patch = json!({"spec": {"podCIDR": part, "podCIDRs": [part]}});
                plan.act(Action::patch(node, patch).at_any_revision());
            }
            None => {
                if told.is_none_or(|told| !told.contains(&node.meta.uid)) {
                    plan.notify(Event::warning(node, "CIDRNotAvailable", format!("no part of {whole} is free")));
                }
                refused.insert(node.meta.uid.clone());
            }
        }
    }
    plan.remember(refused);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::framework::Learned;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn ranges_do_not_overlap() {
        let holder = |name, cidr: &str| node(name, "True").spec(json!({"podCIDR": cidr}));
        check(&CONTROLLER, [
            ("in order", vec![node("a", "True"), node("b", "True")],
                &["patch nodes/a podCIDR=10.244.0.0/24 podCIDRs.0=10.244.0.0/24", "patch nodes/b podCIDR=10.244.1.0/24"]),
            ("around any size", vec![holder("a", "10.244.0.0/23"), holder("b", "10.244.2.128/25"), node("c", "True")],
                &["patch nodes/c podCIDR=10.244.3.0/24"]),
            ("none left", vec![holder("a", "10.244.0.0/16"), node("b", "True")], &["event CIDRNotAvailable"]),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_node_is_told_once_that_no_range_is_left() {
        let memory = Some(Arc::new(Refused::from(["uid-b".into()])) as _);
        let past = Given { learned: Learned { memory, ..Learned::default() }, ..Given::default() };
        let full = || node("a", "True").spec(json!({"podCIDR": "10.244.0.0/16"}));
        check_after(&CONTROLLER, &past, [
            ("only the newcomer", vec![full(), node("b", "True"), node("c", "True")], &["event CIDRNotAvailable"]),
            ("it still gets one that is freed", vec![node("b", "True")], &["patch nodes/b podCIDR=10.244.0.0/24"]),
        ]);
    }
}
