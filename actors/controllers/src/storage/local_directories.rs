//! The built-in provisioner, whose volumes are directories on the node of their first pod.

use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;
use troupe_model::storage::{DIRECTORIES_PATH, DIRECTORY_NODE, DIRECTORY_UNMADE, PRIVATE_DIRECTORY, RESTORES};
use troupe_model::{Action, Event, Json, Key, Object};

use super::pairing::{self, PROVISIONED_BY, SELECTED_NODE};
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, annotation, wake};

pub const NAME: &str = "troupe.io/local-folder";
/// Where the directories are, unless the class has the parameter `path` or the node names a place.
const ROOT: &str = "/var/lib/troupe/volumes";
const HOSTNAME: &str = "kubernetes.io/hostname";

pub const PROVISIONER: Controller = Controller::of_objects(
    "local-folder-provisioner",
    &[Watch::on::<PersistentVolumeClaim>(wake::itself), Watch::on::<StorageClass>(pairing::waiting_pvcs)],
    provision,
);

fn provision(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let pvc: &PersistentVolumeClaim = object.decoded()?;
    let key = Key::of::<PersistentVolume>("", &format!("pvc-{}", object.meta.uid));
    let class = context.find::<StorageClass>("", pairing::class_name(pvc).unwrap_or_default())?;
    let (Some((_, class)), Some(spec)) = (class, &pvc.spec) else { return Ok(()) };
    let asked = annotation(&pvc.metadata, pairing::PROVISIONER) == Some(NAME) && pairing::volume_name(pvc).is_none();
    if !asked || object.meta.is_deleting() || context.get(&key)?.is_some() {
        return Ok(());
    }
    let node = annotation(&pvc.metadata, SELECTED_NODE);
    let obstacles = [
        (node.is_none(), "a directory is on one node, so its class must have volumeBindingMode: WaitForFirstConsumer"),
        (spec.volume_mode.as_deref() == Some("Block"), "a directory cannot be a block device"),
        (
            spec.data_source.is_some() || spec.data_source_ref.is_some(),
            "a directory cannot be filled from a dataSource",
        ),
        (spec.selector.is_some(), "a claim with a selector can only have a volume that exists"),
    ];
    if let Some((_, why)) = obstacles.into_iter().find(|(holds, _)| *holds) {
        plan.notify(Event::warning(object, "ProvisioningFailed", why));
        return Ok(());
    }
    let Some((node, typed)) = context.find::<Node>("", node.unwrap_or_default())? else {
        // This has the scheduler choose again.
        plan.act(Action::patch(object, json!({"metadata": {"annotations": {SELECTED_NODE: null}}})));
        return Ok(());
    };
    // Only a kubelet that names a place makes and removes directories.
    let place = annotation(&typed.metadata, DIRECTORIES_PATH);
    let chosen = class.parameters.as_ref().and_then(|parameters| parameters.get("path"));
    // The host's users may be able to enter the chosen directory. The kubelet makes this one for root alone.
    let private = chosen.map(|chosen| format!("{}/{PRIVATE_DIRECTORY}", chosen.trim_end_matches('/')));
    let root = private.as_deref().or(place).unwrap_or(ROOT).trim_end_matches('/');
    let mut annotations = json!({PROVISIONED_BY: NAME});
    annotations.set(DIRECTORY_NODE, place.map(|_| node.key.name.as_str()));
    annotations.set(DIRECTORY_UNMADE, place.map(|_| "true"));
    annotations.set(RESTORES, annotation(&pvc.metadata, RESTORES));
    let host = node.meta.labels.get(HOSTNAME).unwrap_or(&node.key.name);
    let on_host = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [host]}]});
    let volume = json!({
        "metadata": {"annotations": annotations},
        "spec": {
            "claimRef": pairing::reference(object),
            "accessModes": spec.access_modes,
            "capacity": {"storage": object.field(&["spec", "resources", "requests", "storage"])},
            "storageClassName": spec.storage_class_name,
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "hostPath": {"path": format!("{root}/{}", key.name), "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_host]}},
        },
    });
    let made = format!("Successfully provisioned volume {}", key.name);
    plan.act(Action::create(key, volume)).on_success(object, "ProvisioningSucceeded", made).on_failure(
        object,
        "ProvisioningFailed",
        "Failed to create the volume",
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;
    use crate::storage::fixtures::{class, pvc, volume};

    #[test]
    #[rustfmt::skip]
    fn a_pvc_gets_a_directory_on_its_node() {
        let ours = || class(NAME, "WaitForFirstConsumer");
        let asking = || pvc().annotated(pairing::PROVISIONER, NAME).annotated(SELECTED_NODE, "a");
        check(&PROVISIONER, [
            ("made", vec![ours(), asking(), node("a", "True")],
                &["create persistentvolumes/pvc-uid-data storage=2Gi values.0=a claimRef.uid=uid-data path=/var/lib/troupe/volumes/pvc-uid-data"]),
            ("where the node keeps them", vec![ours(), asking(), node("a", "True").annotated(DIRECTORIES_PATH, "/data/")],
                &["create path=/data/pvc-uid-data io/folder-node=a io/folder-unmade=true"]),
            ("once", vec![ours(), asking(), node("a", "True"), volume("pvc-uid-data", "2Gi")], &[]),
            ("not yet asked for", vec![ours(), pvc()], &[]),
            ("impossible", vec![ours(), asking().spec(json!({"volumeMode": "Block"}))], &["event ProvisioningFailed"]),
            ("the node is gone", vec![ours(), asking()], &["patch io/selected-node=null"]),
        ]);
    }
}
