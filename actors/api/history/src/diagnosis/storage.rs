//! PersistentVolumeClaims that have no volume.

use std::sync::Arc;

use k8s_openapi::api::storage::v1::StorageClass;
use troupe_model::storage::SELECTED_NODE;
use troupe_model::{Json, Key, Object};

use super::{Examiner, Severity, Trouble, reported};

pub fn claim(examiner: &Examiner, claim: &Arc<Object>) -> Option<Trouble> {
    let spec = claim.field(&["spec"]);
    match claim.field(&["status", "phase"]).text() {
        "Bound" => return None,
        "Lost" => {
            return Some(Trouble::new(
                claim,
                "VolumeLost",
                format!("has lost its volume {}", spec["volumeName"].text()),
            ));
        }
        _ => {}
    }
    let key = Key::of::<StorageClass>("", spec["storageClassName"].text());
    let class = examiner.cluster.get(&key);
    let waits_for_pod = class.is_some_and(|class| class.field(&["volumeBindingMode"]) == "WaitForFirstConsumer")
        && claim.field(&["metadata", "annotations", SELECTED_NODE]).is_null()
        && spec["volumeName"].is_null();
    Some(if !key.name.is_empty() && examiner.is_missing(&key) {
        Trouble::new(claim, "ClassMissing", format!("asks for the StorageClass {}, which does not exist", key.name))
            .advising("Create that class, or make the claim again with one from `kubectl get storageclasses`.")
            .suspecting([key])
    } else if waits_for_pod {
        Trouble::new(claim, "WaitForFirstConsumer", "gets its volume when a pod that uses it gets a node")
            .rated(Severity::Intended)
    } else if let Some(event) = examiner.warnings(claim).first() {
        reported(claim, "gets no volume", event)
    } else if let Some(class) = class.filter(|class| (examiner.may_get)(&class.key)) {
        let cause = format!("waits for the provisioner {}", class.field(&["provisioner"]).text());
        Trouble::new(claim, "Provisioning", cause).advising("Check that it runs.").rated(Severity::Transient)
    } else {
        Trouble::new(claim, "NoVolume", "matches no PersistentVolume")
            .advising("Create a volume of its class, size and access modes.")
            .rated(Severity::Transient)
    })
}
