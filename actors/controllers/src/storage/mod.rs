//! Controllers that give PVCs their volumes, and take them back.

mod attachments;
mod attributes_classes;
mod binding;
mod ephemeral;
mod local_classes;
mod local_directories;
mod pairing;
mod protection;
mod volumes;

use crate::framework::Controller;

pub const CONTROLLERS: &[Controller] = &[
    binding::CONTROLLER,
    volumes::CONTROLLER,
    attachments::CONTROLLER,
    attachments::LIST,
    protection::PVCS,
    protection::VOLUMES,
    attributes_classes::PROTECTION,
    ephemeral::CONTROLLER,
    local_directories::PROVISIONER,
    local_classes::DEFAULT_CLASS,
    local_classes::ALIAS_CLASSES,
];

#[cfg(test)]
mod fixtures {
    use serde_json::{Value, json};

    use crate::framework::check::{Fixture, object};

    /// Asks for 2Gi of the class `disks`.
    pub fn pvc() -> Value {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "disks", "resources": {"requests": {"storage": "2Gi"}}});
        object("PersistentVolumeClaim", "data", json!({"spec": spec, "status": {"phase": "Pending"}}))
    }

    pub fn volume(name: &str, size: &str) -> Value {
        let spec =
            json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "disks", "capacity": {"storage": size}});
        object("PersistentVolume", name, json!({"spec": spec, "status": {"phase": "Available"}}))
    }

    /// The volume `v`, set aside for the PVC `data` that has this UID.
    pub fn reserved(uid: &str) -> Value {
        volume("v", "3Gi").spec(json!({"claimRef": {"namespace": "default", "name": "data", "uid": uid}}))
    }

    pub fn class(provisioner: &str, mode: &str) -> Value {
        object("StorageClass", "disks", json!({"provisioner": provisioner, "volumeBindingMode": mode}))
    }
}
