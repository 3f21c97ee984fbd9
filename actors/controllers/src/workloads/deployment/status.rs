//! A Deployment's counts and conditions, which `kubectl rollout` and `helm --wait` go by.

use serde_json::json;
use troupe_model::kinds::Subresource;
use troupe_model::{Action, Json, time};

use super::rollout::{OwnedReplicaSet, REVISION, REVISION_HISTORY, Rollout};
use crate::framework::{Context, Plan, REPLICA_FAILURE, Report, annotation};
use troupe_model::Condition;

pub const CREATE_ERROR: &str = "ReplicaSetCreateError";
const PROGRESSING: &str = "Progressing";
const PAUSED: &str = "DeploymentPaused";
const COMPLETE: &str = "NewReplicaSetAvailable";
const ADVANCING: &str = "ReplicaSetUpdated";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const UPDATED_AT: &str = "lastUpdateTime";

pub fn report(rollout: &Rollout, context: &Context, plan: &mut Plan) -> Option<Action> {
    let mut report = Report::of(rollout.object, context.now);
    let updated = rollout.new.as_ref().map_or(0, OwnedReplicaSet::pods);
    let pods = rollout.total(OwnedReplicaSet::pods);
    let ready = rollout.total(|set| set.counted(|status| status.ready_replicas));
    let available = rollout.total(|set| set.size().available);
    let before = |field| report.get(field).integer();
    let advanced = updated > before("updatedReplicas")
        || pods - updated < before("replicas") - before("updatedReplicas")
        || ready > before("readyReplicas")
        || available > before("availableReplicas");

    report.observe_generation();
    report.count("replicas", pods);
    report.count("updatedReplicas", updated);
    report.count("readyReplicas", ready);
    report.count("availableReplicas", available);
    report.count("unavailableReplicas", (rollout.total(OwnedReplicaSet::wanted) - available).max(0));
    set(
        &mut report,
        match available >= rollout.bounds.fewest_available() {
            true => {
                Condition::new("Available", true, "MinimumReplicasAvailable", "Deployment has minimum availability.")
            }
            false => Condition::new(
                "Available",
                false,
                "MinimumReplicasUnavailable",
                "Deployment does not have minimum availability.",
            ),
        },
    );

    let revision = rollout.new.as_ref().map(|new| new.revision().to_string());
    let begun = revision.filter(|revision| annotation(&rollout.typed.metadata, REVISION) != Some(revision));
    match rollout.spec.progress_deadline_seconds.filter(|seconds| *seconds < i32::MAX) {
        None => report.remove_condition(PROGRESSING),
        Some(deadline) => {
            if let Some(condition) = progress(rollout, &report, context, begun.is_some(), advanced) {
                // Every advance restarts the deadline, though the condition may read the same.
                if condition.reason == ADVANCING {
                    report.stamp(PROGRESSING, UPDATED_AT);
                }
                set(&mut report, condition);
            }
            watch_deadline(rollout, &mut report, deadline, context, plan);
        }
    }

    let conditions = rollout.sets().filter_map(|set| set.typed.status.as_ref()?.conditions.as_ref()).flatten();
    match conditions.filter(|condition| condition.type_ == REPLICA_FAILURE).last() {
        None => report.remove_condition(REPLICA_FAILURE),
        Some(failure) => {
            let [reason, message] = [&failure.reason, &failure.message].map(|text| text.as_deref().unwrap_or_default());
            set(&mut report, Condition::new(REPLICA_FAILURE, true, reason, message));
        }
    }

    // The annotation goes with the status, where it does not raise the generation.
    let Some(revision) = begun else { return report.action() };
    let mut patch = report.action().map(|action| action.body().clone()).unwrap_or_default();
    patch.set("metadata", json!({"annotations": {REVISION: revision}}));
    Some(Action::patch(rollout.object, patch).through(Subresource::Status))
}

fn set(report: &mut Report, condition: Condition) {
    report.set_stamped_condition(condition, UPDATED_AT);
}

/// The Progressing condition, if there is news. `begun` says that the new set has only just become that.
fn progress(rollout: &Rollout, report: &Report, context: &Context, begun: bool, advanced: bool) -> Option<Condition> {
    let reason = report.condition(PROGRESSING)["reason"].text();
    let moving = |reason, message: String| Some(Condition::new(PROGRESSING, true, reason, message));
    if rollout.is_paused() {
        return (reason != TIMED_OUT).then(|| Condition::unknown(PROGRESSING, PAUSED, "Deployment is paused"));
    }
    if let Some(refusal) = context.refusal().filter(|refusal| refusal.reason == CREATE_ERROR) {
        let message = format!("Failed to create new replica set: {}", refusal.status);
        return Some(Condition::new(PROGRESSING, false, CREATE_ERROR, message));
    }
    if rollout.is_complete() {
        return moving(COMPLETE, format!("{} has successfully progressed.", subject(rollout)));
    }
    match &rollout.new {
        Some(new) if begun && annotation(&new.typed.metadata, REVISION_HISTORY).is_some() => {
            moving("FoundNewReplicaSet", format!("Found new replica set {:?}", new.name()))
        }
        Some(new) if begun => moving("NewReplicaSetCreated", format!("Created new replica set {:?}", new.name())),
        _ if reason == PAUSED => Some(Condition::unknown(PROGRESSING, "DeploymentResumed", "Deployment is resumed")),
        // Scaling a finished rollout, or losing one of its pods, does not start another.
        Some(new) if reason == COMPLETE && new.pods() == rollout.total(OwnedReplicaSet::pods) => None,
        _ if advanced || reason.is_empty() => moving(ADVANCING, format!("{} is progressing.", subject(rollout))),
        _ => None,
    }
}

fn watch_deadline(rollout: &Rollout, report: &mut Report, deadline: i32, context: &Context, plan: &mut Plan) {
    let condition = report.condition(PROGRESSING);
    let running = ![COMPLETE, TIMED_OUT, PAUSED, CREATE_ERROR].contains(&condition["reason"].text());
    let Some(since) = condition[UPDATED_AT].text().parse().ok().filter(|_| running) else { return };
    // The stored time is cut to a whole second, so one more makes sure that the deadline has really passed.
    if plan.has_come(time::after(since, i64::from(deadline) + 1), context.now) {
        let message = format!("{} has timed out progressing.", subject(rollout));
        set(report, Condition::new(PROGRESSING, false, TIMED_OUT, message));
    }
}

fn subject(rollout: &Rollout) -> String {
    match &rollout.new {
        Some(new) => format!("ReplicaSet {:?}", new.name()),
        None => format!("Deployment {:?}", rollout.object.key.name),
    }
}
