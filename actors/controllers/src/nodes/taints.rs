//! Mirrors a node's conditions as `NoSchedule` taints, which is all that the scheduler looks at.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use troupe_model::{Action, Object};

use super::{condition, taints};
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// A condition, the status in which it is a trouble, and the taint for that.
const TROUBLES: [(&str, &str, &str); 6] = [
    ("Ready", "False", NOT_READY),
    ("Ready", "Unknown", UNREACHABLE),
    ("MemoryPressure", "True", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "True", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "True", "node.kubernetes.io/pid-pressure"),
    ("NetworkUnavailable", "True", "node.kubernetes.io/network-unavailable"),
];

pub const CONTROLLER: Controller =
    Controller::of_objects("node-taint-controller", &[Watch::on::<Node>(wake::itself)], decide);

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let node: &Node = object.decoded()?;
    let cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
    let wanted = TROUBLES.iter().map(|(name, status, key)| (*key, condition(node, name) == *status));
    let wanted: Vec<_> = wanted.chain([(UNSCHEDULABLE, cordoned)]).collect();
    plan.act_if(set_taints(object, node, "NoSchedule", &wanted, context.now));
    Ok(())
}

/// Adds or removes the taints that have this `effect` and the `wanted` keys. `None` if all is as wanted.
pub fn set_taints(
    object: &Object,
    node: &Node,
    effect: &str,
    wanted: &[(&str, bool)],
    now: Timestamp,
) -> Option<Action> {
    let mut next = taints(node).to_vec();
    for (key, present) in wanted {
        let is_it = |taint: &Taint| taint.key == *key && taint.effect == effect;
        if !present {
            next.retain(|taint| !is_it(taint));
        } else if !next.iter().any(is_it) {
            next.push(Taint { key: (*key).into(), effect: effect.into(), time_added: Some(Time(now)), value: None });
        }
    }
    (next != taints(node)).then(|| Action::patch(object, json!({"spec": {"taints": next}})))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn taints_follow_conditions() {
        let tainted = json!({"taints": [{"key": NOT_READY, "effect": "NoSchedule"}, {"key": "mine", "effect": "NoSchedule"}]});
        check(&CONTROLLER, [
            ("healthy", vec![node("a", "True")], &[]),
            ("become ready", vec![node("a", "True").spec(tainted.clone())], &["patch taints.0.key=mine !taints.1"]),
            ("still not ready", vec![node("a", "False").spec(tainted)], &[]),
            ("silent and cordoned", vec![node("a", "Unknown").spec(json!({"unschedulable": true}))],
                &["patch 0.key=node.kubernetes.io/unreachable 1.key=node.kubernetes.io/unschedulable effect=NoSchedule"]),
        ]);
    }
}
