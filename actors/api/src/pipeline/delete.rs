//! Deletion. An object that has a grace period or a finalizer is only marked, and goes when neither is left.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Namespace, Pod};
use serde_json::{Value, json};
use troupe_model::command::Propagation;
use troupe_model::kinds::CUSTOM_RESOURCE_DEFINITIONS;
use troupe_model::meta::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use troupe_model::store::{Commit, Guard, Outcome, Write};
use troupe_model::{Json, Key, Object, Revision, Status, Timestamp, time};
use uuid::Uuid;

use super::attempt::{Answer, Attempt};
use super::{DeleteOptions, Request};
use crate::admission::Verb;
use crate::api::Api;
use crate::registry::naming::set_condition;

const CLEAN_UP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
const ORPHANS_PODS: &str = "child pods are preserved by default when jobs are deleted; set \
    propagationPolicy=Background to remove them or set propagationPolicy=Orphan to suppress this warning";

pub async fn delete(attempt: &mut Attempt<'_>, options: &DeleteOptions) -> Result<Answer, Status> {
    let (stored, old) = attempt.existing().await?;
    options.preconditions.check(&attempt.key, &stored)?;
    attempt.admit(Verb::Delete, Some(&old), &mut Value::Null).await?;
    if stored.key.is::<Job>() && options.propagation.is_none() {
        attempt.warnings.push(ORPHANS_PODS.into());
    }
    remove(attempt, &stored, &old, old.clone(), options).await
}

/// Deletes `stored`, or marks it. What is marked is `object`, which the caller may have changed from `old`.
pub async fn remove(
    attempt: &mut Attempt<'_>,
    stored: &Object,
    old: &Value,
    mut object: Value,
    options: &DeleteOptions,
) -> Result<Answer, Status> {
    let served = &attempt.request.served;
    mark(&stored.key, &mut object, options, served.rules.default_propagation(), attempt.now);
    let due = is_due(&stored.key, &object);
    // Watchers see every pod begin to terminate, even one that then goes at once.
    if due && !(stored.key.is::<Pod>() && object != *old) {
        attempt.store(Some((stored, old)), None).await?;
        if !served.rules.returns_deleted_object() {
            let resource = &attempt.key.resource;
            let mut details = json!({"name": attempt.key.name, "kind": resource.plural, "uid": stored.meta.uid});
            details.set("group", Some(resource.group.as_str()).filter(|group| !group.is_empty()));
            return Ok(Answer::success(200, "details", details));
        }
        object = old.clone();
    } else if object != *old {
        attempt.store(Some((stored, old)), Some(&object)).await?;
        attempt.then_deletes = due;
    }
    served.to_requested(&mut object)?;
    Ok(Answer::written(if options.accepts_later && !due { 202 } else { 200 }, object))
}

/// Deletes an object that was marked as due at the revision `marked`, and gives the revision of that.
///
/// If another write has come between, that one has completed the deletion.
pub async fn finish(api: &Api, request: &Request, key: Key, marked: Revision) -> Result<Option<Revision>, Status> {
    let commit = Commit {
        id: Uuid::now_v7(),
        origin: request.origin.clone(),
        writes: vec![Write { over: Guard { key, revision: Some(marked) }, body: None }],
        guards: Vec::new(),
        claims: Vec::new(),
        releases: Vec::new(),
    };
    Ok(match api.stage.bus.ask(commit).await? {
        Outcome::Committed(revision) => Some(revision),
        Outcome::Conflict { .. } | Outcome::Fenced => None,
    })
}

/// Whether the object has been deleted, and nothing holds it back any more.
pub fn is_due(key: &Key, object: &Value) -> bool {
    let metadata = &object["metadata"];
    !metadata["deletionTimestamp"].is_null()
        && metadata["deletionGracePeriodSeconds"].integer() == 0
        && metadata["finalizers"].items().is_empty()
        && (!key.is::<Namespace>() || object["spec"]["finalizers"].items().is_empty())
}

/// Records that deletion has been asked for. Asking again can bring the deadline forward, and never puts it back.
fn mark(key: &Key, object: &mut Value, options: &DeleteOptions, default: Propagation, now: Timestamp) {
    let deadline: Option<Timestamp> = object["metadata"]["deletionTimestamp"].text().parse().ok();
    let given = object["metadata"]["deletionGracePeriodSeconds"].integer();
    let grace = if key.is::<Pod>() { pod_grace(object, options.grace_seconds) } else { 0 };
    if deadline.is_some() && given > 0 && (options.grace_seconds.is_none() || grace >= given) {
        return;
    }
    if !key.is::<Event>() {
        choose_propagation(object.slot("metadata"), options.propagation, default);
    }
    let metadata = object.slot("metadata");
    match deadline {
        Some(deadline) if given > 0 => {
            metadata.set("deletionTimestamp", time::seconds(time::after(deadline, grace - given)));
            metadata.set("deletionGracePeriodSeconds", grace);
        }
        Some(_) => {}
        None if key.is::<Namespace>() => {
            metadata.set("deletionTimestamp", time::seconds(now));
            object.slot("status").set("phase", "Terminating");
        }
        None if key.resource == CUSTOM_RESOURCE_DEFINITIONS => {
            metadata.set("deletionTimestamp", time::seconds(now));
            if !metadata["finalizers"].texts().any(|held| held == CLEAN_UP_FINALIZER) {
                metadata.push("finalizers", CLEAN_UP_FINALIZER);
            }
            let why = "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
            set_condition(object.slot("status"), "Terminating", true, "InstanceDeletionPending", why, now);
        }
        None => {
            metadata.set("deletionTimestamp", time::seconds(time::after(now, grace)));
            metadata.set("deletionGracePeriodSeconds", grace);
            metadata.set("generation", metadata["generation"].as_i64().map(|generation| generation.saturating_add(1)));
        }
    }
}

/// A pod that runs nowhere has nothing to wait for.
fn pod_grace(pod: &Value, asked: Option<i64>) -> i64 {
    let running =
        pod["spec"]["nodeName"].is_string() && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
    match asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].integer()) {
        _ if !running => 0,
        ..0 => 1,
        seconds => seconds,
    }
}

/// Leaves the finalizer, if any, that tells the garbage collector what to do with dependents.
fn choose_propagation(metadata: &mut Value, asked: Option<Propagation>, default: Propagation) {
    let policies = [(ORPHAN_FINALIZER, Propagation::Orphan), (FOREGROUND_FINALIZER, Propagation::Foreground)];
    let policy_of = |finalizer: &str| policies.iter().find(|(name, _)| *name == finalizer).map(|(_, policy)| *policy);
    let held = metadata["finalizers"].texts().find_map(policy_of);
    let chosen = asked.or(held).unwrap_or(default);
    if held.unwrap_or(Propagation::Background) != chosen {
        let others = metadata["finalizers"].texts().filter(|finalizer| policy_of(finalizer).is_none());
        let ours = policies.iter().filter(|(_, policy)| *policy == chosen).map(|(name, _)| *name);
        let finalizers: Vec<Value> = others.chain(ours).map(Value::from).collect();
        metadata.set("finalizers", Some(finalizers).filter(|finalizers| !finalizers.is_empty()));
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn asking_again_only_shortens_a_pods_grace() {
        let key = Key::of::<Pod>("default", "web");
        let mut pod =
            json!({"metadata": {"generation": 1}, "spec": {"nodeName": "n", "terminationGracePeriodSeconds": 30}});
        for (second, asked, deadline, due) in [
            (0, None, 30, false),
            (5, Some(60), 30, false),
            (6, None, 30, false),
            (7, Some(10), 10, false),
            (8, Some(0), 0, true),
        ] {
            let options = DeleteOptions { grace_seconds: asked, ..DeleteOptions::default() };
            mark(&key, &mut pod, &options, Propagation::Background, Timestamp::from_second(second).unwrap());
            assert_eq!(pod["metadata"]["deletionTimestamp"], time::seconds(Timestamp::from_second(deadline).unwrap()));
            assert_eq!((is_due(&key, &pod), pod["metadata"]["generation"].integer()), (due, 2));
        }
    }

    #[test]
    fn the_request_then_the_object_then_the_kind_choose_the_propagation() {
        use Propagation::{Background, Foreground, Orphan};
        let cases = [
            (json!(["a"]), None, Orphan, json!(["a", "orphan"])),
            (json!(["foregroundDeletion"]), None, Orphan, json!(["foregroundDeletion"])),
            (json!(["orphan", "a"]), Some(Foreground), Background, json!(["a", "foregroundDeletion"])),
            (json!(["orphan"]), Some(Background), Orphan, Value::Null),
        ];
        for (held, propagation, default, expected) in cases {
            let mut job = json!({"metadata": {"finalizers": held}});
            mark(
                &Key::of::<Job>("default", "a"),
                &mut job,
                &DeleteOptions { propagation, ..DeleteOptions::default() },
                default,
                Timestamp::UNIX_EPOCH,
            );
            assert_eq!(job["metadata"]["finalizers"], expected);
        }
    }
}
