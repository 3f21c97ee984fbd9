//! Makes the PVCs for a pod's `ephemeral` volumes. The pod owns them, so they go with it.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use troupe_model::pod::Pod;
use troupe_model::{Action, Event, Json, Key, Object};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, pods, wake};

pub const CONTROLLER: Controller = Controller::of_objects(
    "ephemeral-volume-controller",
    &[
        Watch::on::<Pod>(|delta, _| wake::itself_if(delta, has_ephemeral_volumes)),
        Watch::on::<PersistentVolumeClaim>(wake::controller::<Pod>),
    ],
    decide,
);

fn has_ephemeral_volumes(pod: &Object) -> bool {
    let spec = pod.decoded::<Pod>().ok().and_then(|pod| pod.spec.as_deref());
    spec.is_some_and(|spec| spec.volumes.iter().flatten().any(|volume| volume.ephemeral.is_some()))
}

fn decide(pod: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let volumes = pod.field(&["spec", "volumes"]);
    for volume in volumes.items().iter().filter(|volume| !volume["ephemeral"].is_null() && !pod.meta.is_deleting()) {
        let name = volume["name"].text();
        let key = Key::of::<PersistentVolumeClaim>(&pod.key.namespace, &pods::ephemeral_pvc(pod, name));
        match context.get(&key)? {
            Some(pvc) if pvc.meta.controller().is_some_and(|owner| owner.uid == pod.meta.uid) => {}
            Some(_) => {
                let message = format!("ephemeral volume {name}: claim {} was not created for this pod", key.name);
                plan.notify(Event::warning(pod, "FailedBinding", message));
            }
            None => {
                let pvc = pods::from_template(pod, volume["ephemeral"]["volumeClaimTemplate"].clone());
                plan.act(Action::create(key, pvc)).on_failure(pod, "FailedBinding", format!("ephemeral volume {name}"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn a_pod_gets_its_own_pvc() {
        let user = || pod("p").spec(json!({"volumes": [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "x"}}}}]}));
        let pvc = || object("PersistentVolumeClaim", "p-v", json!({}));
        check(&CONTROLLER, [
            ("missing", vec![user()], &["create persistentvolumeclaims/p-v storageClassName=x ownerReferences.0.uid=uid-p"]),
            ("there", vec![user(), pvc().owned_by("Pod", "p")], &[]),
            ("someone else's", vec![user(), pvc()], &["event FailedBinding"]),
        ]);
    }
}
