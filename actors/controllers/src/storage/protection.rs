//! Lets a deleted PVC go once no pod uses it, and a deleted volume once no PVC does.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use troupe_model::meta::FOREGROUND_FINALIZER;
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Key, Object, Snapshot, pod};

use super::pairing;
use crate::framework::{Context, Controller, Plan, PlanResult, SeenPod, Watch, pods, wake};

const PVC_FINALIZER: &str = "kubernetes.io/pvc-protection";
const VOLUME_FINALIZER: &str = "kubernetes.io/pv-protection";

pub const PVCS: Controller = Controller::of_objects(
    "pvc-protection-controller",
    &[Watch::on::<PersistentVolumeClaim>(deleted), Watch::on::<Pod>(let_go)],
    decide_pvc,
);

pub const VOLUMES: Controller =
    Controller::of_objects("pv-protection-controller", &[Watch::on::<PersistentVolume>(deleted)], decide_volume);

fn deleted(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    wake::itself_if(delta, |object| object.meta.is_deleting())
}

fn let_go(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    let used = delta.before.iter().filter_map(|object| Some(used_pvcs(object, object.decoded().ok()?))).flatten();
    used.filter(|_| wake::differs(delta, used_pvcs))
        .map(|name| Key::of::<PersistentVolumeClaim>(&delta.key.namespace, &name))
        .collect()
}

fn used_pvcs(object: &Object, pod: &Pod) -> Vec<String> {
    // A pod that is deleted in the foreground waits for its own PVCs, which must then not wait for it.
    let stopped = pod.deletion_grace_seconds == Some(0);
    let pvcs = pods::pvcs(SeenPod { object, pod }).filter(|_| pod::node_name(pod).is_some());
    let may_own_any = object.meta.has_finalizer(FOREGROUND_FINALIZER);
    pvcs.filter(|(_, volume)| !(stopped && (may_own_any || volume.ephemeral.is_some()))).map(|(name, _)| name).collect()
}

fn decide_pvc(pvc: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    if pvc.meta.is_deleting() && pvc.meta.has_finalizer(PVC_FINALIZER) {
        let pods = context.pods_using(&pvc.key)?;
        if !pods.into_iter().flat_map(|it| used_pvcs(it.object, it.pod)).any(|name| name == pvc.key.name) {
            plan.confirm().act(Action::remove_finalizer(pvc, PVC_FINALIZER));
        }
    }
    Ok(())
}

fn decide_volume(volume: &Object, _: &Context, plan: &mut Plan) -> PlanResult {
    if volume.meta.is_deleting()
        && volume.meta.has_finalizer(VOLUME_FINALIZER)
        && pairing::phase(volume.decoded()?) != "Bound"
    {
        plan.act(Action::remove_finalizer(volume, VOLUME_FINALIZER));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;
    use crate::storage::fixtures::{pvc, volume};

    #[test]
    #[rustfmt::skip]
    fn what_is_in_use_stays() {
        let deleted = || pvc().deleting().held_by(PVC_FINALIZER);
        let user = || pod("p").spec(json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}));
        check(&PVCS, [
            ("used", vec![deleted(), user()], &[]),
            ("its pod has stopped, and waits for it", vec![deleted(), user().deleting().held_by(FOREGROUND_FINALIZER)
                .with(json!({"metadata": {"deletionGracePeriodSeconds": 0}}))], &["confirmed patch finalizers=[]"]),
            ("only wanted", vec![deleted(), user().spec(json!({"nodeName": null}))], &["confirmed patch finalizers=[]"]),
        ]);
        let deleted = || volume("v", "1Gi").deleting().held_by(VOLUME_FINALIZER);
        check(&VOLUMES, [
            ("bound", vec![deleted().status(json!({"phase": "Bound"}))], &[]),
            ("free", vec![deleted()], &["patch finalizers=[]"]),
        ]);
    }
}
