//! Jobs.

mod policies;
mod status;
mod validation;

use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};
use troupe_model::command::Propagation;
use troupe_model::kinds::Subresource;
use troupe_model::{Json, Timestamp};

use super::workload::{CONTAINERS, IMAGES, SELECTOR, WORKLOAD};
use crate::check::metadata::warn_of_pod_names;
use crate::declaration::selectable;
use crate::edit::{each, fill_entries, fill_zero, get};
use crate::table::{AGE, Column, NAME, age, holds, is_deleting, moment};
use crate::{Declaration, Deletion, Names, WriteContext};

pub use validation::validate_spec;

const TEMPLATE_LABELS: &str = "spec.template.metadata.labels";
const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// The labels that tie a pod to its Job, each with the field of the Job's metadata that it holds.
const POD_LABELS: [(&str, &str); 4] =
    [("controller-uid", "uid"), ("job-name", "name"), (UID_LABEL, "uid"), ("batch.kubernetes.io/job-name", "name")];

const ORPHANS_PODS: &str = "child pods are preserved by default when jobs are deleted; set \
    propagationPolicy=Background to remove them or set propagationPolicy=Orphan to suppress this warning";

pub static JOB: Declaration = Declaration {
    names: Names::of::<Job>().category("all").with(&[Subresource::Status]),
    defaults,
    initial_status: Some(|| json!({})),
    prepare,
    validate: validation::validate,
    validate_status: status::validate,
    warn: |_, job| warn_of_pod_names(job, "Pod names and hostnames"),
    deletion: Deletion { propagation: Propagation::Orphan, warning: Some(ORPHANS_PODS), ..Deletion::PLAIN },
    columns: &[
        NAME,
        Column::new("Status", "Where it is in its life.", state),
        Column::new("Completions", "Pods that succeeded, of those needed.", completions),
        Column::timed("Duration", "How long it ran, or has run.", duration),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    selectable: &[selectable("status.successful", &["status", "succeeded"], "0")],
    ..WORKLOAD
};

fn defaults(job: &mut Value) {
    each(job, "spec", |spec| {
        if spec["parallelism"].is_null() {
            spec.set("parallelism", 1);
            spec.set_default("completions", 1);
        }
        spec.set_default("backoffLimit", if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX });
        spec.set_default("completionMode", "NonIndexed");
        spec.set_default("suspend", false);
        spec.set_default("manualSelector", false);
        let replace_when = if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
        spec.set_default("podReplacementPolicy", replace_when);
        default_failure_policy(spec);
    });
    let labels = get(job, TEMPLATE_LABELS).clone();
    job.slot("metadata").set_default("labels", labels);
}

/// The one default of a Job's spec that a CronJob's template gets too.
pub fn default_failure_policy(spec: &mut Value) {
    fill_zero(spec, "podFailurePolicy.rules.onPodConditions.status", "True");
}

fn prepare(write: &WriteContext, job: &mut Value) {
    if write.old.is_none() && !job["spec"]["manualSelector"].flag() {
        for (label, field) in POD_LABELS {
            let value = job["metadata"][field].clone();
            job.slot("spec").slot("template").slot("metadata").slot("labels").set_default(label, value);
        }
        let uid = job["metadata"]["uid"].clone();
        job.slot("spec").slot("selector").slot("matchLabels").set_default(UID_LABEL, uid);
        // A Job that has taken its template's labels takes these with them.
        if get(write.sent, "metadata.labels").entries().next().is_none() {
            let labels = get(job, TEMPLATE_LABELS).clone();
            fill_entries(job.slot("metadata"), "labels", &labels);
        }
    }
}

fn state(job: &Value) -> Value {
    let first_of = |names: &[&'static str]| names.iter().copied().find(|name| holds(job, name));
    let deleting = is_deleting(job).then_some("Terminating");
    let unfinished = || first_of(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]);
    first_of(&["Complete", "Failed"]).or(deleting).or_else(unfinished).unwrap_or("Running").into()
}

fn completions(job: &Value) -> Value {
    let done = job["status"]["succeeded"].integer();
    let parallelism = job["spec"]["parallelism"].integer();
    match job["spec"]["completions"].as_i64() {
        None if parallelism > 1 => format!("{done}/1 of {parallelism}"),
        wanted => format!("{done}/{}", wanted.unwrap_or(1)),
    }
    .into()
}

fn duration(job: &Value, now: Timestamp) -> String {
    let end = moment(&job["status"]["completionTime"]).unwrap_or(now);
    moment(&job["status"]["startTime"]).map(|start| age(start, end)).unwrap_or_default()
}
