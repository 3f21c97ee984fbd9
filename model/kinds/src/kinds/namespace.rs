//! Namespaces.

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::kinds::Subresource;
use troupe_model::names::{dns_label, qualified_name};

use crate::check::Field;
use crate::check::metadata::owned_finalizer;
use crate::declaration::selectable;
use crate::edit::{copy, fill};
use crate::nodes::{NodeAccess, outline_of};
use crate::table::{AGE, Column, NAME, is_deleting};
use crate::{Declaration, Deletion, Names, WriteContext};

/// Held until everything in the namespace is gone.
const CONTENTS_FINALIZER: &str = "kubernetes";

pub static NAMESPACE: Declaration = Declaration {
    names: Names::of::<Namespace>()
        .only(&["create", "delete", "get", "list", "patch", "update", "watch"])
        .short(&["ns"])
        .with(&[Subresource::Finalize, Subresource::Status]),
    nodes: NodeAccess::NONE.outlined_by(|namespace| Some(outline_of(namespace, "Namespace"))),
    name: Some(dns_label),
    defaults: |namespace| {
        label_with_name(namespace);
        fill(namespace, "status.phase", "Active");
    },
    initial_status: Some(|| json!({"phase": "Active"})),
    prepare,
    validate,
    validate_status,
    deletion: Deletion {
        begin: Some(|namespace, _| namespace.slot("status").set("phase", "Terminating")),
        is_held: |namespace| !namespace["spec"]["finalizers"].items().is_empty(),
        ..Deletion::RETURNS_OBJECT
    },
    columns: &[NAME, Column::text("Status", "Whether it is in use or being emptied.", "status.phase", ""), AGE],
    selectable: &[selectable("status.phase", &["status", "phase"], "")],
    ..Declaration::PLAIN
};

/// Lets a label selector pick a namespace by its name.
fn label_with_name(namespace: &mut Value) {
    if let Some(name) = namespace["metadata"].get("name").cloned() {
        namespace.slot("metadata").slot("labels").set("kubernetes.io/metadata.name", name);
    }
}

fn prepare(write: &WriteContext, namespace: &mut Value) {
    label_with_name(namespace);
    match write.old {
        Some(old) if write.subresource == Some(Subresource::Finalize) => copy(namespace, old, &["status"]),
        Some(old) => copy(namespace, old, &["spec"]),
        None if namespace["spec"]["finalizers"].texts().any(|name| name == CONTENTS_FINALIZER) => {}
        None => namespace.slot("spec").push("finalizers", CONTENTS_FINALIZER),
    }
}

fn validate(write: &WriteContext, namespace: Field) {
    let finalizers = namespace.at("spec.finalizers");
    for finalizer in finalizers.items() {
        let shown = if write.old.is_some() { finalizer } else { finalizers.holding(finalizer.value) };
        shown.is(|name| qualified_name(name).and(owned_finalizer(name)));
    }
}

fn validate_status(namespace: Field) {
    let phase = namespace.shown_as("status.phase", "status.Phase");
    if is_deleting(namespace.value) {
        phase
            .invalid_if(phase.text() != "Terminating", "may only be 'Terminating' if `deletionTimestamp` is not empty");
    } else {
        phase.invalid_if(phase.text() != "Active", "may only be 'Active' if `deletionTimestamp` is empty");
    }
}
