//! A pod's volumes, and the sources that only a pod can have.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::{Check, dns_label, dns_subdomain};

use super::environment::{FILE_FIELDS, field_reference, resource_reference};
use super::volume_sources;
use crate::check::formats::{descending_path, driver_name, require};
use crate::check::{Field, labels};
use crate::edit::quantity;
use crate::kinds::pvc;

/// The sources in the order that decides which of two is the one too many.
const SOURCES: &[&str] = &[
    "emptyDir",
    "hostPath",
    "gitRepo",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "secret",
    "nfs",
    "iscsi",
    "glusterfs",
    "flocker",
    "persistentVolumeClaim",
    "rbd",
    "cinder",
    "cephfs",
    "quobyte",
    "downwardAPI",
    "fc",
    "flexVolume",
    "configMap",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "storageos",
    "projected",
    "scaleIO",
    "csi",
    "ephemeral",
];

/// The valid volumes of a pod, by name. A mount of any other is an error too.
pub type ValidVolumes<'a> = BTreeMap<&'a str, &'a Value>;

pub fn validate<'v>(list: Field<'v, '_>) -> ValidVolumes<'v> {
    let mut valid = ValidVolumes::new();
    for volume in list.items() {
        let name = volume.value["name"].text();
        let errors_before = list.error_count();
        let found = volume
            .first_of(SOURCES, "may not specify more than 1 volume type", |kind, field| source(kind, field, volume));
        volume.missing_if(!found, "must specify a volume type");
        volume.required("name").is(dns_label).duplicate_if(valid.contains_key(name));
        if list.error_count() == errors_before {
            valid.insert(name, volume.value);
        }
    }
    valid
}

fn source(kind: &str, source: Field, volume: Field) {
    match kind {
        "emptyDir" => {
            let limit = source.at("sizeLimit");
            limit
                .forbidden_if(quantity(limit.value).is_negative(), "SizeLimit field must be a valid resource quantity");
        }
        "gitRepo" => {
            source.required("repository");
            source.at("directory").is(descending_path);
        }
        "secret" | "configMap" => {
            source.required(if kind == "secret" { "secretName" } else { "name" });
            mode(source.optional("defaultMode"));
            source.at("items").each(key_to_path);
        }
        "persistentVolumeClaim" => source.requires(&["claimName"]),
        "downwardAPI" => {
            mode(source.optional("defaultMode"));
            source["items"].items().iter().for_each(|file| downward_file(source.holding(file)));
        }
        "projected" => projected(source),
        "csi" => {
            driver_name(source.at("driver"));
            let secret = source.optional("nodePublishSecretRef");
            secret.required("name").then(|name| _ = source.at("name").text_is(name.text(), dns_subdomain));
        }
        "ephemeral" => _ = source.required("volumeClaimTemplate").then(pvc_template),
        "gcePersistentDisk" => volume_sources::validate(kind, volume.shown_as(kind, "persistentDisk"), "", false),
        _ => volume_sources::validate(kind, source, volume["name"].text(), false),
    }
}

fn mode(mode: Field) {
    mode.number(|mode| (0..=0o777).contains(&mode), "must be a number between 0 and 0777 (octal), both inclusive");
}

/// Names that start with `..` are the kubelet's own, for swapping a volume's files at once.
fn file_path(path: &str) -> Check {
    descending_path(path)?;
    require(!path.starts_with(".."), "must not start with '..'")
}

fn key_to_path(item: Field) {
    item.required("key");
    item.required("path").is(file_path);
    mode(item.optional("mode"));
}

fn downward_file(file: Field) {
    file.required("path").is(file_path);
    mode(file.optional("mode"));
    if file.has("fieldRef") {
        field_reference(file.at("fieldRef"), FILE_FIELDS);
        let both = file.when(file.has("resourceFieldRef"));
        both.report(|path| {
            path.invalid("resource", "fieldRef and resourceFieldRef can not be specified simultaneously")
        });
    } else if file.has("resourceFieldRef") {
        let reference = file.at("resourceFieldRef");
        reference.required("containerName").then(|_| resource_reference(reference));
    } else {
        file.missing("one of fieldRef and resourceFieldRef is required");
    }
}

fn projected(volume: Field) {
    mode(volume.optional("defaultMode"));
    let mut paths = BTreeSet::new();
    volume.at("sources").each(|source| {
        for kind in ["secret", "configMap", "downwardAPI"] {
            let projection = source.optional(kind);
            projection.when(kind != "downwardAPI").required("name");
            projection.at("items").each(|item| {
                if kind == "downwardAPI" {
                    downward_file(projection.holding(item.value))
                } else {
                    key_to_path(item)
                }
                let path = item.value["path"].text();
                let culprit = if kind == "downwardAPI" { &item["path"] } else { &projection["name"] };
                volume
                    .holding(culprit)
                    .invalid_if(!path.is_empty() && !paths.insert(path), "conflicting duplicate paths");
            });
        }
        source.optional("serviceAccountToken").then(|token| {
            token_lifetime(token.at("expirationSeconds"));
            volume.holding(token.value).required("path").is(file_path);
        });
        let kinds = source.count(&["secret", "configMap", "downwardAPI", "serviceAccountToken"]);
        source.forbidden_if(kinds > 1, "may not specify more than 1 volume type per source");
    });
}

pub fn token_lifetime(seconds: Field) {
    seconds
        .number(|seconds| seconds >= 600, "may not specify a duration less than 10 minutes")
        .number(|seconds| seconds <= 1 << 32, "may not specify a duration larger than 2^32 seconds");
}

fn pvc_template(template: Field) {
    template_metadata(template.at("metadata"));
    pvc::validate_spec(template.at("spec"));
}

/// The metadata of a PVC that is yet to be made, and named.
pub fn template_metadata(metadata: Field) {
    labels::labels_and_annotations(metadata);
    for (name, value) in metadata.value.entries().filter(|(name, _)| !matches!(*name, "labels" | "annotations")) {
        metadata.at(name).forbidden_if(!value.is_null(), "cannot be set");
    }
}
