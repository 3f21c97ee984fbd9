//! Deployments.

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::kinds::Subresource;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR, WORKLOAD};
use crate::check::Field;
use crate::check::formats::{amount, share};
use crate::check::metadata::warn_of_pod_names;
use crate::declaration::Generation;
use crate::edit::each;
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

pub static DEPLOYMENT: Declaration = Declaration {
    names: Names::of::<Deployment>()
        .short(&["deploy"])
        .category("all")
        .with(&[Subresource::Scale, Subresource::Status]),
    defaults,
    disabled: &["status.terminatingReplicas"],
    initial_status: Some(|| json!({})),
    status_keeps: &["labels"],
    // Annotations are copied to its ReplicaSets, so they are work for the controller too.
    generation: Generation::With(&["spec", "metadata.annotations"]),
    validate,
    validate_status: |object| {
        workload::validate_counts(object.at("status"), &["updatedReplicas", "readyReplicas", "availableReplicas"])
    },
    warn: |_, object| warn_of_pod_names(object, "Pod names and hostnames"),
    columns: &[
        NAME,
        Column::new("Ready", "Pods that are ready, of those wanted.", workload::ready_of_wanted),
        Column::number("Up-to-date", "Pods that have the current template.", "status.updatedReplicas").untyped(),
        Column::number("Available", "Pods that have been ready for long enough.", "status.availableReplicas").untyped(),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..WORKLOAD
};

fn defaults(deployment: &mut Value) {
    each(deployment, "spec", |spec| {
        spec.set_default("replicas", 1);
        spec.set_default("revisionHistoryLimit", 10);
        spec.set_default("progressDeadlineSeconds", 600);
        workload::default_rolling_update(spec.slot("strategy"), "25%", "25%");
    });
}

fn validate(_: &WriteContext, deployment: Field) {
    let spec = deployment.at("spec");
    workload::validate_replicas(spec);
    spec.counts(&["revisionHistoryLimit", "progressDeadlineSeconds"]);
    let least = spec["minReadySeconds"].integer();
    spec.optional("progressDeadlineSeconds").number(|seconds| seconds > least, "must be greater than minReadySeconds");
    let strategy = spec.at("strategy");
    let rolling = strategy.optional("rollingUpdate");
    match strategy["type"].text() {
        "Recreate" => rolling.forbidden("may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            rolling.at("maxSurge").then(amount);
            rolling
                .at("maxUnavailable")
                .then(share)
                .invalid_if(workload::is_stuck(rolling), "may not be 0 when `maxSurge` is 0");
        }
        _ => strategy.report(|path| path.unsupported(strategy.value, &["Recreate", "RollingUpdate"])),
    }
}
