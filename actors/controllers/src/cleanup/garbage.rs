//! The garbage collector: objects go when their owners do, in the background, in the foreground, or not at all.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use troupe_model::aggregation::has_backends;
use troupe_model::command::Propagation;
use troupe_model::meta::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, Owner};
use troupe_model::{Action, Delta, Event, Key, Object, Snapshot, Verb, kinds, time};

use super::AGGREGATED_POLL_SECONDS;
use crate::framework::{Aggregated, Context, Controller, MAX_DELETIONS, Plan, PlanResult, Watch, ownership};

pub const CONTROLLER: Controller = Controller::of_objects("garbage-collector", &[Watch::on_everything(wakes)], decide);

/// What an entry of `ownerReferences` leads to.
#[derive(Clone, Copy, PartialEq)]
enum OwnerState<'a> {
    Present(&'a Object),
    /// It is being deleted in the foreground.
    Waiting(&'a Object),
    Gone,
    /// Its kind is not served, so nothing can be said.
    Unknown,
    /// It would need a namespace, and its dependent has none.
    Impossible,
}

fn standing<'a>(dependent: &Object, owner: &Owner, cluster: &'a Snapshot) -> OwnerState<'a> {
    let key = match troupe_kinds::resource_of(cluster, kinds::group_of(&owner.api_version), &owner.kind) {
        None => return OwnerState::Unknown,
        Some((_, true)) if dependent.key.namespace.is_empty() => return OwnerState::Impossible,
        Some((resource, namespaced)) => {
            resource.key(if namespaced { &dependent.key.namespace } else { "" }, &owner.name)
        }
    };
    match cluster.get(&key) {
        // It cannot be read, which is not the same as being gone.
        Some(found) if found.meta.uid.is_empty() => OwnerState::Unknown,
        Some(found) if found.meta.uid != owner.uid => OwnerState::Gone,
        Some(found) if is_waiting(found) => OwnerState::Waiting(found),
        Some(found) => OwnerState::Present(found),
        None => OwnerState::Gone,
    }
}

fn is_waiting(object: &Object) -> bool {
    object.meta.is_deleting() && object.meta.has_finalizer(FOREGROUND_FINALIZER)
}

fn is_orphaning(object: &Object) -> bool {
    object.meta.is_deleting() && object.meta.has_finalizer(ORPHAN_FINALIZER)
}

fn wakes(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let before = delta.before.as_deref();
    let after = delta.after.as_deref();
    let mut keys = Vec::new();
    let dependents = |owner: &Object| cluster.dependents(&owner.meta.uid).map(|dependent| dependent.key.clone());
    let same = before.zip(after).filter(|(before, after)| before.meta.uid == after.meta.uid);
    let same_owners = same.is_some_and(|(before, after)| before.meta.owners == after.meta.owners);

    if let Some(after) = after {
        let in_doubt = |owner| !matches!(standing(after, owner, cluster), OwnerState::Present(_));
        if is_waiting(after) || is_orphaning(after) || (!same_owners && after.meta.owners.iter().any(in_doubt)) {
            keys.push(after.key.clone());
        }
        if is_waiting(after) && !same.is_some_and(|(before, _)| is_waiting(before)) {
            keys.extend(dependents(after));
        }
    }
    if let Some(before) = before.filter(|_| !same_owners) {
        keys.extend(before.meta.owners.iter().filter_map(|owner| match standing(before, owner, cluster) {
            OwnerState::Present(owner) | OwnerState::Waiting(owner) if owner.meta.is_deleting() => {
                Some(owner.key.clone())
            }
            _ => None,
        }));
        if same.is_none() {
            keys.extend(dependents(before));
        }
    }
    keys
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    if !object.meta.is_deleting() {
        collect(object, context.cluster, plan);
        return Ok(());
    }
    let Some(release) = finalize(object, context.cluster, plan) else { return Ok(()) };
    if has_backends(context.cluster) {
        let Some(aggregated) = plan.aggregated(&object.key.namespace, context) else { return Ok(()) };
        if finalize_among(object, aggregated, plan).is_none() {
            plan.wake_at(time::after(context.now, AGGREGATED_POLL_SECONDS));
            return Ok(());
        }
    }
    plan.confirm().act(release);
    Ok(())
}

/// Sees to the dependents of an object that is being deleted. Once that is done, gives the action that lets it go.
fn finalize(object: &Object, cluster: &Snapshot, plan: &mut Plan) -> Option<Action> {
    let mut dependents = cluster.dependents(&object.meta.uid).peekable();
    if is_orphaning(object) {
        let is_done = dependents.peek().is_none();
        for dependent in dependents.take(MAX_DELETIONS) {
            plan.act(ownership::disown(dependent, &object.meta.uid));
        }
        is_done.then(|| Action::remove_finalizer(object, ORPHAN_FINALIZER))
    } else {
        let blocks = |owner: &Owner| owner.uid == object.meta.uid && owner.block_owner_deletion == Some(true);
        let holds_up =
            |dependent: &Arc<Object>| dependent.key != object.key && dependent.meta.owners.iter().any(blocks);
        let is_done = is_waiting(object) && !dependents.any(holds_up);
        is_done.then(|| Action::remove_finalizer(object, FOREGROUND_FINALIZER))
    }
}

/// As [`finalize`], with aggregated dependents too.
///
/// Orphaning waits for a backend that is down, whose objects would be collected when it came back. In a namespace that
/// is being deleted, they are to go anyway.
pub(super) fn finalize_among(object: &Object, aggregated: &Aggregated, plan: &mut Plan) -> Option<Action> {
    let namespace = aggregated.cluster.find::<Namespace>("", &object.key.namespace);
    let may_miss_orphans =
        !aggregated.is_complete && is_orphaning(object) && !namespace.is_some_and(|it| it.meta.is_deleting());
    finalize(object, &aggregated.cluster, plan).filter(|_| !may_miss_orphans)
}

/// Deletes `object` if it has no owner left that wants it, or else forgets the owners that do not.
pub(super) fn collect(object: &Object, cluster: &Snapshot, plan: &mut Plan) {
    let mut remaining = Vec::new();
    let mut awaited = false;
    for owner in &object.meta.owners {
        match standing(object, owner, cluster) {
            OwnerState::Gone => {}
            OwnerState::Waiting(_) => awaited = true,
            OwnerState::Present(_) | OwnerState::Unknown => remaining.push(owner.clone()),
            OwnerState::Impossible => {
                let message = format!(
                    "a cluster-scoped object cannot be owned by the namespaced {} {:?}",
                    owner.kind, owner.name
                );
                plan.notify(Event::warning(object, "OwnerRefInvalidNamespace", message));
                remaining.push(owner.clone());
            }
        }
    }
    if remaining.len() == object.meta.owners.len() {
        return;
    }
    let dependents = || cluster.dependents(&object.meta.uid);
    let blocks = object.meta.owners.iter().any(|owner| owner.block_owner_deletion == Some(true));
    plan.confirm().act(if !remaining.is_empty() {
        ownership::set_owners(object, remaining)
    } else if awaited && blocks && dependents().any(|dependent| is_waiting(dependent)) {
        // Owners and dependents may form a ring, in which each would wait for the next for ever.
        let unblocked = |owner: &Owner| Owner { block_owner_deletion: Some(false), ..owner.clone() };
        ownership::set_owners(object, object.meta.owners.iter().map(unblocked))
    } else {
        let propagation = match () {
            () if awaited && dependents().next().is_some() => Propagation::Foreground,
            () if object.meta.has_finalizer(ORPHAN_FINALIZER) => Propagation::Orphan,
            () if object.meta.has_finalizer(FOREGROUND_FINALIZER) => Propagation::Foreground,
            () => Propagation::Background,
        };
        Action::on(object, Verb::Delete { grace_seconds: None, propagation: Some(propagation) })
    });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use troupe_kinds::fixture;
    use troupe_model::Json;

    use super::*;
    use crate::framework::check::*;

    fn map(name: &str) -> Value {
        object("ConfigMap", name, json!({}))
    }

    fn child(name: &str, owner: &str) -> Value {
        map(name).owned_by("ConfigMap", owner)
    }

    #[test]
    #[rustfmt::skip]
    fn dependents_follow_their_owners() {
        let waiting = |object: Value| object.deleting().held_by(FOREGROUND_FINALIZER);
        let orphaning = map("a").deleting().held_by(ORPHAN_FINALIZER);
        let mut shared = child("b", "gone");
        shared.slot("metadata").push("ownerReferences", json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "uid-a"}));
        let gosling = map("b").with(json!({"metadata": {"ownerReferences": [{"apiVersion": "farm.test/v1", "kind": "Goose", "name": "g", "uid": "g"}]}}));
        let geese = object("CustomResourceDefinition", "geese.farm.test", json!({"spec": {"scope": "Namespaced", "names": {"kind": "Goose"}}}));
        check(&CONTROLLER, [
            ("an owner keeps them", vec![map("a"), child("b", "a")], &[]),
            ("without it they go", vec![child("b", "a")], &["confirmed delete Background configmaps/b"]),
            ("a namesake is not the owner", vec![map("a").with(json!({"metadata": {"uid": "other"}})), child("b", "a")], &["delete configmaps/b"]),
            ("one owner is enough", vec![map("a"), shared], &["patch configmaps/b ownerReferences.0.name=a !ownerReferences.1"]),
            ("a custom owner counts", vec![geese, gosling.clone()], &["delete configmaps/b"]),
            ("an unknown kind proves nothing", vec![gosling], &[]),
            ("nor does an impossible owner", vec![node("n", "True").owned_by("ConfigMap", "a")], &["event OwnerRefInvalidNamespace"]),
            ("foreground deletion descends", vec![waiting(map("a")), child("b", "a"), child("c", "b")], &["delete Foreground configmaps/b"]),
            ("and waits", vec![waiting(map("a")), child("b", "a").deleting()], &[]),
            ("and ends", vec![waiting(map("a"))], &["patch configmaps/a finalizers=[]"]),
            ("a ring is broken", vec![waiting(child("a", "b")), child("b", "a")], &["patch configmaps/b blockOwnerDeletion=false"]),
            ("orphans are let go first", vec![orphaning.clone(), child("b", "a")], &["patch configmaps/b ownerReferences=[]"]),
            ("and then their owner", vec![orphaning], &["patch configmaps/a finalizers=[]"]),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_local_owner_sees_to_its_aggregated_dependents() {
        let owner = |finalizer| vec![api_service(), map("a").deleting().held_by(finalizer)];
        let closing = [owner(ORPHAN_FINALIZER), vec![object("Namespace", "default", json!({})).deleting()]].concat();
        let gosling = [goose("d").owned_by("ConfigMap", "a")];
        let cases: [(_, _, Option<&[Value]>, &[&str]); _] = [
            ("they are orphaned first", owner(ORPHAN_FINALIZER), Some(&gosling), &["patch geese/d ownerReferences=[]"]),
            ("and then it goes", owner(ORPHAN_FINALIZER), Some(&[]), &["patch configmaps/a finalizers=[]"]),
            ("but not past a dead backend", owner(ORPHAN_FINALIZER), None, &["wake 2s"]),
            ("unless its namespace is going", closing, None, &["patch configmaps/a finalizers=[]"]),
            ("they are waited for", owner(FOREGROUND_FINALIZER), Some(&gosling), &["wake 2s"]),
            ("a dead backend is not", owner(FOREGROUND_FINALIZER), None, &["patch configmaps/a finalizers=[]"]),
        ];
        for (name, local, geese, expected) in cases {
            check_after(&CONTROLLER, &Given::aggregated(&local, [geese]), [(name, local, expected)]);
        }
    }

    #[test]
    fn a_deletion_wakes_dependents_and_a_waiting_owner() {
        let mut cluster = fixture::cluster([map("a").deleting().held_by(FOREGROUND_FINALIZER), child("c", "b")]);
        let middle = fixture::put(&mut cluster, child("b", "a"));
        let delta = cluster.apply(middle.key.clone(), cluster.revision().next(), None);
        assert_eq!(wakes(&delta, &cluster).iter().map(|key| key.name.as_str()).collect::<Vec<_>>(), ["a", "c"]);
    }
}
