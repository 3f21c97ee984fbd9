//! The PVCs that each pod of a StatefulSet gets from the set's templates, and how long they are kept.

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};
use troupe_model::meta::Owner;
use troupe_model::{Action, Delta, Json, Key, Object, Snapshot};

use crate::framework::{Context, Plan, PlanResult, SeenPod, ownership};

/// The sets that may be waiting for this claim to go.
pub fn users(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let stem = delta.key.name.rsplit_once('-').filter(|_| delta.before.is_some()).map_or("", |(stem, _)| stem);
    let sets = cluster.all::<StatefulSet>(Some(&delta.key.namespace));
    sets.filter(|set| stem.ends_with(&*set.key.name)).map(|set| set.key.clone()).collect()
}

pub struct SetPvcs<'a> {
    set: &'a Object,
    spec: &'a StatefulSetSpec,
    templates: Value,
    go_with_the_set: bool,
    go_when_scaled: bool,
}

impl<'a> SetPvcs<'a> {
    pub fn of(set: &'a Object, spec: &'a StatefulSetSpec) -> Self {
        let policy = spec.persistent_volume_claim_retention_policy.as_ref();
        Self {
            set,
            spec,
            templates: set.field(&["spec", "volumeClaimTemplates"]),
            go_with_the_set: policy.is_some_and(|policy| policy.when_deleted.as_deref() == Some("Delete")),
            go_when_scaled: policy.is_some_and(|policy| policy.when_scaled.as_deref() == Some("Delete")),
        }
    }

    fn each(&self, pod: &str) -> impl Iterator<Item = (&Value, Key)> {
        self.templates.items().iter().map(move |template| {
            let name = format!("{}-{pod}", template["metadata"]["name"].text());
            (template, Key::of::<PersistentVolumeClaim>(&self.set.key.namespace, &name))
        })
    }

    /// Creates the pod's missing PVCs. False if one from an earlier life of the pod has yet to go.
    pub fn provide(&self, pod: &str, context: &Context, plan: &mut Plan) -> PlanResult<bool> {
        let mut usable = true;
        for (template, key) in self.each(pod) {
            if let Some(pvc) = context.get(&key)? {
                usable &= !pvc.meta.is_deleting() && !pvc.meta.owners.iter().any(|owner| is_pod(owner, pod));
                continue;
            }
            let mut metadata =
                json!({"labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"]});
            for (name, value) in self.spec.selector.match_labels.iter().flatten() {
                metadata.slot("labels").set(name, value.as_str());
            }
            metadata.set("ownerReferences", json!(self.go_with_the_set.then(|| [self.set.as_controller()])));
            let what = format!("create Claim {} Pod {pod} in StatefulSet {}", key.name, self.set.key.name);
            plan.act(Action::create(key, json!({"metadata": metadata, "spec": template["spec"]})))
                .on_success(self.set, "SuccessfulCreate", format!("{what} success"))
                .on_failure(self.set, "FailedCreate", format!("{what} failed error"));
        }
        Ok(usable)
    }

    /// Gives the pod's PVCs the owner that they are to go with, if any. A pod is not `wanted` after a scale-down.
    pub fn retain(&self, pod: SeenPod, wanted: bool, context: &Context, plan: &mut Plan) -> PlanResult {
        let owner = match () {
            () if self.go_when_scaled && !wanted => Some(pod.object.as_controller()),
            () => self.go_with_the_set.then(|| self.set.as_controller()),
        };
        for (_, key) in self.each(pod.name()) {
            let Some(pvc) = context.get(&key)? else { continue };
            let (ours, mut owners): (Vec<_>, Vec<_>) =
                pvc.meta.owners.iter().cloned().partition(|it| it.uid == self.set.meta.uid || is_pod(it, pod.name()));
            let owner = owner.clone().filter(|_| owners.iter().all(|other| other.controller != Some(true)));
            if ours != owner.as_slice() {
                owners.extend(owner);
                plan.act(ownership::set_owners(pvc, owners));
            }
        }
        Ok(())
    }

    /// Adds the pod's claims to its `spec`, in place of any volumes of the same names.
    pub fn mount(&self, pod: &str, spec: &mut Value) {
        let pvcs = self.each(pod).map(|(template, key)| {
            json!({"name": template["metadata"]["name"], "persistentVolumeClaim": {"claimName": key.name}})
        });
        let mut volumes: Vec<Value> = pvcs.collect();
        for own in spec["volumes"].items() {
            if volumes.iter().all(|volume| volume["name"] != own["name"]) {
                volumes.push(own.clone());
            }
        }
        spec.set("volumes", volumes);
    }
}

fn is_pod(owner: &Owner, name: &str) -> bool {
    owner.kind == "Pod" && owner.name == name
}
