//! Keeps each volume's phase, and reclaims a volume whose PVC is gone.

use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use serde_json::json;
use troupe_model::storage::{DIRECTORY_NODE, is_directory_on};
use troupe_model::{Action, Delta, Key, Object, Snapshot};

use super::local_directories;
use super::pairing::{self, BOUND_BY_CONTROLLER, PROVISIONED_BY};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch, annotation, wake};

pub const CONTROLLER: Controller = Controller::of_objects(
    "persistentvolume-controller",
    &[
        Watch::on::<PersistentVolume>(wake::itself),
        Watch::on::<PersistentVolumeClaim>(set_aside),
        Watch::on::<Node>(stranded),
    ],
    decide,
);

/// The volumes that point at a PVC. More than one may, until all but one have learned that they lost.
fn set_aside(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let moved = delta.before.is_some() && wake::differs(delta, |_, pvc| pairing::volume_name(pvc));
    let volumes = cluster.all::<PersistentVolume>(None).take_while(|_| moved);
    let pointing = volumes.filter(|it| it.decoded().ok().and_then(pairing::pvc_key).as_ref() == Some(&delta.key));
    pointing.map(|volume| volume.key.clone()).collect()
}

/// The directories of a node that is gone.
fn stranded(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let volumes = cluster.all::<PersistentVolume>(None).take_while(|_| delta.after.is_none());
    volumes.filter(|volume| is_directory_on(volume, &delta.key.name)).map(|volume| volume.key.clone()).collect()
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let volume: &PersistentVolume = object.decoded()?;
    let mut enter = |phase: &str, message: Option<String>| {
        let mut report = Report::of(object, context.now);
        report.set("phase", phase);
        report.set("message", message);
        plan.act_if(report.action());
    };
    let (Some(key), Some(uid)) = (pairing::pvc_key(volume), pairing::pvc_uid(volume)) else {
        enter("Available", None);
        return Ok(());
    };
    let pvc = context.find::<PersistentVolumeClaim>(&key.namespace, &key.name)?.filter(|(pvc, _)| pvc.meta.uid == uid);
    let policy =
        volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()).unwrap_or("Retain");
    let provisioner = annotation(&volume.metadata, PROVISIONED_BY);
    let has_driver = volume.spec.as_ref().is_some_and(|spec| spec.csi.is_some());
    match pvc.map(|(_, pvc)| pairing::volume_name(pvc)) {
        Some(None) => {}
        Some(Some(name)) if name == object.key.name => enter("Bound", None),
        // The PVC got another volume. One that was made for it is reclaimed, and any other is free again.
        Some(Some(_)) if provisioner.is_none() || policy != "Delete" => {
            let by_user = annotation(&volume.metadata, BOUND_BY_CONTROLLER).is_none();
            let spec = json!({"claimRef": by_user.then(|| json!({"uid": null}))});
            plan.act(Action::patch(
                object,
                json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": spec}),
            ));
        }
        _ => {
            match (policy, provisioner) {
                ("Delete", Some(local_directories::NAME)) if pairing::phase(volume) == "Released" => {
                    // Its kubelet, if there is one, deletes it once the directory is gone.
                    let keeper = annotation(&volume.metadata, DIRECTORY_NODE);
                    let has_keeper = keeper.is_some_and(|node| context.cluster.find::<Node>("", node).is_some());
                    plan.act_if((!has_keeper && !object.meta.is_deleting()).then(|| Action::delete(object)));
                }
                ("Delete", Some(_)) if pairing::phase(volume) == "Failed" => {}
                // Another provisioner deletes its own volumes when it sees them released.
                ("Retain", _) | ("Delete", Some(_)) => enter("Released", None),
                ("Delete", None) if has_driver => enter("Released", None),
                _ => enter("Failed", Some(format!("no provisioner can carry out the reclaim policy {policy}"))),
            }
            if plan.has_steps() {
                plan.confirm();
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;
    use crate::storage::fixtures::{pvc, reserved, volume};

    #[test]
    #[rustfmt::skip]
    fn a_volume_follows_its_pvc() {
        let naming = |name: &str| pvc().spec(json!({"volumeName": name}));
        let disposable = || reserved("gone").spec(json!({"persistentVolumeReclaimPolicy": "Delete"})).status(json!({"phase": "Released"}));
        let directory = || disposable().annotated(PROVISIONED_BY, local_directories::NAME).annotated(DIRECTORY_NODE, "a");
        check(&CONTROLLER, [
            ("new", vec![volume("v", "1Gi").status(json!({"phase": "Pending"}))], &["status phase=Available"]),
            ("half bound", vec![reserved("uid-data"), pvc()], &[]),
            ("bound", vec![reserved("uid-data"), naming("v")], &["status phase=Bound"]),
            ("passed over", vec![reserved("uid-data").annotated(BOUND_BY_CONTROLLER, "yes"), naming("w")], &["patch claimRef=null"]),
            ("retained", vec![reserved("gone"), naming("v")], &["confirmed status phase=Released"]),
            ("ours to delete", vec![disposable().annotated(PROVISIONED_BY, local_directories::NAME)], &["confirmed delete persistentvolumes/v"]),
            ("after its directory", vec![directory(), node("a", "True")], &[]),
            ("unless that went with the node", vec![directory()], &["confirmed delete persistentvolumes/v"]),
            ("another's to delete", vec![disposable().annotated(PROVISIONED_BY, "a.test/disks")], &[]),
            ("nobody's to delete", vec![disposable()], &["status phase=Failed"]),
        ]);
    }
}
