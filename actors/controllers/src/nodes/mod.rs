//! Controllers for nodes, and for the pods on nodes that are ailing or gone.

mod pod_ranges;
mod taints;

use k8s_openapi::api::core::v1::{Node, Taint};

use crate::kit::Controller;

pub const CONTROLLERS: &[Controller] = &[pod_ranges::CONTROLLER, taints::CONTROLLER];

/// The status of one of the node's conditions, or `""`.
pub fn condition<'a>(node: &'a Node, name: &str) -> &'a str {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.find(|condition| condition.type_ == name).map_or("", |condition| &condition.status)
}

pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

/// Whether pods are being moved off the node because it is lost or broken.
pub fn is_given_up(node: &Node) -> bool {
    taints(node)
        .iter()
        .any(|taint| taint.effect == "NoExecute" && [taints::NOT_READY, taints::UNREACHABLE].contains(&&*taint.key))
}
