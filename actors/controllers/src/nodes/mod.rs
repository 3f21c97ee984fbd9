//! Controllers for nodes, and for the pods on nodes that are ailing or gone.

mod eviction;
mod heartbeat;
mod lifecycle;
mod pod_cidrs;
mod pod_collection;
mod taints;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use troupe_model::{Delta, Key, Object, pod};

use crate::framework::Controller;

pub const CONTROLLERS: &[Controller] = &[
    pod_cidrs::CONTROLLER,
    taints::CONTROLLER,
    heartbeat::CONTROLLER,
    lifecycle::CONTROLLER,
    eviction::CONTROLLER,
    pod_collection::CONTROLLER,
];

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
    taints(node).iter().any(is_giving_up)
}

pub fn given_up_at(node: &Node) -> Option<Timestamp> {
    taints(node).iter().filter(|taint| is_giving_up(taint)).find_map(|taint| Some(taint.time_added.as_ref()?.0))
}

/// An administrator has vouched that the node is switched off.
pub fn is_out_of_service(node: &Object) -> bool {
    let vouched = |node| taints(node).iter().any(|taint| taint.key == "node.kubernetes.io/out-of-service");
    node.decoded().is_ok_and(|node| vouched(node) && condition(node, "Ready") != "True")
}

fn is_giving_up(taint: &Taint) -> bool {
    taint.effect == "NoExecute" && [taints::NOT_READY, taints::UNREACHABLE].contains(&&*taint.key)
}

/// The node that the pod is bound to, if the pod exists.
fn bound_to(delta: &Delta) -> Option<Key> {
    Some(Key::of::<Node>("", pod::node_name(delta.after.as_ref()?.decoded().ok()?)?))
}

#[cfg(test)]
mod fixtures {
    use serde_json::{Value, json};

    use crate::framework::check::{Fixture, ago, node, object};
    use troupe_model::node::NODE_LEASE_NAMESPACE;

    pub fn lease(node: &str) -> Value {
        object("Lease", node, json!({"metadata": {"namespace": NODE_LEASE_NAMESPACE}}))
    }

    /// A node that got a `NoExecute` taint so many seconds ago.
    pub fn tainted(name: &str, ready: &str, key: &str, age: i64) -> Value {
        node(name, ready).spec(json!({"taints": [{"key": key, "effect": "NoExecute", "timeAdded": ago(age)}]}))
    }
}
