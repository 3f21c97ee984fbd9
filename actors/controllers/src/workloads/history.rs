//! The versions of a StatefulSet's or DaemonSet's template, kept as ControllerRevisions for `kubectl rollout`.

use k8s_openapi::api::apps::v1::ControllerRevision;
use serde_json::{Value, json};
use troupe_model::{Action, Json, Key, Object};

use super::template;
use crate::framework::ownership::{self, Selects};
use crate::framework::{Context, Plan, PlanResult, pods};

/// Says which version a pod was made from.
pub const REVISION_LABEL: &str = "controller-revision-hash";

/// How one kind of owner marks its entries.
#[derive(Clone, Copy)]
pub struct Naming {
    pub hash_label: &'static str,
    pub max_length: usize,
}

pub struct Revisions<'a> {
    /// The version that the owner has now.
    pub latest: &'a Object,
    /// The others, oldest first.
    pub earlier: Vec<&'a Object>,
}

impl<'a> Revisions<'a> {
    /// The history of `owner`, a `K`, or `None` until it holds the present template.
    pub fn of<K: Selects>(
        owner: &'a Object,
        Naming { hash_label, max_length }: Naming,
        context: &Context<'a>,
        plan: &mut Plan,
    ) -> PlanResult<Option<Self>> {
        let Some(mut earlier) = ownership::adopt::<K, ControllerRevision>(owner, context, plan, |_| true)? else {
            return Ok(None);
        };
        earlier.sort_by_cached_key(|revision| number(revision));
        let next = earlier.last().map_or(0, |last| number(last)).saturating_add(1);
        let present = pods::template(owner);
        let hash = template::hash(&present, template::collisions(owner));
        // A webhook may have edited the entry that was made from this template.
        let is_present =
            |revision: &Object| revision.meta.labels.get(hash_label) == Some(&hash) || template_of(revision) == present;
        if let Some(place) = earlier.iter().rposition(|it| it.key.name.len() <= max_length && is_present(it)) {
            let latest = earlier.remove(place);
            if place < earlier.len() {
                plan.act(Action::patch(latest, json!({"revision": next})));
            }
            return Ok(Some(Self { latest, earlier }));
        }
        let name = template::suffixed(&owner.key.name, &hash, max_length);
        let key = Key::of::<ControllerRevision>(&owner.key.namespace, &name);
        match context.get(&key)? {
            _ if owner.meta.is_deleting() => {}
            Some(_) => template::count_collision(owner, plan),
            None => {
                let create = Action::create(key, entry(owner, present, (hash_label, &hash), next));
                plan.act(create).on_failure(owner, "FailedCreate", "Error creating a ControllerRevision");
            }
        }
        Ok(None)
    }

    /// Deletes the oldest versions that are not `in_use`, down to `limit`.
    pub fn prune(&self, limit: Option<i32>, in_use: impl Fn(&Object) -> bool, plan: &mut Plan) {
        let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        for unused in self.earlier.iter().rev().filter(|revision| !in_use(revision)).skip(limit) {
            plan.act(Action::delete(unused));
        }
    }
}

/// An entry's data is the strategic merge patch that `kubectl rollout undo` sends.
fn entry(owner: &Object, mut template: Value, (hash_label, hash): (&str, &str), number: i64) -> Value {
    let mut labels = template["metadata"]["labels"].clone();
    labels.set(hash_label, hash);
    template.set("$patch", "replace");
    let annotations = owner.field(&["metadata", "annotations"]);
    json!({
        "metadata": {"labels": labels, "annotations": annotations, "ownerReferences": [owner.as_controller()]},
        "data": {"spec": {"template": template}},
        "revision": number,
    })
}

pub fn template_of(revision: &Object) -> Value {
    let mut template = revision.field(&["data", "spec", "template"]);
    template.remove("$patch");
    template
}

fn number(revision: &Object) -> i64 {
    revision.field(&["revision"]).integer()
}

/// A version of the test workloads' template, named after its image.
#[cfg(test)]
pub fn fixture(kind: &str, image: &str, number: i64) -> Value {
    use crate::framework::check::{Fixture, object, workload};

    let mut template = workload(kind, "web", json!({}))["spec"]["template"].clone();
    template["spec"]["containers"][0]["image"] = image.into();
    let entry =
        object("ControllerRevision", image, json!({"revision": number, "data": {"spec": {"template": template}}}));
    entry.labelled("app", "web").labelled(REVISION_LABEL, image).owned_by(kind, "web")
}
