//! Lets a deleted VolumeAttributesClass go once no volume or PVC names it.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::VolumeAttributesClass;
use troupe_model::{Action, Delta, Key, Object, Snapshot};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

const FINALIZER: &str = "kubernetes.io/vac-protection";
/// A volume has only the first.
const REFERENCES: [&[&str]; 3] = [
    &["spec", "volumeAttributesClassName"],
    &["status", "currentVolumeAttributesClassName"],
    &["status", "modifyVolumeStatus", "targetVolumeAttributesClassName"],
];

pub const PROTECTION: Controller = Controller::of_objects(
    "volumeattributesclass-protection-controller",
    &[
        Watch::on::<VolumeAttributesClass>(|delta, _| wake::itself_if(delta, is_held)),
        Watch::on::<PersistentVolume>(let_go),
        Watch::on::<PersistentVolumeClaim>(let_go),
    ],
    decide,
);

fn is_held(class: &Object) -> bool {
    class.meta.is_deleting() && class.meta.has_finalizer(FINALIZER)
}

fn uses(user: &Object, class: &Object) -> bool {
    REFERENCES.iter().any(|path| user.field(path) == *class.key.name)
}

fn let_go(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let was_used = |class: &Object| delta.before.as_ref().is_some_and(|user| uses(user, class));
    let classes = cluster.all::<VolumeAttributesClass>(None);
    classes.filter(|class| is_held(class) && was_used(class)).map(|class| class.key.clone()).collect()
}

fn decide(class: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let cluster = &context.cluster;
    let mut users = cluster.all::<PersistentVolume>(None).chain(cluster.all::<PersistentVolumeClaim>(None));
    if is_held(class) && !users.any(|user| uses(user, class)) {
        plan.confirm().act(Action::remove_finalizer(class, FINALIZER));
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
    fn a_class_stays_while_it_is_named() {
        let class = || object("VolumeAttributesClass", "fast", json!({"driverName": "disks.test"})).held_by(FINALIZER);
        let naming = |name| json!({"volumeAttributesClassName": name});
        check(&PROTECTION, [
            ("not deleted", vec![class()], &[]),
            ("a volume has it", vec![class().deleting(), volume("v", "1Gi").spec(naming("fast"))], &[]),
            ("a PVC wants it", vec![class().deleting(), pvc().spec(naming("fast"))], &[]),
            ("a PVC still has it", vec![class().deleting(), pvc().status(json!({"currentVolumeAttributesClassName": "fast"}))], &[]),
            ("free", vec![class().deleting(), pvc().spec(naming("slow"))], &["confirmed patch finalizers=[]"]),
        ]);
    }
}
