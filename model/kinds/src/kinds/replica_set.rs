//! ReplicaSets, and ReplicationControllers, which are the same with a plainer selector.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::ReplicationController;
use serde_json::{Value, json};
use troupe_model::command::Propagation;
use troupe_model::kinds::Subresource;
use troupe_model::{Json, Selector};

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR, WORKLOAD};
use crate::check::Field;
use crate::check::metadata::warn_of_pod_names;
use crate::declaration::selectable;
use crate::edit::{fill, get};
use crate::pod::validate_template;
use crate::table::{self, AGE, Column, NAME};
use crate::{Declaration, Deletion, Names, WriteContext};

const DESIRED: Column = Column::number("Desired", "Pods wanted.", "spec.replicas");
const CURRENT: Column = Column::number("Current", "Pods that exist.", "status.replicas");
const READY: Column = Column::number("Ready", "Pods that are ready.", "status.readyReplicas");

const REPLICATED: Declaration = Declaration {
    initial_status: Some(|| json!({"replicas": 0})),
    validate_status: |object| {
        workload::validate_counts(object.at("status"), &["fullyLabeledReplicas", "readyReplicas", "availableReplicas"]);
    },
    warn: |_, object| warn_of_pod_names(object, "Pod names and hostnames"),

    ..WORKLOAD
};

pub static REPLICA_SET: Declaration = Declaration {
    names: Names::of::<ReplicaSet>().short(&["rs"]).category("all").with(&[Subresource::Scale, Subresource::Status]),
    defaults: |object| fill(object, "spec.replicas", 1),
    disabled: &["status.terminatingReplicas"],
    validate: |_, object| workload::validate_replicas(object.at("spec")),
    columns: &[NAME, DESIRED, CURRENT, READY, AGE, CONTAINERS, IMAGES, SELECTOR],
    ..REPLICATED
};

pub static REPLICATION_CONTROLLER: Declaration = Declaration {
    names: Names::of::<ReplicationController>()
        .short(&["rc"])
        .category("all")
        .with(&[Subresource::Scale, Subresource::Status]),
    selector: |labels| Selector::from_labels(labels.entries().map(|(name, value)| (name, value.text()))),
    defaults: default_controller,
    validate: validate_controller,
    deletion: Deletion { propagation: Propagation::Orphan, ..Deletion::PLAIN },
    selectable: &[selectable("status.replicas", &["status", "replicas"], "0")],
    columns: &[
        NAME,
        DESIRED,
        CURRENT,
        READY,
        AGE,
        CONTAINERS,
        IMAGES,
        Column::new("Selector", "Which pods are its own.", |object| table::labels(&object["spec"]["selector"])).wide(),
    ],
    ..REPLICATED
};

fn default_controller(controller: &mut Value) {
    let labels = get(controller, "spec.template.metadata.labels").clone();
    fill(controller, "spec.selector", labels.clone());
    fill(controller, "metadata.labels", labels);
    fill(controller, "spec.replicas", 1);
}

fn validate_controller(_: &WriteContext, controller: Field) {
    let spec = controller.at("spec");
    spec.counts(&["replicas", "minReadySeconds"]);
    spec.required("selector");
    spec.required("template").then(|template| {
        let selector = Selector::from_labels(spec["selector"].entries().map(|(name, value)| (name, value.text())));
        let labels = template.at("metadata.labels");
        labels.invalid_if(!selector.matches(labels.value), "`selector` does not match template `labels`");
        validate_template(template);
        workload::validate_lasting_pods(template, "ReplicationController");
    });
}
