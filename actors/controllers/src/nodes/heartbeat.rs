//! Sets the conditions of a node that has fallen silent to `Unknown`. That alone moves no pod: see `lifecycle`.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use troupe_model::node::NODE_LEASE_NAMESPACE;
use troupe_model::{Delta, Key, Object, Snapshot, time};

use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch, wake};
use troupe_model::Condition;

pub const CONTROLLER: Controller =
    Controller::of_objects("node-controller", &[Watch::on::<Node>(wake::itself), Watch::on::<Lease>(renewed)], decide);

fn renewed(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    (delta.key.namespace == NODE_LEASE_NAMESPACE).then(|| Key::of::<Node>("", &delta.key.name)).into_iter().collect()
}

fn decide(node: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let pulse = context.index.pulse(&node.key.name);
    let grace = context.settings.node_grace_seconds();
    if !pulse.is_some_and(|pulse| plan.has_come(time::after(pulse.last, grace), context.now)) {
        return Ok(());
    }
    let mut report = Report::of(node, context.now);
    for name in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"] {
        match report.condition(name)["status"].as_str() {
            Some("Unknown") => continue,
            Some(_) => report.set_condition(Condition::unknown(
                name,
                "NodeStatusUnknown",
                "Kubelet stopped posting node status.",
            )),
            None => report.set_condition(Condition::unknown(
                name,
                "NodeStatusNeverUpdated",
                "Kubelet never posted node status.",
            )),
        };
    }
    if let Some(action) = report.action() {
        let message = format!("Node {} status is now: NodeNotReady", node.key.name);
        plan.confirm().act(action).on_success(node, "NodeNotReady", message);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;
    use crate::nodes::fixtures::lease;

    #[test]
    #[rustfmt::skip]
    fn silence_is_timed_by_our_own_clock() {
        let past = Given { writes: vec![(90, node("a", "True")), (50, lease("a"))], ..Given::default() };
        check_after(&CONTROLLER, &past, [
            ("silent", vec![], &["confirmed status nodes/a Ready.status=Unknown Ready.reason=NodeStatusUnknown NodeNotReady"]),
            ("renewed", vec![lease("a")], &["wake 50s"]),
            ("a user's edit is no heartbeat", vec![node("a", "True").labelled("x", "y")], &["status Ready.status=Unknown"]),
        ]);
        check(&CONTROLLER, [("a new term starts with a whole grace period", vec![node("a", "True")], &["wake 50s"])]);
    }
}
