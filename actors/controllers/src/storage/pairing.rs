//! How a PVC and a volume point at each other, and whether they should.

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};
use troupe_model::pod::amounts;
pub use troupe_model::storage::SELECTED_NODE;
use troupe_model::{Delta, Key, Object, Quantity, Selector, Snapshot};

/// On either side: the controller chose the other, and no user did.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// On a PVC: the provisioner that is to make its volume.
pub const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";

pub fn volume_name(pvc: &PersistentVolumeClaim) -> Option<&str> {
    pvc.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

pub fn class_name(pvc: &PersistentVolumeClaim) -> Option<&str> {
    pvc.spec.as_ref()?.storage_class_name.as_deref()
}

pub fn claim_ref(volume: &PersistentVolume) -> Option<&ObjectReference> {
    volume.spec.as_ref()?.claim_ref.as_ref()
}

pub fn pvc_key(volume: &PersistentVolume) -> Option<Key> {
    let held = claim_ref(volume)?;
    Some(Key::of::<PersistentVolumeClaim>(held.namespace.as_deref()?, held.name.as_deref()?))
}

/// `None` if the volume is free, or a user has set it aside for a PVC by name only.
pub fn pvc_uid(volume: &PersistentVolume) -> Option<&str> {
    claim_ref(volume)?.uid.as_deref().filter(|uid| !uid.is_empty())
}

pub fn reference(pvc: &Object) -> Value {
    let Object { key, meta, .. } = pvc;
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": key.namespace, "name": key.name, "uid": meta.uid})
}

pub fn is_reserved_for(volume: &PersistentVolume, pvc: &Object) -> bool {
    pvc_key(volume).as_ref() == Some(&pvc.key) && pvc_uid(volume).is_none_or(|uid| uid == pvc.meta.uid)
}

pub fn phase(volume: &PersistentVolume) -> &str {
    volume.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

pub fn capacity(volume: &PersistentVolume) -> Option<Quantity> {
    amounts(volume.spec.as_ref()?.capacity.as_ref()).remove("storage")
}

/// Why the volume cannot hold the PVC's data at all.
pub fn unfit(volume: &PersistentVolume, pvc: &PersistentVolumeClaim) -> Option<&'static str> {
    let (Some(offered), Some(wanted)) = (&volume.spec, &pvc.spec) else { return Some("a spec is missing") };
    let size = amounts(wanted.resources.as_ref().and_then(|resources| resources.requests.as_ref())).remove("storage");
    let is_block = |mode: &Option<String>| mode.as_deref() == Some("Block");
    let faults = [
        (volume.metadata.deletion_timestamp.is_some(), "the volume is marked for deletion"),
        (capacity(volume) < size, "requested PV is too small"),
        (is_block(&offered.volume_mode) != is_block(&wanted.volume_mode), "incompatible volumeMode"),
        (
            !wanted
                .access_modes
                .iter()
                .flatten()
                .all(|mode| offered.access_modes.iter().flatten().any(|it| it == mode)),
            "incompatible accessMode",
        ),
    ];
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}

/// Why a free volume is not what the PVC asks for.
pub fn mismatch(volume: &PersistentVolume, pvc: &PersistentVolumeClaim) -> Option<&'static str> {
    let same = |offered: &Option<String>, wanted: &Option<String>| {
        offered.as_deref().unwrap_or_default() == wanted.as_deref().unwrap_or_default()
    };
    match volume.spec.as_ref().zip(pvc.spec.as_ref()) {
        Some((offered, wanted)) if !same(&offered.storage_class_name, &wanted.storage_class_name) => {
            Some("storageClassName does not match")
        }
        Some((offered, wanted))
            if !same(&offered.volume_attributes_class_name, &wanted.volume_attributes_class_name) =>
        {
            Some("volumeAttributesClassName does not match")
        }
        _ => unfit(volume, pvc),
    }
}

pub fn is_selected(volume: &Object, pvc: &PersistentVolumeClaim) -> bool {
    let selector = pvc.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    selector.is_none_or(|selector| Selector::from(selector).matches(&volume.meta.labels))
}

/// The PVC that a volume is, or was, set aside for.
pub fn pvc_of(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    delta.sides().filter_map(|volume| pvc_key(volume.decoded().ok()?)).collect()
}

/// The PVCs that are not bound.
pub fn waiting_pvcs(_: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let is_bound =
        |pvc: &PersistentVolumeClaim| pvc.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Bound"));
    let waiting = cluster.all::<PersistentVolumeClaim>(None).filter(|pvc| !pvc.decoded().is_ok_and(is_bound));
    waiting.map(|pvc| pvc.key.clone()).collect()
}
