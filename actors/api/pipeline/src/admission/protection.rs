//! Keeps PVCs and volumes from going while they are in use, PVCs from growing where they cannot, and the
//! cluster's public keys from being forged.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{StorageClass, VolumeAttributesClass};
use serde_json::Value;
use troupe_model::pki::{MASTERS, PublicKeys};
use troupe_model::{Json, Quantity, Status};

use super::Attributes;
use crate::attempt::Attempt;

pub fn add_finalizer(_: &mut Attempt, change: &Attributes, object: &mut Value) -> Result<(), Status> {
    let finalizer = match () {
        () if change.creates::<PersistentVolumeClaim>() => "kubernetes.io/pvc-protection",
        () if change.creates::<PersistentVolume>() => "kubernetes.io/pv-protection",
        () if change.creates::<VolumeAttributesClass>() => "kubernetes.io/vac-protection",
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

/// Every pod would trust a CA that was written there, for as long as it took an api actor to put it right.
pub fn keep_public_keys(attempt: &mut Attempt, _: &Attributes, _: &Value) -> Result<(), Status> {
    match PublicKeys::is_at(&attempt.key) && !attempt.request.user.is_in(MASTERS) {
        true => Err(attempt.forbid("it is kept by the API server: use `troupe rotate`")),
        false => Ok(()),
    }
}
