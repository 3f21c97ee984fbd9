//! Gives up on nodes that are lost or broken: their pods stop being ready, and a `NoExecute` taint starts evictions.
//!
//! Silence alone proves nothing, since it may be the control plane that is cut off. A silent node is lost only if
//! another node has been heard without a break for a whole grace period since. During an outage none is, and after
//! one every node has that long to come back.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use troupe_model::{Delta, Key, Object, Snapshot, time};

use super::taints::{NOT_READY, UNREACHABLE, set_taints};
use super::{condition, given_up_at, is_given_up, taints};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch, wake};
use troupe_model::Condition;

/// How many times in a grace period a silent node that is not yet lost is looked at again.
const RECHECKS: i64 = 10;
/// In a cluster no larger than this, a mass failure stops evictions. In a larger one it slows them.
const SMALL_CLUSTER: usize = 50;

pub const CONTROLLER: Controller =
    Controller::of_keys("node-lifecycle-controller", &[Watch::on::<Node>(wakes)], decide);

/// All nodes are one key, since what is done about each depends on the others.
fn wakes(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    wake::differs(delta, |_, node| (condition(node, "Ready"), taints(node))).then(Key::default).into_iter().collect()
}

fn decide(_: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    let nodes = context.all::<Node>(None)?;
    let grace = context.settings.node_grace_seconds();
    let ailing = nodes.iter().filter(|(_, node)| condition(node, "Ready") != "True").count();
    let pulse = |node: &Object| context.index.pulse(&node.key.name);
    let steady = nodes.iter().filter_map(|(node, _)| pulse(node)).filter(|it| time::after(it.since, grace) <= it.last);
    let witnessed_until = steady.map(|pulse| pulse.last).max();
    let mut next_turn = spacing(ailing, nodes.len()).map(|seconds| {
        let last = nodes.iter().filter_map(|(_, node)| given_up_at(node)).max();
        last.map_or(Timestamp::MIN, |last| time::after(last, seconds))
    });

    for (object, node) in &nodes {
        let broken = condition(node, "Ready") == "False";
        let silent = condition(node, "Ready") == "Unknown";
        let lost = silent && pulse(object).is_some_and(|it| Some(time::after(it.last, grace)) <= witnessed_until);
        if lost {
            mark_pods_unready(object, context, plan)?;
        } else if silent && ailing < nodes.len() {
            plan.wake_at(time::after(context.now, (grace / RECHECKS).max(1)));
        }
        // With no healthy node, there is nowhere for pods to go.
        let given_up = ailing < nodes.len()
            && (is_given_up(node)
                || (broken || lost) && next_turn.take_if(|request| plan.has_come(*request, context.now)).is_some());
        let wanted = [(NOT_READY, given_up && broken), (UNREACHABLE, given_up && silent)];
        plan.act_if(set_taints(object, node, "NoExecute", &wanted, context.now));
    }
    Ok(())
}

/// The seconds between giving up on one node and the next. `None` if so many are ailing that the fault is not theirs.
fn spacing(ailing: usize, all: usize) -> Option<i64> {
    match ailing > 2 && ailing * 100 >= all * 55 {
        false => Some(10),
        true => (all > SMALL_CLUSTER).then_some(100),
    }
}

fn mark_pods_unready(node: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    for pod in context.pods_on(&node.key.name)?.into_iter().filter(|pod| pod.is_ready()) {
        let mut report = Report::of(pod.object, context.now);
        report.set_condition(Condition::new("Ready", false, "NodeNotReady", "Node is not ready"));
        if let Some(action) = report.action() {
            plan.confirm().act(action).on_success(pod.object, "NodeNotReady", "Node is not ready");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::framework::check::*;
    use crate::nodes::fixtures::{lease, tainted};

    /// Node `a` registered, with a pod, and fell silent 700 s ago. Node `b` renewed its lease at these ages.
    fn heard(ages: impl IntoIterator<Item = i64>) -> Given {
        let first = [node("a", "Unknown"), node("b", "True"), pod("p")].map(|object| (700, object));
        Given {
            writes: first.into_iter().chain(ages.into_iter().map(|age| (age, lease("b")))).collect(),
            ..Given::default()
        }
    }

    #[test]
    #[rustfmt::skip]
    fn a_silent_node_is_lost_only_on_the_word_of_another() {
        let lost: &[&str] = &["status pods/p Ready.status=False", "patch nodes/a key=node.kubernetes.io/unreachable effect=NoExecute"];
        check_after(&CONTROLLER, &heard([690, 680, 670, 660, 650]), [("the other went on", vec![], lost)]);
        check_after(&CONTROLLER, &heard([690]), [
            ("an outage begins", vec![], &["wake 5s"]),
            ("and lasts ten minutes", vec![node("b", "Unknown")], &[]),
        ]);
        check_after(&CONTROLLER, &heard([690, 40, 30, 20, 10, 0]), [("the other came back first", vec![], &["wake 5s"])]);
        check_after(&CONTROLLER, &heard([690, 50, 40, 30, 20, 10, 0]), [
            ("and this one never did", vec![], lost),
            ("or did just in time", vec![lease("a")], &["wake 5s"]),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn nodes_are_given_up_slowly() {
        let nodes = |states: &[&str]| -> Vec<Value> { states.iter().enumerate().map(|(n, ready)| node(&format!("n{n}"), ready)).collect() };
        check(&CONTROLLER, [
            ("one at a time", nodes(&["True", "False", "False"]), &["patch nodes/n1 key=node.kubernetes.io/not-ready"]),
            ("ten seconds apart", vec![node("a", "True"), tainted("b", "False", NOT_READY, 3), node("c", "False")], &["wake 7s"]),
            ("not in a mass failure", nodes(&["True", "False", "False", "False"]), &[]),
            ("recovered", vec![tainted("a", "True", UNREACHABLE, 3)], &["patch taints=[]"]),
            ("called off when none is healthy", vec![tainted("a", "False", NOT_READY, 3)], &["patch taints=[]"]),
            ("but not by a change of leader", vec![tainted("a", "Unknown", UNREACHABLE, 3), node("b", "True")], &["wake 5s"]),
        ]);
    }
}
