//! Gives a new PVC or Ingress that names no class the cluster's default one.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::Value;
use troupe_model::{Json, Status, Typed};

use super::Attributes;
use crate::attempt::Attempt;

pub fn assign(attempt: &mut Attempt, change: &Attributes, object: &mut Value) -> Result<(), Status> {
    let (classes, field, older_form, marks): (_, _, _, &[&str]) = if change.creates::<PersistentVolumeClaim>() {
        let marks =
            &["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
        (StorageClass::RESOURCE, "storageClassName", "volume.beta.kubernetes.io/storage-class", marks)
    } else if change.creates::<Ingress>() {
        let marks = &["ingressclass.kubernetes.io/is-default-class"];
        (IngressClass::RESOURCE, "ingressClassName", "kubernetes.io/ingress.class", marks)
    } else {
        return Ok(());
    };
    if object["spec"][field].is_null() && object["metadata"]["annotations"][older_form].is_null() {
        let defaults = (attempt.cluster.list(&classes, None))
            .filter(|class| marks.iter().any(|mark| class.field(&["metadata", "annotations", mark]) == "true"));
        // Of several, the newest wins, so that a user's own default replaces the built-in one.
        let newest = defaults.max_by_key(|class| (class.meta.created, class.revision));
        object.slot("spec").set(field, newest.map(|class| class.key.name.as_str()));
    }
    Ok(())
}
