//! What holds up a deletion.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod};
use troupe_model::meta::{CRD_FINALIZER, FOREGROUND_FINALIZER};
use troupe_model::{Json, Key, Object, Resource};

use super::{Examiner, Severity, Trouble, namespace_flag, pod, reported};

const SYMPTOM: &str = "is still being deleted";

pub fn examine(examiner: &Examiner, object: &Arc<Object>) -> Option<Trouble> {
    let since = object.meta.deleted?;
    let transient = |trouble: Trouble| Trouble { since, ..trouble.rated(Severity::Transient) };
    let awaited = awaited(examiner, object);
    let going = awaited.iter().copied().filter(|other| other.meta.is_deleting());
    // What a finalizer of a third party holds is nearer the root than what merely waits its turn.
    let troubles = going.filter_map(|other| examiner.examine(other));
    if let Some(below) = troubles.min_by_key(|it| (it.severity, it.reason != "Finalizer", it.since)) {
        return Some(examiner.blame(object, SYMPTOM, below));
    } else if let Some(user) = awaited.first() {
        let below = Trouble::new(user, "InUse", "is still there").advising("Delete that first.");
        return Some(examiner.blame(object, SYMPTOM, transient(below)));
    } else if !object.meta.finalizers.is_empty() {
        return Some(transient(finalizers(object)));
    } else if !object.key.is::<Pod>() {
        return Some(transient(Trouble::new(object, "Deleting", SYMPTOM)));
    }
    pod::of_node(examiner, object, SYMPTOM).or_else(|| {
        let warnings = examiner.warnings(object);
        let is_about_stopping = |reason| ["FailedKillPod", "FailedPreStopHook", "FailedUnmount"].contains(&reason);
        Some(transient(match warnings.iter().find(|event| is_about_stopping(event["reason"].text())) {
            Some(event) => reported(object, "cannot be stopped", event),
            None => Trouble::new(object, "Terminating", "is being stopped by its node"),
        }))
    })
}

fn finalizers(object: &Arc<Object>) -> Trouble {
    let Key { resource, name, .. } = &object.key;
    let cause = format!("{SYMPTOM}: it waits for its finalizer {}", object.meta.finalizers.join(", "));
    let advice = format!(
        "Check the controller that added it. If that is gone for good, take the finalizer out: kubectl edit {resource}/{name}{}",
        namespace_flag(&object.key)
    );
    Trouble::new(object, "Finalizer", cause).advising(advice)
}

/// The objects that the cluster's own controllers wait for before they let this one go.
fn awaited<'a>(examiner: &Examiner<'a>, object: &Object) -> Vec<&'a Arc<Object>> {
    let cluster = examiner.cluster;
    let Object { key, meta, .. } = object;
    if key.is::<Namespace>() {
        cluster.resources().flat_map(|resource| cluster.list(resource, Some(&key.name))).collect()
    } else if meta.has_finalizer(FOREGROUND_FINALIZER) {
        let blocks = |it: &&Arc<Object>| {
            it.meta.owners.iter().any(|by| by.uid == meta.uid && by.block_owner_deletion == Some(true))
        };
        cluster.dependents(&meta.uid).filter(blocks).collect()
    } else if meta.has_finalizer(CRD_FINALIZER) {
        let (plural, group) = key.name.split_once('.').unwrap_or_default();
        cluster.list(&Resource::new(group, plural), None).collect()
    } else if key.is::<PersistentVolumeClaim>() {
        let uses = |pod: &&Arc<Object>| troupe_kinds::named_by(&pod.key, &pod.field(&["spec"])).contains(key);
        cluster.all::<Pod>(Some(&key.namespace)).filter(uses).collect()
    } else if key.is::<PersistentVolume>() {
        let claim = object.field(&["spec", "claimRef"]);
        let found = cluster.find::<PersistentVolumeClaim>(claim["namespace"].text(), claim["name"].text());
        found.into_iter().filter(|found| claim["uid"].text() == found.meta.uid).collect()
    } else {
        Vec::new()
    }
}
