//! Deployments: one ReplicaSet for each version of the template, and pods moved from the old ones to the new.

mod rollout;
mod sizes;
mod status;
#[cfg(test)]
mod tests;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use serde_json::{Value, json};
use troupe_model::json::merge_difference;
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Json, Key, Object, Snapshot, pod};

use self::rollout::{
    DESIRED_REPLICAS, HASH_LABEL, MAX_REPLICAS, OwnedReplicaSet, REVISION, REVISION_HISTORY, Rollout, recreates,
};
use self::sizes::Size;
use super::template;
use crate::framework::{Context, Controller, Plan, PlanResult, SeenPod, Watch, annotation, ownership, wake};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_HISTORY_LENGTH: usize = 2000;

pub const CONTROLLER: Controller = Controller::of_objects(
    "deployment-controller",
    &[
        Watch::on::<Deployment>(wake::itself),
        Watch::on::<ReplicaSet>(ownership::claimants::<Deployment>),
        Watch::on::<Pod>(waiting_to_recreate),
    ],
    decide,
)
.reporting();

fn waiting_to_recreate(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let waiting = delta.before.iter().filter_map(|pod| {
        let set = cluster.get(&wake::controller_of::<ReplicaSet>(pod)?)?;
        let deployment = cluster.get(&wake::controller_of::<Deployment>(set)?)?;
        let waits = deployment.decoded::<Deployment>().ok()?.spec.as_ref().is_some_and(recreates);
        (waits && wake::differs(delta, |_, pod| pod::is_finished(pod))).then(|| deployment.key.clone())
    });
    waiting.collect()
}

fn decide(deployment: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let Some(sets) = ownership::adopt::<Deployment, ReplicaSet>(deployment, context, plan, |_| true)? else {
        return Ok(());
    };
    let Some(rollout) = Rollout::of(deployment, sets)? else { return Ok(()) };
    if !deployment.meta.is_deleting() {
        let (old_sizes, new_size) = next_sizes(&rollout, context)?;
        for (set, size) in rollout.old.iter().zip(old_sizes) {
            update(&rollout, set, size, json!({}), plan);
        }
        match (&rollout.new, new_size) {
            (Some(new), size) => update(&rollout, new, size.unwrap_or(new.wanted()), inherited(&rollout), plan),
            (None, Some(size)) => create(&rollout, size, context, plan)?,
            (None, None) => {}
        }
        if rollout.is_paused() || rollout.is_complete() {
            prune(&rollout, plan);
        }
    }
    plan.status = status::report(&rollout, context, plan);
    Ok(())
}

/// The next size of each old set, and of the new one. `None` leaves the new one as it is, even if that is absent.
fn next_sizes(rollout: &Rollout, context: &Context) -> PlanResult<(Vec<i64>, Option<i64>)> {
    let bounds = rollout.bounds;
    let mut sizes: Vec<Size> = rollout.sets().map(OwnedReplicaSet::size).collect();
    let active = || rollout.sets().filter(|set| set.wanted() > 0);
    let rescaled = active().any(|set| set.number(DESIRED_REPLICAS).is_some_and(|then| then != bounds.replicas));
    // A set that was cut and has grown again may still report the pods that it lost in between.
    let may_shrink = active().all(OwnedReplicaSet::is_observed);

    if rollout.is_paused() || rescaled {
        let saturated = rollout
            .new
            .as_ref()
            .map(OwnedReplicaSet::size)
            .is_some_and(|new| [new.replicas, new.available] == [bounds.replicas; 2]);
        if saturated && may_shrink {
            sizes.iter_mut().take(rollout.old.len()).for_each(|old| old.replicas = 0);
        } else if active().count() > 1 {
            sizes::spread(bounds, &mut sizes);
        } else if let Some(only_or_latest) = sizes.iter_mut().max_by_key(|size| size.replicas) {
            only_or_latest.replicas = bounds.replicas;
        }
    } else if recreates(rollout.spec) {
        let old_pods = rollout.old.iter().flat_map(|set| context.children::<Pod>(set.object)).map(SeenPod::of);
        let cleared = rollout.old.iter().all(OwnedReplicaSet::is_empty)
            && old_pods.collect::<PlanResult<Vec<_>>>()?.iter().all(|pod| pod.is_finished());
        return Ok((vec![0; rollout.old.len()], cleared.then_some(bounds.replicas)));
    } else {
        sizes.resize(rollout.old.len() + 1, Size::default());
        if let Some((new, old)) = sizes.split_last_mut()
            && !sizes::grow(bounds, new, old)
            && may_shrink
        {
            sizes::shrink(bounds, *new, old);
        }
    }
    let mut sizes = sizes.into_iter().map(|size| size.replicas);
    Ok((sizes.by_ref().take(rollout.old.len()).collect(), sizes.next()))
}

/// What the new set takes from its Deployment, besides its template and size.
fn inherited(rollout: &Rollout) -> Value {
    let mut annotations = json!(rollout.typed.metadata.annotations);
    for own in [LAST_APPLIED, REVISION_HISTORY, DESIRED_REPLICAS, MAX_REPLICAS] {
        annotations.remove(own);
    }
    annotations.set(REVISION, rollout.revision().to_string());
    if let Some(revived) = rollout.new.as_ref().filter(|new| (1..rollout.revision()).contains(&new.revision())) {
        let earlier = annotation(&revived.typed.metadata, REVISION_HISTORY).filter(|it| it.len() < MAX_HISTORY_LENGTH);
        let earlier = earlier.map(|history| format!("{history},")).unwrap_or_default();
        annotations.set(REVISION_HISTORY, format!("{earlier}{}", revived.revision()));
    }
    let min_ready = rollout.spec.min_ready_seconds.filter(|seconds| *seconds > 0);
    json!({"metadata": {"annotations": annotations}, "spec": {"minReadySeconds": min_ready}})
}

fn set_size(rollout: &Rollout, set: &mut Value, size: i64) {
    set.slot("spec").set("replicas", size);
    let annotations = set.slot("metadata").slot("annotations");
    annotations.set(DESIRED_REPLICAS, rollout.bounds.replicas.to_string());
    annotations.set(MAX_REPLICAS, rollout.bounds.most().to_string());
}

/// Gives `set` its `size` and the other `wanted` fields, where it lacks them.
fn update(rollout: &Rollout, set: &OwnedReplicaSet, size: i64, mut wanted: Value, plan: &mut Plan) {
    let from = set.wanted();
    if size > 0 || from > 0 {
        set_size(rollout, &mut wanted, size);
    }
    let min_ready = set.typed.spec.as_ref().and_then(|spec| spec.min_ready_seconds).filter(|seconds| *seconds > 0);
    let before = json!({
        "metadata": {"annotations": set.typed.metadata.annotations},
        "spec": {"replicas": from, "minReadySeconds": min_ready},
    });
    let mut after = before.clone();
    for (name, value) in wanted["metadata"]["annotations"].entries() {
        after.slot("metadata").slot("annotations").set(name, value.clone());
    }
    for (name, value) in wanted["spec"].entries() {
        *after.slot("spec").slot(name) = value.clone();
    }
    if let Some(patch) = merge_difference(&before, &after) {
        let step = plan.act(Action::patch(set.object, patch));
        if size != from {
            step.on_success(rollout.object, "ScalingReplicaSet", scaling(set.name(), from, size));
        }
    }
}

fn scaling(name: &str, from: i64, to: i64) -> String {
    format!("Scaled {} replica set {name} from {from} to {to}", if to > from { "up" } else { "down" })
}

fn create(rollout: &Rollout, size: i64, context: &Context, plan: &mut Plan) -> PlanResult {
    let deployment = rollout.object;
    let hash = rollout.hash.as_str();
    let name = template::suffixed(&deployment.key.name, hash, template::MAX_NAME_LENGTH);
    let key = Key::of::<ReplicaSet>(&deployment.key.namespace, &name);
    if context.get(&key)?.is_some() {
        template::count_collision(deployment, plan);
        return Ok(());
    }
    let mut template = rollout.template.clone();
    let mut selector = deployment.field(&["spec", "selector"]);
    template.slot("metadata").slot("labels").set(HASH_LABEL, hash);
    selector.slot("matchLabels").set(HASH_LABEL, hash);
    let mut set = inherited(rollout);
    set_size(rollout, &mut set, size);
    set.slot("metadata").set("labels", template["metadata"]["labels"].clone());
    set.slot("metadata").set("ownerReferences", json!([deployment.as_controller()]));
    set.slot("spec").set("selector", selector);
    set.slot("spec").set("template", template);

    let failed = format!("Failed to create new replica set {:?}", key.name);
    let scaled = scaling(&key.name, 0, size);
    let step = plan.act(Action::create(key, set)).on_failure(deployment, status::CREATE_ERROR, failed);
    if size > 0 {
        step.on_success(deployment, "ScalingReplicaSet", scaled);
    }
    Ok(())
}

/// Deletes the empty sets that are beyond the history limit.
fn prune(rollout: &Rollout, plan: &mut Plan) {
    let limit = rollout.spec.revision_history_limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let mut kept: Vec<&OwnedReplicaSet> = rollout.old.iter().filter(|set| !set.object.meta.is_deleting()).collect();
    kept.sort_by_key(|set| set.revision());
    for set in kept.iter().take(kept.len().saturating_sub(limit)).filter(|set| set.is_empty()) {
        plan.act(Action::delete(set.object));
    }
}
