//! Keeps PVCs and volumes from going while they are in use, and PVCs from growing where they cannot.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::Value;
use troupe_model::{Json, Quantity, Status};

use super::Attributes;
use crate::attempt::Attempt;

pub fn add_finalizer(_: &mut Attempt, change: &Attributes, object: &mut Value) -> Result<(), Status> {
    let finalizer = match () {
        () if change.creates::<PersistentVolumeClaim>() => "kubernetes.io/pvc-protection",
        () if change.creates::<PersistentVolume>() => "kubernetes.io/pv-protection",
        () => return Ok(()),
    };
    if !object["metadata"]["finalizers"].texts().any(|held| held == finalizer) {
        object.slot("metadata").push("finalizers", finalizer);
    }
    Ok(())
}

pub fn check_resize(attempt: &mut Attempt, change: &Attributes, pvc: &Value) -> Result<(), Status> {
    let size =
        |pvc: &Value| pvc["spec"]["resources"]["requests"]["storage"].text().parse::<Quantity>().unwrap_or_default();
    if !change.writes::<PersistentVolumeClaim>() || change.old.is_none_or(|old| size(pvc) <= size(old)) {
        return Ok(());
    }
    match attempt.cluster.find::<StorageClass>("", pvc["spec"]["storageClassName"].text()) {
        Some(class) if class.field(&["allowVolumeExpansion"]).flag() => Ok(()),
        _ => Err(attempt.forbid("only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize")),
    }
}
