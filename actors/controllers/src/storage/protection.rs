//! Lets a deleted claim go once no pod uses it, and a deleted volume once no claim does.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use troupe_model::{Action, Event, Key, Object, Snapshot, pod};

use super::pairing;
use crate::kit::{Controller, Outcome, Plan, SeenPod, Watch, World, pods, wake};

const CLAIM_FINALIZER: &str = "kubernetes.io/pvc-protection";
const VOLUME_FINALIZER: &str = "kubernetes.io/pv-protection";

pub const CLAIMS: Controller = Controller::of_objects(
    "pvc-protection-controller",
    &[Watch::on::<PersistentVolumeClaim>(deleted), Watch::on::<Pod>(let_go)],
    decide_claim,
);

pub const VOLUMES: Controller =
    Controller::of_objects("pv-protection-controller", &[Watch::on::<PersistentVolume>(deleted)], decide_volume);

fn deleted(event: &Event, _: &Snapshot) -> Vec<Key> {
    wake::itself_if(event, |object| object.meta.is_deleting())
}

fn let_go(event: &Event, _: &Snapshot) -> Vec<Key> {
    let used = event.before.iter().filter_map(|object| Some(used_claims(object, object.decoded().ok()?))).flatten();
    used.filter(|_| wake::differs(event, used_claims))
        .map(|name| Key::of::<PersistentVolumeClaim>(&event.key.namespace, &name))
        .collect()
}

fn used_claims(object: &Object, pod: &Pod) -> Vec<String> {
    // A pod that is deleted in the foreground waits for its own claims, which must then not wait for it.
    let stopped = pod.metadata.deletion_grace_period_seconds == Some(0);
    let claims = pods::claims(SeenPod { object, pod }).filter(|_| pod::node_name(pod).is_some());
    claims.filter(|(_, volume)| volume.ephemeral.is_none() || !stopped).map(|(name, _)| name).collect()
}

fn decide_claim(claim: &Object, world: &World, plan: &mut Plan) -> Outcome {
    if claim.meta.is_deleting() && claim.meta.has_finalizer(CLAIM_FINALIZER) {
        let pods = world.pods_using(&claim.key)?;
        if !pods.into_iter().flat_map(|it| used_claims(it.object, it.pod)).any(|name| name == claim.key.name) {
            plan.confirm().act(Action::remove_finalizer(claim, CLAIM_FINALIZER));
        }
    }
    Ok(())
}

fn decide_volume(volume: &Object, _: &World, plan: &mut Plan) -> Outcome {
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
    use crate::kit::check::*;
    use crate::storage::fixtures::{claim, volume};

    #[test]
    #[rustfmt::skip]
    fn what_is_in_use_stays() {
        let deleted = || claim().deleting().held_by(CLAIM_FINALIZER);
        let user = || pod("p").spec(json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}));
        check(&CLAIMS, [
            ("used", vec![deleted(), user()], &[]),
            ("only wanted", vec![deleted(), user().spec(json!({"nodeName": null}))], &["confirmed patch finalizers=[]"]),
        ]);
        let deleted = || volume("v", "1Gi").deleting().held_by(VOLUME_FINALIZER);
        check(&VOLUMES, [
            ("bound", vec![deleted().status(json!({"phase": "Bound"}))], &[]),
            ("free", vec![deleted()], &["patch finalizers=[]"]),
        ]);
    }
}
