//! Binds each claim to a volume. The volume is written first, at its revision, so two PVCs cannot both get it.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;
use troupe_model::{Action, Delta, Event, Json, Key, Object, Snapshot};

use super::pairing::{self, BOUND_BY_CONTROLLER, PROVISIONER, SELECTED_NODE};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch, annotation, wake};

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
pub const IS_DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

pub const CONTROLLER: Controller = Controller::of_objects(
    "persistentvolume-binder",
    &[
        Watch::on::<PersistentVolumeClaim>(wake::itself),
        Watch::on::<PersistentVolume>(pairing::pvc_of),
        Watch::on::<PersistentVolume>(freed),
        Watch::on::<StorageClass>(pairing::waiting_pvcs),
    ],
    decide,
)
.reporting();

fn freed(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let free =
        delta.after.as_ref().is_some_and(|it| it.decoded().is_ok_and(|volume| pairing::claim_ref(volume).is_none()));
    if free { pairing::waiting_pvcs(delta, cluster) } else { Vec::new() }
}

type SeenVolume<'a> = (&'a Object, &'a PersistentVolume);

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let pvc: &PersistentVolumeClaim = object.decoded()?;
    let Some(name) = pairing::volume_name(pvc) else {
        return if object.meta.is_deleting() { Ok(()) } else { seek(object, pvc, context, plan) };
    };
    let completed = annotation(&pvc.metadata, BIND_COMPLETED).is_some();
    let (reason, trouble) = match context.find::<PersistentVolume>("", name)? {
        None => ("ClaimLost", format!("volume {name:?} does not exist")),
        Some((_, taken)) if pairing::claim_ref(taken).is_some() && !pairing::is_reserved_for(taken, object) => {
            ("ClaimMisbound", format!("volume {name:?} already bound to a different claim"))
        }
        Some(volume) => {
            match pairing::mismatch(volume.1, pvc).filter(|_| !completed && pairing::claim_ref(volume.1).is_none()) {
                Some(why) => ("VolumeMismatch", format!("Cannot bind to requested volume {name:?}: {why}")),
                None => {
                    bind(object, pvc, volume, context, plan);
                    return Ok(());
                }
            }
        }
    };
    if completed {
        let mut report = Report::of(object, context.now);
        report.set("phase", "Lost");
        plan.announce(Event::warning(object, reason, trouble));
        plan.status = report.action();
    } else {
        plan.notify(Event::warning(object, if reason == "VolumeMismatch" { reason } else { "FailedBinding" }, trouble));
    }
    Ok(())
}

/// Finds a volume for a PVC that names none, or has one made.
fn seek(object: &Object, pvc: &PersistentVolumeClaim, context: &Context, plan: &mut Plan) -> PlanResult {
    let class_name = pairing::class_name(pvc);
    let class = context.find::<StorageClass>("", class_name.unwrap_or_default())?.map(|(_, class)| class);
    let waits = class.is_some_and(|class| class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"));
    let volumes = context.all::<PersistentVolume>(None)?;
    let reserved =
        volumes.iter().find(|(_, it)| pairing::is_reserved_for(it, object) && pairing::unfit(it, pvc).is_none());
    // Which free volume a waiting PVC gets depends on its pod's node, so the scheduler chooses.
    let free = volumes.iter().filter(|(volume, typed)| {
        !waits
            && pairing::claim_ref(typed).is_none()
            && pairing::mismatch(typed, pvc).is_none()
            && pairing::is_selected(volume, pvc)
    });
    let modes =
        |volume: &PersistentVolume| volume.spec.as_ref().and_then(|spec| spec.access_modes.as_ref()).map(Vec::len);
    if let Some(volume) = reserved.or_else(|| free.min_by_key(|(_, it)| (modes(it), pairing::capacity(it)))) {
        bind(object, pvc, *volume, context, plan);
        return Ok(());
    }
    match class {
        _ if waits && annotation(&pvc.metadata, SELECTED_NODE).is_none() => {
            let message = "waiting for first consumer to be created before binding";
            plan.notify(Event::normal(object, "WaitForFirstConsumer", message));
        }
        Some(StorageClass { provisioner, .. }) if provisioner != NO_PROVISIONER => {
            if annotation(&pvc.metadata, PROVISIONER) != Some(provisioner) {
                let annotations =
                    json!({PROVISIONER: provisioner, "volume.beta.kubernetes.io/storage-provisioner": provisioner});
                let message = format!("Waiting for a volume to be created by the provisioner '{provisioner}'");
                plan.act(Action::patch(object, json!({"metadata": {"annotations": annotations}}))).on_success(
                    object,
                    "ExternalProvisioning",
                    message,
                );
            }
        }
        None if class_name.is_some_and(|name| !name.is_empty()) => {
            let message = format!("storageclass.storage.k8s.io {:?} not found", class_name.unwrap_or_default());
            plan.notify(Event::warning(object, "ProvisioningFailed", message));
        }
        _ => match default_class(context)?.filter(|_| class_name.is_none()) {
            Some(default) => {
                plan.act_if(Some(Action::patch(object, json!({"spec": {"storageClassName": default.key.name}}))))
            }
            None => {
                plan.notify(Event::normal(object, "FailedBinding", "no persistent volumes available for this claim"))
            }
        },
    }
    Ok(())
}

fn default_class<'a>(context: &Context<'a>) -> PlanResult<Option<&'a Object>> {
    let classes = context.all::<StorageClass>(None)?.into_iter();
    let defaults = classes.filter(|(_, class)| annotation(&class.metadata, IS_DEFAULT_CLASS) == Some("true"));
    Ok(defaults.map(|(class, _)| class).max_by_key(|class| class.meta.created))
}

/// Plans whichever of the three writes of a binding are still missing.
fn bind(object: &Object, pvc: &PersistentVolumeClaim, (volume, typed): SeenVolume, context: &Context, plan: &mut Plan) {
    if pairing::pvc_uid(typed).is_none() {
        let mut patch = json!({"spec": {"claimRef": pairing::reference(object)}});
        if pairing::claim_ref(typed).is_none() {
            patch.set("metadata", json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}}));
        }
        plan.act(Action::patch(volume, patch));
    }
    if pairing::volume_name(pvc).is_none() || annotation(&pvc.metadata, BIND_COMPLETED).is_none() {
        let mut annotations = json!({BIND_COMPLETED: "yes"});
        annotations.set(BOUND_BY_CONTROLLER, pairing::volume_name(pvc).is_none().then_some("yes"));
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": volume.key.name}});
        plan.then().act(Action::patch(object, patch));
    }
    let mut report = Report::of(object, context.now);
    if !plan.has_steps() && report.get("phase") != "Bound" {
        report.set("phase", "Bound");
        for field in ["accessModes", "capacity"] {
            report.set(field, volume.field(&["spec", field]));
        }
        plan.status = report.action();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;
    use crate::storage::fixtures::{class, pvc, reserved, volume};

    #[test]
    #[rustfmt::skip]
    fn pvcs_get_volumes() {
        let waiting = || class("a.test/disks", "WaitForFirstConsumer");
        let naming = || pvc().spec(json!({"volumeName": "v"}));
        let bound = || naming().annotated(BIND_COMPLETED, "yes");
        let block = volume("block", "2Gi").spec(json!({"volumeMode": "Block"}));
        check(&CONTROLLER, [
            ("the smallest that fits", vec![pvc(), volume("a", "1Gi"), volume("b", "10Gi"), volume("c", "3Gi"), block],
                &["patch persistentvolumes/c claimRef.uid=uid-data", "then patch persistentvolumeclaims/data volumeName=c"]),
            ("and then says so", vec![bound(), reserved("uid-data")], &["status phase=Bound capacity.storage=3Gi"]),
            ("not one of an earlier claim", vec![pvc(), class(NO_PROVISIONER, "Immediate"), reserved("earlier")], &["event FailedBinding"]),
            ("not before its pod", vec![pvc(), waiting(), volume("a", "3Gi")], &["event WaitForFirstConsumer"]),
            ("the scheduler's choice", vec![pvc(), waiting(), reserved("uid-data")], &["patch persistentvolumeclaims/data volumeName=v"]),
            ("or a new one", vec![pvc().annotated(SELECTED_NODE, "a"), waiting()], &["patch io/storage-provisioner=a.test/disks"]),
            ("a later default class", vec![pvc().spec(json!({"storageClassName": null})), waiting().annotated(IS_DEFAULT_CLASS, "true")],
                &["patch storageClassName=disks"]),
            ("a named one must fit", vec![naming(), volume("v", "1Gi")], &["event VolumeMismatch"]),
            ("lost", vec![bound()], &["status phase=Lost ClaimLost"]),
        ]);
    }
}
