//! PersistentVolumes.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Secret};
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::names::{dns_label, dns_subdomain};
use troupe_model::storage::{DIRECTORY_NODE, is_directory_on};
use troupe_model::{Json, time};
use troupe_model::{Key, Object};

use super::pvc::{self, ATTRIBUTES, CLASS, STATUS, VOLUME_MODE};
use crate::check::formats::driver_name;
use crate::check::{Field, labels, resources};
use crate::edit::{discard, each, fill, round_resources};
use crate::nodes::{Edge, Grant, NodeAccess, Scope, Vertex};
use crate::pod::{default_volume_source, volume_sources, warn_of_dead_source};
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Deletion, Ignored, Names, WriteContext};

/// The sources in the order that decides which of two is the one too many.
const SOURCES: &[&str] = &[
    "hostPath",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "glusterfs",
    "flocker",
    "nfs",
    "rbd",
    "quobyte",
    "cephfs",
    "iscsi",
    "cinder",
    "fc",
    "flexVolume",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "scaleIO",
    "local",
    "storageos",
    "csi",
];
const CSI_SECRETS: [&str; 4] =
    ["controllerPublishSecretRef", "controllerExpandSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"];

const ACCESS: NodeAccess =
    NodeAccess::NEEDED.granting(&[Grant::new(&["patch", "delete"], Scope::Where(is_directory_on))]).leading_to(needs);

pub static PERSISTENT_VOLUME: Declaration = Declaration {
    names: Names::of::<PersistentVolume>().short(&["pv"]).with(&[Subresource::Status]),
    nodes: ACCESS,
    ignored: Ignored::Fields(&["spec.persistentVolumeReclaimPolicy=Recycle"]),
    defaults: |volume| {
        each(volume, "spec", default_spec);
        fill(volume, "status.phase", "Pending");
    },
    prepare,
    validate,
    warn,
    deletion: Deletion::RETURNS_OBJECT,
    columns: &[
        NAME,
        Column::new("Capacity", "Its size.", |volume| pvc::capacity(&volume["spec"])),
        Column::new("Access Modes", "How it can be mounted.", |volume| pvc::access_modes(&volume["spec"])),
        Column::text("Reclaim Policy", "What becomes of it after its claim.", "spec.persistentVolumeReclaimPolicy", ""),
        STATUS,
        Column::new("Claim", "The claim that it is bound to.", bound_pvc),
        CLASS,
        ATTRIBUTES,
        Column::text("Reason", "Why it failed.", "status.reason", ""),
        AGE,
        VOLUME_MODE,
    ],
    ..Declaration::PLAIN
};

pub fn default_spec(spec: &mut Value) {
    spec.set_default("persistentVolumeReclaimPolicy", "Retain");
    spec.set_default("volumeMode", "Filesystem");
    round_resources(spec, "capacity");
    default_volume_source(spec);
}

/// Notes when the phase changed, unless the writer has.
fn prepare(write: &WriteContext, volume: &mut Value) {
    const CHANGED_AT: &str = "lastPhaseTransitionTime";
    let now = time::seconds(write.now);
    let Some(old) = write.old.map(|old| &old["status"]) else {
        return volume.set("status", json!({"phase": "Pending", CHANGED_AT: now}));
    };
    let status = volume.slot("status");
    status.set_default(CHANGED_AT, old[CHANGED_AT].clone());
    if status["phase"] != old["phase"] && status[CHANGED_AT] == old[CHANGED_AT] {
        status.set(CHANGED_AT, now);
    }
}

fn validate(write: &WriteContext, volume: Field) {
    let spec = volume.at("spec");
    validate_source(spec, volume["metadata.name"].text());
    let capacity = spec.at("capacity");
    capacity.or_missing("");
    capacity
        .when(capacity.size() != 1 || !capacity.has("storage"))
        .report(|path| path.unsupported(capacity.value, &["storage"]));
    capacity.entries().for_each(|(_, amount)| resources::positive(amount));
    let policy = spec.optional("persistentVolumeReclaimPolicy").one_of(&["Delete", "Recycle", "Retain"]);
    let is_root = spec.has("hostPath") && spec["hostPath.path"].text().split('/').all(|part| matches!(part, "" | "."));
    policy.forbidden_if(is_root && policy.text() == "Recycle", "may not be 'recycle' for a hostPath mount of '/'");
    let affinity = spec.at("nodeAffinity");
    affinity.missing_if(spec.has("local") && !affinity.is_set(), "Local volume requires node affinity");
    affinity.if_set().at("required").or_missing("must specify required node constraints").then(labels::node_selector);
    spec.filled("storageClassName").is(dns_subdomain);
    spec.optional("volumeMode").one_of(&["Block", "Filesystem"]);
    let attributes = spec.optional("volumeAttributesClassName");
    attributes.or_missing("an empty string is disallowed").is(dns_subdomain);
    spec.at("csi").when(attributes.is_set()).or_missing("has to be specified when using volumeAttributesClassName");
    if let Some(old) = write.old {
        let moved = source_of(spec.value, &old["spec"]) != source_of(&old["spec"], &old["spec"]);
        spec.at("persistentvolumesource")
            .forbidden_if(moved, "spec.persistentvolumesource is immutable after creation");
        volume.shown_as("spec.volumeMode", "volumeMode").immutable();
        volume.shown_as("spec.nodeAffinity", "nodeAffinity").when(!affinity.before().is_null()).immutable();
        let attributes = spec.at("volumeAttributesClassName").if_changed();
        attributes.forbidden_if(!attributes.is_set(), "update from non-nil value to nil is forbidden");
    }
}

/// The part of a spec that cannot change. A secret for expansion may be added later.
fn source_of(spec: &Value, old: &Value) -> Value {
    let mut source: Value = SOURCES.iter().map(|name| (*name, spec[name].clone())).collect();
    if old["csi"]["controllerExpandSecretRef"].is_null() {
        discard(&mut source, "csi.controllerExpandSecretRef");
    }
    source
}

/// The access modes and the source, which a VolumeAttachment can hold too.
pub fn validate_source(spec: Field, name: &str) {
    pvc::validate_access_modes(spec.required("accessModes"));
    let found = spec.first_of(SOURCES, "may not specify more than 1 volume type", |kind, source| {
        if kind == "gcePersistentDisk" {
            return volume_sources::validate(kind, spec.shown_as(kind, "persistentDisk"), name, true);
        } else if kind != "csi" {
            return volume_sources::validate(kind, source, name, true);
        }
        driver_name(source.at("driver"));
        source.required("volumeHandle");
        for secret in CSI_SECRETS.map(|name| source.optional(name)) {
            secret.required("name").is(dns_subdomain);
            secret.required("namespace").is(dns_label);
        }
    });
    spec.missing_if(!found, "must specify a volume type");
}

fn warn(write: &WriteContext, volume: Field) {
    let spec = volume.at("spec").when(write.subresource != Some(Subresource::Status));
    spec.then(|_| pvc::warn_of_class_annotation(volume));
    let policy = spec.at("persistentVolumeReclaimPolicy");
    policy.when(policy.text() == "Recycle").warn(
        "The Recycle reclaim policy is deprecated. Instead, the recommended approach is to use dynamic provisioning.",
    );

    spec.at("nodeAffinity.required.nodeSelectorTerms").each(labels::warn_of_node_term);
    warn_of_dead_source(spec);
}

fn bound_pvc(volume: &Value) -> Value {
    let pvc = volume["spec"].get("claimRef");
    pvc.map(|pvc| format!("{}/{}", pvc["namespace"].text(), pvc["name"].text())).unwrap_or_default().into()
}

/// It is needed through the PVC that it is bound to, or by the node that has its directory, and needs its Secrets.
fn needs(volume: &Object) -> Vec<Edge> {
    let spec = volume.field(&["spec"]);
    let mut edges = Vec::new();
    if let Some(name) = spec["claimRef"]["name"].as_str() {
        let pvc = Key::of::<PersistentVolumeClaim>(spec["claimRef"]["namespace"].text(), name);
        edges.push(Edge::new(Vertex::link(pvc, volume.key.clone()), volume.key.clone()));
    }
    if let Some(node) = volume.field(&["metadata", "annotations", DIRECTORY_NODE]).as_str() {
        edges.push(Edge::new(Vertex::node(node), volume.key.clone()));
    }
    for field in ["nodeStageSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"] {
        let secret = &spec["csi"][field];
        if let Some(name) = secret["name"].as_str() {
            edges.push(Edge::new(volume.key.clone(), Key::of::<Secret>(secret["namespace"].text(), name)));
        }
    }
    edges
}
