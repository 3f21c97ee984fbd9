//! Removes pods that no kubelet ever will, and the oldest finished pods when there are too many.

use k8s_openapi::api::core::v1::Node;
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Key, Object, Snapshot, Typed, Verb, pod, time};

use super::{bound_to, is_out_of_service};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, SeenPod, Watch, pods};

const MAX_FINISHED: usize = 12_500;
/// A pod may be given to a node that is just about to register.
const QUARANTINE_SECONDS: i64 = 40;
const MARKED_SECONDS: i64 = 5;

/// A key is a node, for the pods on it; or one pod; or empty, for all finished pods.
pub const CONTROLLER: Controller = Controller::of_keys(
    "pod-garbage-collector",
    &[Watch::on::<Node>(node_changed), Watch::on::<Pod>(pod_changed)],
    decide,
);

fn is_abandoned(node: &Key, cluster: &Snapshot) -> bool {
    cluster.get(node).is_none_or(|node| is_out_of_service(node))
}

/// A deletion is two commits, and the process may end between them.
fn is_only_marked(pod: &Object) -> bool {
    let is_due = |pod: &Pod| pod.deletion_grace_seconds == Some(0);
    pod.meta.is_deleting() && pod.meta.finalizers.is_empty() && pod.decoded().is_ok_and(is_due)
}

fn node_changed(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    is_abandoned(&delta.key, cluster).then(|| delta.key.clone()).into_iter().collect()
}

fn pod_changed(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let Some(object) = &delta.after else { return Vec::new() };
    let stranded = match bound_to(delta) {
        _ if is_only_marked(object) => Some(delta.key.clone()),
        Some(node) => is_abandoned(&node, cluster).then_some(node),
        None => object.meta.is_deleting().then(|| delta.key.clone()),
    };
    let crowded = cluster.count(&Pod::RESOURCE) > MAX_FINISHED && object.decoded().is_ok_and(pod::is_finished);
    stranded.into_iter().chain(crowded.then(Key::default)).collect()
}

fn decide(key: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    let object = context.get(key)?;
    if let Some(pod) = object.filter(|object| key.is::<Pod>() && is_only_marked(object)) {
        if pod.meta.deleted.is_some_and(|since| plan.has_come(time::after(since, MARKED_SECONDS), context.now)) {
            plan.act(Action::on(pod, Verb::Delete { grace_seconds: Some(0), propagation: None }).at_any_revision());
        }
        return Ok(());
    }
    let mut doomed = if key.is::<Node>() {
        let mut pods = context.pods_on(&key.name)?;
        pods.retain(|pod| match object {
            Some(node) => pod.is_deleting() && is_out_of_service(node),
            None => plan.has_come(time::after(pod.object.meta.created, QUARANTINE_SECONDS), context.now),
        });
        pods
    } else if key.is::<Pod>() {
        let pod = object.map(SeenPod::of).transpose()?;
        pod.into_iter().filter(|pod| pod.is_deleting() && pod.node().is_none()).collect()
    } else {
        let all = context.all::<Pod>(None)?.into_iter().map(|(object, pod)| SeenPod { object, pod });
        let mut finished: Vec<_> = all.filter(|pod| pod.is_finished() && !pod.is_deleting()).collect();
        finished.sort_by_key(|pod| pod.object.meta.created);
        finished.truncate(finished.len().saturating_sub(MAX_FINISHED).min(pods::BURST));
        finished
    };
    doomed.retain(|pod| !pod.is_finished() || pod.pod.deletion_grace_seconds != Some(0));

    // A finalizer may keep the pod, and whoever holds it is waiting to see how the pod ended.
    for pod in doomed.iter().filter(|pod| !pod.is_finished()) {
        let mut report = Report::of(pod.object, context.now);
        report.set("phase", "Failed");
        if key.is::<Node>() && object.is_none() {
            pods::mark_disrupted(&mut report, "DeletionByPodGC", "PodGC: node no longer exists");
        }
        plan.confirm().act_if(report.action());
    }
    plan.then();
    for pod in doomed {
        plan.act(Action::on(pod.object, Verb::Delete { grace_seconds: Some(0), propagation: None }).at_any_revision());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;
    use crate::nodes::fixtures::tainted;

    #[test]
    #[rustfmt::skip]
    fn pods_that_nobody_can_stop_are_removed() {
        let made = |name: &str, age| pod(name).with(json!({"metadata": {"creationTimestamp": ago(age)}}));
        let off = tainted("a", "Unknown", "node.kubernetes.io/out-of-service", 1);
        let finished = (0..=MAX_FINISHED).map(|number| made(&number.to_string(), number as i64).in_phase("Succeeded"));
        check(&CONTROLLER, [
            ("the node is gone", vec![pod("p")], &["confirmed status phase=Failed reason=DeletionByPodGC", "then delete at-once pods/p"]),
            ("or yet to come", vec![made("p", 10)], &["wake 30s"]),
            ("a silent node may still run it", vec![node("a", "Unknown"), pod("p").deleting()], &[]),
            ("unless it is known to be off", vec![off, pod("p").deleting(), pod("q")], &["status pods/p", "then delete at-once pods/p"]),
            ("never bound", vec![pod("p").deleting().spec(json!({"nodeName": null}))], &["status phase=Failed", "then delete at-once"]),
            ("too many have finished", finished.chain([node("a", "True")]).collect(), &["delete pods/12500"]),
        ]);
    }
}
