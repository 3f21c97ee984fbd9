//! PersistentVolumeClaims. Their spec is also found in StatefulSets and in ephemeral volumes.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::names::{dns_subdomain, qualified_name};
use troupe_model::{Json, Key, Object};

use crate::check::{Field, labels, resources};
use crate::edit::{copy, each, fill, quantity, round_resources};
use crate::nodes::{Edge, Grant, NodeAccess, Scope, Vertex};
use crate::table::{AGE, Column, NAME, UNSET, is_deleting, join};
use crate::{Declaration, Deletion, Names, WriteContext};

/// The older way to name a storage class.
pub const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
/// Each access mode and its short name.
const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
const RESIZE_STATES: &[&str] = &[
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
    "NodeResizePending",
];

pub const STATUS: Column = Column::new("Status", "Where it is in its life.", |object| {
    if is_deleting(object) { "Terminating" } else { object["status"]["phase"].text() }.into()
});
pub const CLASS: Column = Column::new("StorageClass", "Its storage class.", |object| class(object).into());
pub const ATTRIBUTES: Column =
    Column::text("VolumeAttributesClass", "Its class of attributes.", "spec.volumeAttributesClassName", UNSET);
pub const VOLUME_MODE: Column =
    Column::text("VolumeMode", "A file system or a raw device.", "spec.volumeMode", UNSET).wide();

const ACCESS: NodeAccess = NodeAccess::NEEDED
    .granting(&[Grant::new(&["get", "patch", "update"], Scope::Needed).on(Subresource::Status)])
    .leading_to(named_volume);

pub static PVC: Declaration = Declaration {
    names: Names::of::<PersistentVolumeClaim>().short(&["pvc"]).with(&[Subresource::Status]),
    nodes: ACCESS,
    defaults,
    initial_status: Some(|| json!({"phase": "Pending"})),
    prepare,
    validate,
    validate_status,
    warn,
    deletion: Deletion::RETURNS_OBJECT,
    columns: &[
        NAME,
        STATUS,
        Column::text("Volume", "The volume that it is bound to.", "spec.volumeName", ""),
        Column::new("Capacity", "The size of its volume.", |pvc| once_bound(pvc, capacity(&pvc["status"]))),
        Column::new("Access Modes", "How its volume can be mounted.", |pvc| {
            once_bound(pvc, access_modes(&pvc["status"]))
        }),
        CLASS,
        ATTRIBUTES,
        AGE,
        VOLUME_MODE,
    ],
    ..Declaration::PLAIN
};

pub fn defaults(pvc: &mut Value) {
    each(pvc, "spec", default_spec);
    fill(pvc, "status.phase", "Pending");
    round_resources(pvc, "status.capacity");
    round_resources(pvc, "status.allocatedResources");
}

pub fn default_spec(spec: &mut Value) {
    spec.set_default("volumeMode", "Filesystem");
    round_resources(spec, "resources.limits");
    round_resources(spec, "resources.requests");
}

/// `dataSource` and `dataSourceRef` are the old and the new name of one thing, and are kept equal.
fn prepare(write: &WriteContext, pvc: &mut Value) {
    if write.subresource == Some(Subresource::Status) {
        return;
    }
    let spec = pvc.slot("spec");
    if !spec["dataSourceRef"]["namespace"].is_null() {
        spec.remove("dataSourceRef");
    }
    let source = (spec["dataSource"]["apiGroup"].text(), spec["dataSource"]["kind"].text());
    let is_known = matches!(source, ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot"));
    if !is_known && spec["dataSourceRef"].is_null() && write.old.is_none_or(|old| old["spec"]["dataSource"].is_null()) {
        spec.remove("dataSource");
    }
    spec.set_default("dataSourceRef", spec["dataSource"].clone());
    spec.set_default("dataSource", spec["dataSourceRef"].clone());
}

pub fn validate_spec(spec: Field) {
    validate_access_modes(spec.at("accessModes").or_missing("at least 1 access mode is required"));
    spec.optional("selector").then(labels::selector);
    let resources = spec.at("resources");
    resources.key("storage").holding(&spec["resources.requests.storage"]).or_missing("").then(resources::positive);
    spec.filled("storageClassName").is(dns_subdomain);
    spec.filled("volumeAttributesClassName").is(dns_subdomain);
    spec.optional("volumeMode").one_of(&["Block", "Filesystem"]);
    for name in ["dataSource", "dataSourceRef"] {
        let source = spec.optional(name);
        source.requires(&["name", "kind"]);
        source.filled("apiGroup").when(spec.old.is_none()).is(dns_subdomain);
        let stray = source["apiGroup"].text().is_empty() && source["kind"] != "PersistentVolumeClaim";
        source
            .inline("kind")
            .invalid_if(stray, "must be 'PersistentVolumeClaim' when referencing the default apiGroup");
    }
    let differ = spec.has("dataSourceRef") && spec["dataSource"] != spec["dataSourceRef"];
    spec.holding(&spec["dataSource"]).if_set().invalid_if(differ, "must match dataSourceRef");
}

pub fn validate_access_modes(modes: Field) {
    for mode in modes.value.items() {
        modes.holding(mode).one_of(&["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"]);
    }
    let used = ACCESS_MODES.map(|(mode, _)| modes.value.texts().any(|given| given == mode));
    let [others @ .., single_pod] = used;
    modes.forbidden_if(single_pod && others.contains(&true), "may not use ReadWriteOncePod with other access modes");
}

fn validate(write: &WriteContext, pvc: Field) {
    let spec = pvc.at("spec");
    validate_spec(spec);
    let Some(old) = write.old else { return };
    let bound = pvc["status.phase"] == "Bound";
    let mut rest = spec.value.clone();
    if old["spec"]["volumeName"].is_null() {
        rest.remove("volumeName");
    }
    // A PVC without a class may get one, and one that has it as an annotation may move it to the field.
    let old_annotation = &old["metadata"]["annotations"][CLASS_ANNOTATION];
    let gains_class = old["spec"]["storageClassName"].is_null() && spec.has("storageClassName");
    if gains_class && (old_annotation.is_null() || *old_annotation == spec["storageClassName"]) {
        rest.remove("storageClassName");
    } else {
        let annotation = pvc.at("metadata.annotations");
        annotation
            .at(CLASS_ANNOTATION)
            .holding(&annotation.value[CLASS_ANNOTATION])
            .invalid_if(annotation.key(CLASS_ANNOTATION).changed(), "field is immutable");
    }
    if bound {
        copy(&mut rest, &old["spec"], &["volumeAttributesClassName"]);
        each(&mut rest, "resources.requests", |requests| {
            copy(requests, &old["spec"]["resources"]["requests"], &["storage"])
        });
    }
    let detail =
        "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims";
    spec.forbidden_if(rest != old["spec"], detail);
    let size = spec.at("resources.requests.storage");
    let shrinks = quantity(size.value) < quantity(size.before());
    size.forbidden_if(
        shrinks && quantity(size.value) <= quantity(&old["status"]["capacity"]["storage"]),
        "field can not be less than status.capacity",
    );
    pvc.shown_as("spec.volumeMode", "volumeMode").immutable();
    let attributes = spec
        .at("volumeAttributesClassName")
        .if_changed()
        .when(!old["status"]["currentVolumeAttributesClassName"].is_null());
    let cleared = if attributes.is_set() { "empty string" } else { "nil" };
    attributes.forbidden_if(
        attributes.is_zero(),
        format_args!("update to {cleared} is forbidden when status.currentVolumeAttributesClassName is not nil"),
    );
}

fn validate_status(pvc: Field) {
    let status = pvc.at("status");
    for list in ["capacity", "allocatedResources"] {
        status.at(list).entries().for_each(|(_, amount)| resources::not_negative(amount));
    }
    for list in ["allocatedResources", "allocatedResourceStatuses"].map(|name| status.at(name)) {
        for (name, _) in list.value.entries() {
            list.text_is(name, qualified_name);
            list.holding(&json!(name)).when(!name.contains('/') && qualified_name(name).is_ok()).one_of(&["storage"]);
        }
    }
    let states = status.at("allocatedResourceStatuses");
    states.value.entries().for_each(|(_, state)| _ = states.holding(state).one_of(RESIZE_STATES));
}

fn warn(write: &WriteContext, pvc: Field) {
    if write.subresource.is_none() {
        warn_of_class_annotation(pvc);
        warn_of_spec(pvc.at("spec"));
    }
}

pub fn warn_of_class_annotation(object: Field) {
    let annotations = object.at("metadata.annotations");
    annotations
        .key(CLASS_ANNOTATION)
        .if_set()
        .warn(r#"deprecated since v1.8; use "storageClassName" attribute instead"#);
}

pub fn warn_of_spec(spec: Field) {
    for side in ["resources.requests", "resources.limits"] {
        resources::warn_of_fractional_bytes(spec.at(side).key("storage"));
    }
}

fn class(object: &Value) -> &str {
    object["metadata"]["annotations"].get(CLASS_ANNOTATION).unwrap_or(&object["spec"]["storageClassName"]).text()
}

fn once_bound(pvc: &Value, cell: Value) -> Value {
    if pvc["spec"]["volumeName"].is_null() { "".into() } else { cell }
}

pub fn capacity(holder: &Value) -> Value {
    holder["capacity"]["storage"].as_str().unwrap_or("0").into()
}

pub fn access_modes(holder: &Value) -> Value {
    let given = ACCESS_MODES.iter().filter(|(mode, _)| holder["accessModes"].texts().any(|given| given == *mode));
    join(given.map(|(_, short)| *short), "")
}

fn named_volume(pvc: &Object) -> Vec<Edge> {
    let name = pvc.field(&["spec", "volumeName"]);
    let binding = name.as_str().map(|name| Vertex::link(pvc.key.clone(), Key::of::<PersistentVolume>("", name)));
    binding.map(|binding| Edge::new(pvc.key.clone(), binding)).into_iter().collect()
}
