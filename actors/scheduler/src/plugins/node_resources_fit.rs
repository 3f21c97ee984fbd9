//! A pod's requests must fit what the node's other pods leave.

use smol_str::{SmolStr, format_smolstr};
use troupe_model::Quantity;
use troupe_model::pod::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};
use troupe_model::quantity::Notation;

use super::{Filter, PluginContext, Rules};
use crate::node::Node;
use crate::template::SharedTemplate;
use crate::verdict::{ClusterChanges, Fit, Reason};

const MEBIBYTE: i64 = 1 << 20;

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    rules.filter(Requests(context.pod.clone()));
}

struct Requests(SharedTemplate);

impl Filter for Requests {
    fn check(&self, node: &Node) -> Fit {
        let requests = &self.0.requests;
        let allocatable = &node.offer.allocatable;
        let mut shortages = requests.shortages(&node.load.requests, allocatable).map(insufficient);
        let Some(text) = shortages.next() else { return Fit::Yes };
        let reason = Reason { text, also: shortages.collect(), eased_by: ClusterChanges::NODE_ALLOCATABLE };
        if requests.shortages(&Resources::default(), allocatable).any(|name| name != PODS) {
            Fit::Never(reason)
        } else {
            Fit::AfterPreemption(Reason { eased_by: reason.eased_by.with(ClusterChanges::POD_LEFT), ..reason })
        }
    }

    fn details(&self, node: &Node) -> Vec<String> {
        let requests = &self.0.requests;
        let used = &node.load.requests;
        let allocatable = &node.offer.allocatable;
        let describe = |name| {
            let [free, all, asked] =
                [allocatable.get(name) - used.get(name), allocatable.get(name), requests.get(name)]
                    .map(|amount| written(name, amount));
            match name {
                PODS => format!("has room for {all} pods, and holds {}", used.pods),
                _ if all.is_zero() => format!("has no {name}, and the pod asks for {asked}"),
                _ => format!("has {free} {name} free of {all}, and the pod asks for {asked}"),
            }
        };
        requests.shortages(used, allocatable).map(describe).collect()
    }
}

fn insufficient(resource: &str) -> SmolStr {
    match resource {
        PODS => SmolStr::new_static("Too many pods"),
        other => format_smolstr!("Insufficient {other}"),
    }
}

/// For people to read, so large numbers of bytes are rounded down to mebibytes.
fn written(resource: &str, amount: i128) -> Quantity {
    let amount = i64::try_from(amount.max(0)).unwrap_or(i64::MAX);
    let is_bytes = [MEMORY, EPHEMERAL_STORAGE].contains(&resource) || resource.starts_with("hugepages-");
    match resource {
        CPU => Quantity::from_millis(amount),
        _ if !is_bytes => Quantity::from_units(amount, Notation::Decimal),
        _ if amount < MEBIBYTE => Quantity::from_units(amount, Notation::Binary),
        _ => Quantity::from_units(amount - amount % MEBIBYTE, Notation::Binary),
    }
}
