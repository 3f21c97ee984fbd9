//! ReplicaSets and ReplicationControllers: so many pods from one template.

use troupe_model::pod::Pod;
use troupe_model::{Json, Object, Selector};

use crate::framework::ownership::{self, Selects};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, SeenPod, Watch, pods, wake};

/// A plan reads every pod of its set, so a huge set changes by this share of itself: else the work would be quadratic.
const BURST_DIVISOR: usize = 16;

pub const fn controller<K: Selects>(name: &'static str) -> Controller {
    let watches = const { &[Watch::on::<K>(wake::itself), Watch::on::<Pod>(pods::claimants::<K>)] };
    Controller::of_objects(name, watches, decide::<K>).reporting()
}

fn decide<K: Selects>(set: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let Some(mut active) = ownership::adopt_pods::<K>(set, context, plan, |_| true)? else { return Ok(()) };
    active.retain(|pod| pod.is_active());
    let spec = set.field(&["spec"]);
    let wanted = usize::try_from(spec["replicas"].integer()).unwrap_or_default();
    let min_ready = spec["minReadySeconds"].integer().try_into().ok();
    let burst = pods::BURST.max(active.len() / BURST_DIVISOR);

    if !set.meta.is_deleting() && active.len() < wanted {
        let pod = pods::from_template(set, pods::template(set));
        let names = context.pod_names(&set.key.namespace, format!("{}-", set.key.name));
        for name in names.take(burst.min(wanted - active.len())) {
            pods::create(plan, set, &name, pod.clone());
        }
    } else if !set.meta.is_deleting() && active.len() > wanted {
        pods::sort_for_removal(&mut active, &related(set, context)?);
        // A rollout counts on the available pods to go last, whatever else speaks against them.
        active.sort_by_cached_key(|pod| pod.is_available(min_ready, context.now, plan));
        for pod in active.iter().take(burst.min(active.len() - wanted)) {
            pods::delete(plan, set, *pod);
        }
    }

    let labels = spec["template"]["metadata"]["labels"].entries();
    let labels = Selector::from_labels(labels.map(|(name, value)| (name, value.text())));
    let mut report = Report::of(set, context.now);
    report.observe_generation();
    report.set("replicas", active.len());
    report.count("fullyLabeledReplicas", active.iter().filter(|pod| labels.matches(&pod.object.meta.labels)).count());
    report.count("readyReplicas", active.iter().filter(|pod| pod.is_ready()).count());
    report
        .count("availableReplicas", active.iter().filter(|pod| pod.is_available(min_ready, context.now, plan)).count());
    report.note(context.refusal());
    plan.status = report.action();
    Ok(())
}

/// The active pods of `set` and, during a rollout, of the other sets of its Deployment.
fn related<'a>(set: &'a Object, context: &Context<'a>) -> PlanResult<Vec<SeenPod<'a>>> {
    let family: Vec<&Object> = match set.meta.controller() {
        Some(parent) => context.cluster.dependents(&parent.uid).map(|sibling| &**sibling).collect(),
        None => vec![set],
    };
    let pods = family.into_iter().flat_map(|member| context.children::<Pod>(member)).map(SeenPod::of);
    pods.filter(|pod| pod.as_ref().map_or(true, |pod| pod.is_active())).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::ReplicaSet;
    use k8s_openapi::api::core::v1::ReplicationController;
    use serde_json::{Value, json};

    use super::*;
    use crate::framework::REPLICA_FAILURE;
    use crate::framework::check::*;

    const SETS: Controller = controller::<ReplicaSet>("sets");

    fn set(replicas: i32) -> Value {
        workload("ReplicaSet", "web", json!({"replicas": replicas}))
    }

    fn member(name: &str) -> Value {
        pod(name).owned_by("ReplicaSet", "web")
    }

    #[test]
    #[rustfmt::skip]
    fn the_count_is_kept() {
        let cheap = member("b").annotated("controller.kubernetes.io/pod-deletion-cost", "-1");
        let unbound = member("d").in_phase("Pending").spec(json!({"nodeName": null}));
        let ready = json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ago(1)}]});
        let fresh = member("a").spec(json!({"nodeName": "z"})).status(ready);
        check(&SETS, [
            ("finished and departing pods are replaced", vec![set(2), member("a").in_phase("Failed"), member("b").deleting()],
                &["create pods/web-bbbbb generateName=web- ownerReferences.0.uid=uid-web labels.app=web SuccessfulCreate", "create pods"]),
            ("no field of the template is dropped", vec![set(1).spec(json!({"template": {"spec": {"novel": 1}}}))],
                &["create spec.novel=1"]),
            ("the cheapest go first", vec![set(1), member("a"), cheap, member("c").in_phase("Running"), unbound],
                &["delete pods/d", "delete pods/c", "delete pods/b"]),
            ("a crowded node goes first", vec![set(2), member("a").spec(json!({"nodeName": "z"})), member("b"), member("c")],
                &["delete pods/b"]),
            ("but never before a pod that is not yet available", vec![set(2).spec(json!({"minReadySeconds": 30})), fresh, member("b"), member("c")],
                &["delete pods/a"]),
            ("an orphan is adopted before any pod is made", vec![set(2), pod("stray"), pod("other").labelled("app", "db")],
                &["confirmed patch pods/stray ownerReferences.0.uid=uid-web"]),
            ("a relabelled pod is released", vec![set(1), member("a").labelled("app", "db")], &["patch pods/a ownerReferences=[]"]),
            ("a set that is being deleted only reports", vec![set(1).deleting(), pod("stray")], &["status replicas=0"]),
            ("availability takes time", vec![set(1).spec(json!({"minReadySeconds": 90})), member("a")],
                &["status replicas=1 readyReplicas=1 observedGeneration=1 !availableReplicas", "wake 30s"]),
            ("a true status is not written again", vec![set(0).status(json!({"replicas": 0, "observedGeneration": 1}))], &[]),
        ]);
        let legacy = workload("ReplicationController", "old", json!({"replicas": 1, "selector": {"matchLabels": null, "app": "web"}}));
        check(&controller::<ReplicationController>("legacy"), [
            ("a plain map selects too", vec![legacy, pod("stray")], &["patch pods/stray ownerReferences.0.kind=ReplicationController"]),
        ]);
    }

    #[test]
    fn a_huge_set_grows_in_larger_bursts() {
        let growing = |present: usize| (0..present).map(|n| member(&format!("m{n}"))).chain([set(20_000)]).collect();
        check(&SETS, [("small", growing(10), &["create"; 500]), ("huge", growing(9_600), &["create"; 600])]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_refusal_is_reported_once() {
        let failing = json!({"replicas": 0, "observedGeneration": 1, "conditions": [{"type": REPLICA_FAILURE, "reason": "FailedCreate"}]});
        check_after(&SETS, &Given::refused("FailedCreate"), [
            ("first", vec![set(1)], &["status ReplicaFailure.status=True ReplicaFailure.message=quota"]),
            ("again", vec![set(1).status(failing.clone())], &[]),
        ]);
        check(&SETS, [("mended", vec![set(0).status(failing)], &["status conditions=[]"])]);
    }
}
