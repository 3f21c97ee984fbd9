//! Deletes the pods that do not, or no longer, tolerate a `NoExecute` taint of their node.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Key, Object, Snapshot, pod, time};

use super::{bound_to, taints};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, SeenPod, Watch, pods, wake};

pub const CONTROLLER: Controller = Controller::of_objects(
    "taint-eviction-controller",
    &[Watch::on::<Node>(|delta, _| wake::itself_if(delta, is_evicting)), Watch::on::<Pod>(on_evicting_node)],
    decide,
);

fn evicts(taint: &Taint) -> bool {
    taint.effect == "NoExecute"
}

fn is_evicting(node: &Object) -> bool {
    node.decoded().map_or(true, |node| taints(node).iter().any(evicts))
}

fn on_evicting_node(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    bound_to(delta).filter(|node| cluster.get(node).is_some_and(|node| is_evicting(node))).into_iter().collect()
}

fn decide(node: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let mut dated = taints(node.decoded()?).to_vec();
    for taint in dated.iter_mut().filter(|taint| evicts(taint)) {
        taint.time_added.get_or_insert(Time(context.now));
    }
    let mut due = Vec::new();
    let mut waiting = false;
    for pod in context.pods_on(&node.key.name)?.into_iter().filter(|pod| !pod.is_deleting()) {
        match dated.iter().filter(|taint| evicts(taint)).filter_map(|taint| tolerated_until(pod, taint)).min() {
            Some(end) if plan.has_come(end, context.now) => due.push(pod),
            end => waiting |= end.is_some(),
        }
    }
    // `kubectl taint` gives no time, and a countdown must survive a restart.
    if waiting && dated != taints(node.decoded()?) {
        plan.act(Action::patch(node, json!({"spec": {"taints": dated}})));
    }
    for pod in &due {
        let mut report = Report::of(pod.object, context.now);
        pods::mark_disrupted(&mut report, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint");
        plan.confirm().act_if(report.action());
    }
    plan.then();
    for pod in due {
        let message = format!("Marking for deletion Pod {}/{}", pod.object.key.namespace, pod.name());
        plan.delete(pod.object).on_success(pod.object, "TaintManagerEviction", message);
    }
    Ok(())
}

/// `None` is for ever. A pod that came after the taint gets its whole time.
fn tolerated_until(seen: SeenPod, taint: &Taint) -> Option<Timestamp> {
    let mut tolerations = seen.pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    let Some(toleration) = tolerations.find(|toleration| pod::tolerates(toleration, taint)) else {
        return Some(Timestamp::MIN);
    };
    let scheduled = pod::condition(seen.pod, "PodScheduled").and_then(|it| it.last_transition_time.as_ref());
    let since = taint.time_added.iter().chain(scheduled).map(|at| at.0).fold(seen.object.meta.created, Timestamp::max);
    Some(time::after(since, toleration.toleration_seconds?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;
    use crate::nodes::fixtures::tainted;

    #[test]
    #[rustfmt::skip]
    fn pods_stay_as_long_as_they_tolerate() {
        let tolerant = |seconds: Option<i32>| pod("p").spec(json!({"tolerations": [{"operator": "Exists", "tolerationSeconds": seconds}]}));
        let dated = || tainted("a", "True", "x", 20);
        let undated = node("a", "True").spec(json!({"taints": [{"key": "x", "effect": "NoExecute"}]}));
        let evicted: &[&str] = &["confirmed status pods/p DisruptionTarget.reason=DeletionByTaintManager", "then delete pods/p TaintManagerEviction"];
        check(&CONTROLLER, [
            ("not at all", vec![dated(), pod("p"), pod("far").spec(json!({"nodeName": "b"}))], evicted),
            ("no longer", vec![dated(), tolerant(Some(20))], evicted),
            ("for a while", vec![dated(), tolerant(Some(30))], &["wake 10s"]),
            ("for ever", vec![undated.clone(), tolerant(None)], &[]),
            ("the countdown is written down", vec![undated, tolerant(Some(30))], &["patch nodes/a timeAdded=2025-01-01T00:00:00Z"]),
        ]);
    }
}
