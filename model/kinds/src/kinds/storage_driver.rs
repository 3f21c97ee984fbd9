//! What CSI drivers publish: CSIDrivers, CSINodes, CSIStorageCapacities and VolumeAttachments.

use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, VolumeAttachment};
use std::collections::BTreeSet;
use troupe_model::Object;
use troupe_model::kinds::ALL_VERBS;
use troupe_model::kinds::Subresource;

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::names::{dns_subdomain, qualified_name};

use super::persistent_volume::validate_source;
use crate::check::formats::driver_name;
use crate::check::{Field, labels, resources};
use crate::declaration::{Generation, USER_METADATA};
use crate::edit::each;
use crate::nodes::{Edge, Grant, NodeAccess, Scope, Vertex};
use crate::table::{AGE, Column, NAME, NONE, UNSET, join, join_field};
use crate::{Declaration, Deletion, Ignored, Names, WriteContext};

const PUBLISHED: Declaration =
    Declaration { needs_version_to_update: true, deletion: Deletion::RETURNS_OBJECT, ..Declaration::PLAIN };

pub static CSI_DRIVER: Declaration = Declaration {
    names: Names::of::<CSIDriver>(),
    nodes: NodeAccess::ALL,
    ignored: Ignored::Fields(&["spec.seLinuxMount=true"]),
    defaults: default_driver,
    disabled: &["spec.nodeAllocatableUpdatePeriodSeconds"],
    generation: Generation::FromZeroWithSpec,
    validate: validate_driver,
    columns: &[
        NAME,
        Column::flag(
            "AttachRequired",
            "Whether its volumes are attached before they are mounted.",
            "spec.attachRequired",
        ),
        Column::flag("PodInfoOnMount", "Whether it is told which pod mounts.", "spec.podInfoOnMount"),
        Column::flag("StorageCapacity", "Whether it publishes its free space.", "spec.storageCapacity"),
        Column::new("TokenRequests", "The audiences of the tokens that it gets.", |driver| {
            driver["spec"].get("tokenRequests").map_or(UNSET.into(), |requests| join_field(requests, "audience"))
        }),
        Column::flag("RequiresRepublish", "Whether it is asked to mount again and again.", "spec.requiresRepublish"),
        Column::new("Modes", "The sorts of volume that it has.", |driver| {
            join(driver["spec"]["volumeLifecycleModes"].texts(), NONE)
        }),
        AGE,
    ],
    ..PUBLISHED
};

pub static CSI_NODE: Declaration = Declaration {
    names: Names::of::<CSINode>(),
    nodes: NodeAccess::NEEDED.granting(&[Grant::new(ALL_VERBS, Scope::Own)]).leading_to(Edge::from_namesake),
    validate: validate_node,
    columns: &[NAME, Column::size("Drivers", "How many drivers the node has.", "spec.drivers"), AGE],
    ..PUBLISHED
};

pub static CSI_STORAGE_CAPACITY: Declaration = Declaration {
    names: Names::of::<CSIStorageCapacity>(),
    validate: |_, capacity| {
        capacity.optional("nodeTopology").then(labels::selector);
        capacity.at("storageClassName").is(dns_subdomain);
        capacity.optional("capacity").then(resources::not_negative);
        capacity.fixed(&["nodeTopology", "storageClassName"]);
    },
    deletion: Deletion::PLAIN,
    ..PUBLISHED
};

pub static VOLUME_ATTACHMENT: Declaration = Declaration {
    names: Names::of::<VolumeAttachment>().with(&[Subresource::Status]),
    nodes: NodeAccess::NEEDED.leading_to(attached_node),
    defaults: |attachment| each(attachment, "spec.source.inlineVolumeSpec", super::persistent_volume::default_spec),
    disabled: &["status.attachError.errorCode", "status.detachError.errorCode"],
    initial_status: Some(|| json!({"attached": false})),
    status_keeps: USER_METADATA,
    validate: validate_attachment,
    validate_status: |attachment| {
        for name in ["status.attachError.message", "status.detachError.message"] {
            attachment.at(name).most_bytes(1024);
        }
    },
    columns: &[
        NAME,
        Column::text("Attacher", "The driver that attaches it.", "spec.attacher", "").format("name"),
        Column::text("PV", "The volume.", "spec.source.persistentVolumeName", ""),
        Column::text("Node", "The node.", "spec.nodeName", ""),
        Column::flag("Attached", "Whether it is done.", "status.attached"),
        AGE,
    ],
    ..PUBLISHED
};

fn default_driver(driver: &mut Value) {
    let spec = driver.slot("spec");
    spec.set_default("attachRequired", true);
    for name in ["podInfoOnMount", "storageCapacity", "requiresRepublish", "seLinuxMount"] {
        spec.set_default(name, false);
    }
    spec.set_default("fsGroupPolicy", "ReadWriteOnceWithFSType");
    spec.set_default("volumeLifecycleModes", json!(["Persistent"]));
}

fn validate_driver(_: &WriteContext, driver: Field) {
    let spec = driver.at("spec");
    spec.optional("fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);
    let modes = spec.at("volumeLifecycleModes").immutable();
    modes.value.items().iter().for_each(|mode| _ = modes.holding(mode).one_of(&["Persistent", "Ephemeral"]));
    spec.shown_as("attachRequired", "attachedRequired").immutable();
    let mut audiences = BTreeSet::new();
    spec.at("tokenRequests").each(|request| {
        request
            .at("audience")
            .unique(&mut audiences)
            .then(|_| crate::pod::token_lifetime(request.optional("expirationSeconds")));
    });
}

fn validate_node(_: &WriteContext, node: Field) {
    let drivers = node.at("spec.drivers");
    drivers.distinct_by("name").each(|driver| {
        driver_name(driver.at("name"));
        let id = driver.required("nodeID");
        id.invalid_if(id.size() > 256, "must be 256 characters or less");
        driver.counts(&["allocatable.count"]);
        let mut keys = BTreeSet::new();
        for key in driver.value["topologyKeys"].items() {
            let key = driver.holding(key);
            key.or_missing("");
            key.unique(&mut keys);
            key.is(qualified_name);
        }
        let before = drivers.before().items().iter().find(|before| before["name"] == driver["name"]);
        drivers
            .holding(driver.value)
            .invalid_if(before.is_some_and(|before| before != driver.value), "field is immutable");
    });
}

fn validate_attachment(write: &WriteContext, attachment: Field) {
    let spec = attachment.at("spec").immutable();
    spec.at("attacher").when(write.old.is_some()).or_missing("");
    spec.at("nodeName").is(dns_subdomain);
    let source = spec.at("source");
    // An update cannot change these, so it is not told of their shape as well.
    if write.old.is_none() {
        driver_name(spec.at("attacher"));
        source.optional("persistentVolumeName").is(dns_subdomain);
    }
    let given = source.count(&["persistentVolumeName", "inlineVolumeSpec"]);
    let detail = "must specify exactly one of inlineVolumeSpec and persistentVolumeName";
    let source = source.missing_if(given == 0, detail).forbidden_if(given == 2, detail);
    source.optional("persistentVolumeName").or_missing("must specify non empty persistentVolumeName");
    source.optional("inlineVolumeSpec").then(|volume| {
        validate_source(volume, "");
        volume.at("csi").or_missing("has to be specified in the context of inline volumes");
        for name in ["claimRef", "capacity", "nodeAffinity", "storageClassName"] {
            volume.optional(name).forbidden("may not be specified in the context of inline volumes");
        }
        for (name, only) in [("persistentVolumeReclaimPolicy", "Retain"), ("volumeMode", "Filesystem")] {
            volume.optional(name).forbidden_if(
                volume[name] != only,
                format_args!("may only be {only} in the context of inline volumes"),
            );
        }
    });
}

fn attached_node(attachment: &Object) -> Vec<Edge> {
    vec![Edge::new(Vertex::node(attachment.field(&["spec", "nodeName"]).text()), attachment.key.clone())]
}
