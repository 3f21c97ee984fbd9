//! Objects that own others: the built-in workloads, and whatever other people's operators manage.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{LimitRange, Namespace, ResourceQuota, ServiceAccount};
use serde_json::Value;
use troupe_model::{Json, Key, Object, condition};

use super::{Examiner, Severity, Trouble, namespace_flag, reported};
use crate::summary::counted;

/// By convention, these conditions tell of trouble when they are false, and those with these endings when true.
const GOOD_CONDITIONS: [&str; 12] = [
    "Ready",
    "Available",
    "Healthy",
    "Synced",
    "Reconciled",
    "Established",
    "NamesAccepted",
    "Accepted",
    "Programmed",
    "ResolvedRefs",
    "AbleToScale",
    "ScalingActive",
];
const BAD_ENDINGS: [&str; 5] = ["Degraded", "Stalled", "Failed", "Failure", "Error"];

pub fn deployment(examiner: &Examiner, deployment: &Arc<Object>) -> Option<Trouble> {
    let spec = deployment.field(&["spec"]);
    let status = deployment.field(&["status"]);
    let wanted = spec["replicas"].integer();
    let ready = status["readyReplicas"].integer();
    let has_old_pods = status["replicas"].integer() > status["updatedReplicas"].integer();
    let symptom = if has_old_pods { "cannot finish its rollout".into() } else { shortage(ready, wanted) };
    keeper(examiner, deployment, symptom, ready >= wanted && !has_old_pods).or_else(|| {
        let Key { name, .. } = &deployment.key;
        let advice = format!("Resume it: kubectl rollout resume deployment/{name}{}", namespace_flag(&deployment.key));
        let is_held = spec["paused"].flag() && (has_old_pods || ready < wanted);
        is_held.then(|| Trouble::new(deployment, "Paused", "is paused in a rollout").advising(advice))
    })
}

pub fn replicated(examiner: &Examiner, workload: &Arc<Object>) -> Option<Trouble> {
    let wanted = workload.field(&["spec", "replicas"]).integer();
    let ready = workload.field(&["status", "readyReplicas"]).integer();
    keeper(examiner, workload, shortage(ready, wanted), ready >= wanted)
}

pub fn daemon_set(examiner: &Examiner, daemon_set: &Arc<Object>) -> Option<Trouble> {
    let status = daemon_set.field(&["status"]);
    let wanted = status["desiredNumberScheduled"].integer();
    let ready = status["numberReady"].integer();
    let symptom = format!("is ready on {ready} of {}", counted(wanted, "node"));
    keeper(examiner, daemon_set, if ready < wanted { symptom } else { "is unwell".into() }, ready >= wanted)
}

fn shortage(ready: i64, wanted: i64) -> String {
    if ready < wanted { format!("has {ready} of {} ready", counted(wanted, "replica")) } else { "is unwell".into() }
}

/// A workload that keeps pods running. While it `has_enough`, a pod that merely comes or goes is no trouble.
fn keeper(examiner: &Examiner, workload: &Arc<Object>, symptom: String, has_enough: bool) -> Option<Trouble> {
    let counts = |it: &Trouble| it.severity != Severity::Ended && (!has_enough || it.is_unwell(examiner.now));
    refusal(examiner, workload).or_else(|| {
        let below = examiner.worst(examiner.cluster.dependents(&workload.meta.uid), counts)?;
        Some(examiner.blame(workload, symptom, below))
    })
}

fn refusal(examiner: &Examiner, workload: &Arc<Object>) -> Option<Trouble> {
    let status = workload.field(&["status"]);
    let failure = Some(condition::find(&status, "ReplicaFailure")).filter(|it| it["status"] == "True")?;
    let namespace = workload.key.namespace.as_str();
    let quotas = examiner.cluster.all::<ResourceQuota>(Some(namespace));
    let limits = quotas.chain(examiner.cluster.all::<LimitRange>(Some(namespace))).map(|it| it.key.clone());
    let account = workload.field(&["spec", "template", "spec", "serviceAccountName"]);
    let account = account.as_str().map(|name| Key::of::<ServiceAccount>(namespace, name));
    let trouble = reported(workload, "has its pods refused", failure)
        .advising("Change the pod template or the rule that refuses it. The controller keeps trying.");
    Some(trouble.suspecting(limits.chain(account).chain([Key::of::<Namespace>("", namespace)])))
}

pub fn job(examiner: &Examiner, job: &Arc<Object>) -> Option<Trouble> {
    let status = job.field(&["status"]);
    let pods = || examiner.cluster.dependents(&job.meta.uid);
    let failed = condition::find(&status, "Failed");
    if condition::holds(&status, "Complete") {
        return None;
    } else if failed["status"] == "True" {
        let symptom = format!("has failed ({})", failed["reason"].text());
        let trouble = match examiner.worst(pods(), |it| it.severity == Severity::Ended) {
            Some(below) => examiner.blame(job, symptom, below),
            None => reported(job, symptom, failed),
        };
        return Some(trouble.rated(Severity::Ended));
    } else if job.field(&["spec", "suspend"]).flag() {
        return Some(Trouble::new(job, "Suspended", "is suspended").rated(Severity::Intended));
    }
    // While a pod runs, those that failed before it are past.
    let is_working = status["ready"].integer() > 0;
    refusal(examiner, job).or_else(|| {
        let below = examiner.worst(pods(), |it| it.severity != Severity::Ended || !is_working)?;
        Some(examiner.blame(job, "is not getting on", below))
    })
}

pub fn cron_job(examiner: &Examiner, cron_job: &Arc<Object>) -> Option<Trouble> {
    if cron_job.field(&["spec", "suspend"]).flag() {
        return Some(Trouble::new(cron_job, "Suspended", "is suspended").rated(Severity::Intended));
    }
    let latest = examiner.cluster.dependents(&cron_job.meta.uid).max_by_key(|job| job.meta.created)?;
    Some(examiner.blame(cron_job, "has trouble with its latest run", examiner.examine(latest)?))
}

/// A kind that has no rule of its own. A dependent that has failed for good counts only if its owner complains too.
pub fn any(examiner: &Examiner, object: &Arc<Object>) -> Option<Trouble> {
    let own = complaint(object, &object.field(&["status"]));
    let counts = |it: &Trouble| it.is_unwell(examiner.now) && (own.is_some() || it.severity != Severity::Ended);
    let Some(below) = examiner.worst(examiner.cluster.dependents(&object.meta.uid), counts) else { return own };
    Some(examiner.blame(object, own.map_or("is unwell".into(), |own| own.cause), below))
}

fn complaint(object: &Arc<Object>, status: &Value) -> Option<Trouble> {
    let is_bad = |condition: &&Value| match (condition["type"].text(), condition["status"].text()) {
        (name, "False") => GOOD_CONDITIONS.contains(&name),
        (name, "True") => BAD_ENDINGS.iter().any(|ending| name.ends_with(ending)),
        _ => false,
    };
    let Some(condition) = status["conditions"].items().iter().find(is_bad) else {
        let phase = status["phase"].as_str().filter(|phase| BAD_ENDINGS.contains(phase))?;
        return Some(Trouble::new(object, phase, format!("is in the phase {phase}")).quoting(status["message"].text()));
    };
    Some(reported(object, format!("reports {}={}", condition["type"].text(), condition["status"].text()), condition))
}
