//! The StorageClasses of the built-in provisioner: its own, and those that manifests for other small clusters name.

use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};
use troupe_model::{Action, Delta, Json, Key, Snapshot, Typed};

use super::binding::IS_DEFAULT_CLASS;
use super::{local_directories, pairing};
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, annotation};

const CLASS: &str = "local";
/// The default classes of k3s, and of kind and minikube.
const ALIASES: [&str; 2] = ["local-path", "standard"];

pub const DEFAULT_CLASS: Controller = Controller::of_keys(
    "default-storage-class",
    &[Watch::on::<StorageClass>(the_class), Watch::on::<Node>(the_class)],
    offer_default,
);

pub const ALIAS_CLASSES: Controller = Controller::of_keys(
    "storage-class-aliases",
    &[
        Watch::on::<StorageClass>(missing_aliases),
        Watch::on::<PersistentVolumeClaim>(missing_aliases),
        Watch::on::<PersistentVolume>(missing_aliases),
    ],
    offer_alias,
);

fn the_class(_: &Delta, _: &Snapshot) -> Vec<Key> {
    vec![Key::of::<StorageClass>("", CLASS)]
}

fn missing_aliases(_: &Delta, cluster: &Snapshot) -> Vec<Key> {
    ALIASES.iter().map(|name| Key::of::<StorageClass>("", name)).filter(|key| cluster.get(key).is_none()).collect()
}

fn local_class() -> Value {
    json!({"provisioner": local_directories::NAME, "reclaimPolicy": "Delete", "volumeBindingMode": "WaitForFirstConsumer"})
}

/// A cluster that has classes of its own is left with those, and one without a node has no directories to offer.
fn offer_default(key: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    if context.cluster.count(&StorageClass::RESOURCE) == 0 && context.cluster.count(&Node::RESOURCE) > 0 {
        let mut class = local_class();
        class.set("metadata", json!({"annotations": {IS_DEFAULT_CLASS: "true"}}));
        plan.act(Action::create(key.clone(), class));
    }
    Ok(())
}

/// Only for a PVC that nothing else would serve, since a class cannot be changed, and the name may be wanted for another.
fn offer_alias(key: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    let is_offered =
        context.find::<StorageClass>("", CLASS)?.is_some_and(|(_, class)| class.provisioner == local_directories::NAME);
    let is_asked_for = context.all::<PersistentVolumeClaim>(None)?.into_iter().any(|(object, pvc)| {
        pairing::class_name(pvc) == Some(&key.name) && pairing::volume_name(pvc).is_none() && !object.meta.is_deleting()
    });
    if !is_offered || !is_asked_for || context.get(key)?.is_some() {
        return Ok(());
    }
    let volumes = context.all::<PersistentVolume>(None)?;
    let mut by_hand = volumes.iter().filter(|(_, it)| annotation(&it.metadata, pairing::PROVISIONED_BY).is_none());
    if !by_hand.any(|(volume, _)| volume.field(&["spec", "storageClassName"]) == *key.name) {
        plan.confirm().act(Action::create(key.clone(), local_class()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;
    use crate::storage::fixtures::{class, pvc, volume};

    #[test]
    #[rustfmt::skip]
    fn classes_are_offered_where_nothing_else_serves() {
        check(&DEFAULT_CLASS, [
            ("offered", vec![node("a", "True")], &["create storageclasses/local io/is-default-class=true"]),
            ("not needed", vec![node("a", "True"), class("a.test/disks", "Immediate")], &[]),
        ]);
        let named = |name| object("StorageClass", name, local_class());
        let of = |class: &str, object: Value| object.spec(json!({"storageClassName": class}));
        check(&ALIAS_CLASSES, [
            ("k3s's", vec![named(CLASS), of("local-path", pvc())], &["create storageclasses/local-path provisioner=troupe.io/local-folder !io/is-default"]),
            ("kind's", vec![named(CLASS), of("standard", pvc())], &["create storageclasses/standard"]),
            ("any other", vec![named(CLASS), pvc()], &[]),
            ("there already", vec![named(CLASS), named("standard"), of("standard", pvc())], &[]),
            ("volumes made by hand", vec![named(CLASS), of("standard", pvc()), of("standard", volume("v", "2Gi"))], &[]),
            ("local volumes are not wanted", vec![class("a.test/disks", "Immediate"), of("standard", pvc())], &[]),
        ]);
    }
}
