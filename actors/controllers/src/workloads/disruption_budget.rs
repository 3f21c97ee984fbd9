//! Works out how many pods each PodDisruptionBudget can spare. The API serves evictions from that number.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::ReplicationController;
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Map;
use troupe_model::pod::Pod;
use troupe_model::{Delta, Event, Json, Key, Object, Snapshot, kinds, time};

use crate::framework::ownership::{self, Selects};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, Scale, SeenPod, Watch, pods, scaled, wake};
use troupe_model::Condition;

const ALLOWED: &str = "DisruptionAllowed";
/// A pod whose eviction was granted this long ago, and that is still not being deleted, never will be.
const EVICTION_SECONDS: i64 = 120;

pub const CONTROLLER: Controller = Controller::of_objects(
    "disruption-controller",
    &[
        Watch::on::<PodDisruptionBudget>(wake::itself),
        Watch::on::<Pod>(covering),
        Watch::on::<Deployment>(rescaled),
        Watch::on::<ReplicaSet>(rescaled),
        Watch::on::<ReplicationController>(rescaled),
        Watch::on::<StatefulSet>(rescaled),
    ],
    decide,
)
.reporting();

fn covering(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let mut budgets = ownership::selectors::<PodDisruptionBudget>(delta, cluster);
    budgets.retain(|_| pods::counts_differently(delta));
    budgets
}

fn rescaled(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let [before, after] = [&delta.before, &delta.after].map(|side| side.as_ref().map(|it| it.meta.generation));
    if before == after { Vec::new() } else { wake::every::<PodDisruptionBudget>(cluster, Some(&delta.key.namespace)) }
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let budget: &PodDisruptionBudget = object.decoded()?;
    let Some(spec) = &budget.spec else { return Ok(()) };
    let pods =
        budget.selector().map(|it| context.pods_matching(&object.key.namespace, &it)).transpose()?.unwrap_or_default();
    let mut report = Report::of(object, context.now);

    let mut healthy = 0;
    let mut disrupted = Map::new();
    for pod in pods.iter().filter(|pod| !pod.is_deleting()) {
        let granted = &report.get("disruptedPods")[pod.name()];
        if granted.text().parse().is_ok_and(|at| !plan.has_come(time::after(at, EVICTION_SECONDS), context.now)) {
            disrupted.insert(pod.name().into(), granted.clone());
        } else {
            healthy += i64::from(pod.is_ready());
        }
    }
    let (spare, condition) = match needs(spec, &pods, context.cluster) {
        Ok((expected, desired)) => {
            report.set("expectedPods", expected);
            report.set("desiredHealthy", desired);
            if expected == 0 && pods.iter().any(|pod| pod.object.meta.controller().is_none()) {
                let message =
                    "Pods that have no controller can only be protected by a whole number in spec.minAvailable";
                plan.announce(Event::warning(object, "UnmanagedPods", message));
            }
            let spare = if expected > 0 { (healthy - desired).max(0) } else { 0 };
            (
                spare,
                Condition::new(ALLOWED, spare > 0, if spare > 0 { "SufficientPods" } else { "InsufficientPods" }, ""),
            )
        }
        Err(why) => {
            plan.announce(Event::warning(object, "CalculateExpectedPodCountFailed", &why));
            (0, Condition::new(ALLOWED, false, "SyncFailed", why))
        }
    };
    report.observe_generation();
    report.set("currentHealthy", healthy);
    report.set("disruptionsAllowed", spare);
    report.set("disruptedPods", (!disrupted.is_empty()).then_some(disrupted));
    report.set_condition(condition);
    report.set_in_condition(ALLOWED, "observedGeneration", object.meta.generation);
    plan.status = report.action();
    Ok(())
}

/// How many pods there should be, and how many of them must be healthy.
fn needs(spec: &PodDisruptionBudgetSpec, pods: &[SeenPod], cluster: &Snapshot) -> Result<(i64, i64), String> {
    match (&spec.max_unavailable, &spec.min_available) {
        (None, None) => return Ok((0, 0)),
        (None, Some(IntOrString::Int(fewest))) => return Ok((pods.len() as i64, (*fewest).into())),
        _ => {}
    }
    let by_owner: BTreeMap<_, _> =
        pods.iter().filter_map(|pod| Some((&pod.object.meta.controller()?.uid, pod))).collect();
    let mut scales = BTreeMap::new();
    for pod in by_owner.into_values() {
        let unknown = || format!("found no controller with a scale for pod {:?}", pod.name());
        let owner = controller(pod.object, cluster).ok_or_else(unknown)?;
        let owner = controller(owner, cluster).filter(|parent| parent.key.is::<Deployment>()).unwrap_or(owner);
        scales.insert(&owner.meta.uid, Scale::of(owner, cluster).ok_or_else(unknown)?.replicas);
    }
    let expected = scales.values().fold(0, |sum: i64, scale| sum.saturating_add(*scale)).clamp(0, i32::MAX.into());
    Ok((
        expected,
        match &spec.max_unavailable {
            Some(most) => (expected - scaled(Some(most), expected, f64::ceil)).max(0),
            None => scaled(spec.min_available.as_ref(), expected, f64::ceil),
        },
    ))
}

fn controller<'a>(object: &Object, cluster: &'a Snapshot) -> Option<&'a Object> {
    let owner = object.meta.controller()?;
    let (resource, _) = troupe_kinds::resource_of(cluster, kinds::group_of(&owner.api_version), &owner.kind)?;
    cluster.get(&resource.key(&object.key.namespace, &owner.name)).map(|it| &**it).filter(|it| it.meta.uid == owner.uid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn spare_pods_are_counted() {
        let budget = |spec| workload("PodDisruptionBudget", "b", spec);
        let member = |name| pod(name).owned_by("ReplicaSet", "set");
        let owned = |spec| vec![
            budget(spec), workload("Deployment", "web", json!({"replicas": 3})),
            workload("ReplicaSet", "set", json!({"replicas": 9})).owned_by("Deployment", "web"), member("a"), member("b"), member("c"),
        ];
        let granted = budget(json!({"minAvailable": 1})).status(json!({"disruptedPods": {"a": ago(20), "b": ago(200), "gone": ago(1)}}));
        check(&CONTROLLER, [
            ("a number", vec![budget(json!({"minAvailable": 1})), pod("a"), pod("b"), pod("c").deleting(), pod("d").in_phase("Running")],
                &["status expectedPods=4 currentHealthy=2 disruptionsAllowed=1 DisruptionAllowed.status=True"]),
            ("a share of the Deployment", owned(json!({"minAvailable": "50%"})), &["status expectedPods=3 desiredHealthy=2 disruptionsAllowed=1"]),
            ("a most", owned(json!({"maxUnavailable": 2})), &["status desiredHealthy=1 disruptionsAllowed=2"]),
            ("evictions under way", vec![granted, pod("a"), pod("b")], &["status currentHealthy=1 disruptionsAllowed=0 b=null gone=null !a=", "wake 100s"]),
            ("bare pods have no total", vec![budget(json!({"maxUnavailable": 1})), pod("a")], &["status disruptionsAllowed=0 UnmanagedPods"]),
            ("an unknown scale allows none", vec![budget(json!({"maxUnavailable": 1})), member("a")], &["status disruptionsAllowed=0 DisruptionAllowed.reason=SyncFailed"]),
        ]);
    }
}
