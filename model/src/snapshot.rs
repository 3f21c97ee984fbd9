//! The whole cluster at one revision, as an immutable value.
//!
//! The maps are persistent, so a snapshot is cheap to copy, needs no lock to read, and can say what changed since an
//! older one in time proportional to the change.

use std::ops::Bound;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet, Vector};
use smol_str::SmolStr;

use crate::meta::Uid;
use crate::object::Body;
use crate::terms::Term;
use crate::{Key, Object, Resource, Revision, Typed};

/// How many deletions of each resource are remembered, so that what they set off can name its cause.
const REMEMBERED_DELETIONS: usize = 1024;

/// Namespace and name.
type NamespacedName = (SmolStr, SmolStr);

/// A change to one key. At least one side is present; if their UIDs differ, the object was deleted and made anew.
#[derive(Clone, Debug, PartialEq)]
pub struct Delta {
    pub key: Key,
    pub revision: Revision,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

impl Delta {
    /// The object before and after, whichever exist.
    pub fn sides(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.before.iter().chain(&self.after)
    }
}

#[derive(Clone, Default)]
struct ResourceTable {
    objects: OrdMap<NamespacedName, Arc<Object>>,
    changed: Revision,
    deletions: Vector<(Uid, Revision)>,
}

/// Two are equal only if they share their objects, which takes no time to tell.
impl PartialEq for ResourceTable {
    fn eq(&self, other: &Self) -> bool {
        self.objects.ptr_eq(&other.objects)
    }
}

#[derive(Clone, Default)]
pub struct Snapshot {
    revision: Revision,
    loaded: Revision,
    tables: OrdMap<Resource, ResourceTable>,
    /// One set for all terms: most have a single object, and a set of its own would cost each a kilobyte.
    index: OrdSet<(Term, Key)>,
}

impl Snapshot {
    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.tables.get(&key.resource)?.objects.get(&(key.namespace.clone(), key.name.clone()))
    }

    pub fn find<K: Typed>(&self, namespace: &str, name: &str) -> Option<&Arc<Object>> {
        self.get(&Key::of::<K>(namespace, name))
    }

    /// The objects of one namespace, or of all, in key order.
    pub fn list<'a>(
        &'a self,
        resource: &Resource,
        namespace: Option<&str>,
    ) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        self.list_after(&resource.key(namespace.unwrap_or_default(), ""), namespace.is_some())
    }

    pub fn all<'a, K: Typed>(&'a self, namespace: Option<&str>) -> impl Iterator<Item = &'a Arc<Object>> + use<'a, K> {
        self.list(&K::RESOURCE, namespace)
    }

    /// The objects that follow `key` in its resource: to the end of its namespace if `confined`, else to the last.
    pub fn list_after<'a>(&'a self, key: &Key, confined: bool) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let namespace = key.namespace.clone();
        let rest = (Bound::Excluded((namespace.clone(), key.name.clone())), Bound::Unbounded);
        let objects = self.tables.get(&key.resource).map(|table| table.objects.range::<_, NamespacedName>(rest));
        objects
            .into_iter()
            .flatten()
            .take_while(move |((found, _), _)| !confined || *found == namespace)
            .map(|(_, object)| object)
    }

    pub fn count(&self, resource: &Resource) -> usize {
        self.tables.get(resource).map_or(0, |table| table.objects.len())
    }

    /// Every resource that has, or has had, an object.
    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.tables.keys()
    }

    /// The last revision at which `resource` is known to have changed. What is derived from it holds until this moves.
    pub fn changed_at(&self, resource: &Resource) -> Revision {
        self.tables.get(resource).map_or(self.loaded, |table| table.changed.max(self.loaded))
    }

    /// The objects that name `owner` among their owners.
    pub fn dependents<'a>(&'a self, owner: &str) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        self.having(Term::Owner(owner.into()))
    }

    /// The objects that have `term`, in key order.
    pub fn having(&self, term: Term) -> impl Iterator<Item = &Arc<Object>> {
        let entries = self.index.range((term.clone(), Key::default())..).take_while(move |(found, _)| *found == term);
        entries.filter_map(|(_, key)| self.get(key))
    }

    /// What differs from `older` in the `wanted` resources. Several changes to one key come as one event.
    pub fn changes_since(&self, older: &Self, wanted: impl Fn(&Resource) -> bool) -> Vec<Delta> {
        let empty = ResourceTable::default();
        let tables = older.tables.diff(&self.tables).map(|item| match item {
            DiffItem::Add(resource, now) => (resource, &empty, now),
            DiffItem::Update { old: (resource, then), new: (_, now) } => (resource, then, now),
            DiffItem::Remove(resource, then) => (resource, then, &empty),
        });
        let mut deltas = Vec::new();
        for (_, then, now) in tables.filter(|(resource, ..)| wanted(resource)) {
            deltas.extend(then.objects.diff(&now.objects).map(|item| {
                let (before, after, latest) = match item {
                    DiffItem::Add(_, after) => (None, Some(after), after),
                    DiffItem::Update { old: (_, before), new: (_, after) } => (Some(before), Some(after), after),
                    DiffItem::Remove(_, before) => (Some(before), None, before),
                };
                let deletion = || now.deletions.iter().rev().find(|(uid, _)| *uid == latest.meta.uid);
                let revision = match after {
                    Some(after) => after.revision,
                    None => deletion().map_or(self.revision, |(_, revision)| *revision),
                };
                Delta { key: latest.key.clone(), revision, before: before.cloned(), after: after.cloned() }
            }));
        }
        deltas
    }

    /// Writes `body` at `key`, or deletes the key, and moves to `revision` if that is later.
    pub fn apply(&mut self, key: Key, revision: Revision, body: Option<Body>) -> Delta {
        self.revision = self.revision.max(revision);
        let table = self.tables.entry(key.resource.clone()).or_default();
        table.changed = table.changed.max(revision);
        let name = (key.namespace.clone(), key.name.clone());
        let after = body.map(|body| Arc::new(Object::new(key.clone(), revision, body)));
        let before = match &after {
            Some(object) => table.objects.insert(name, object.clone()),
            None => table.objects.remove(&name).inspect(|deleted| {
                table.deletions.push_back((deleted.meta.uid.clone(), revision));
                if table.deletions.len() > REMEMBERED_DELETIONS {
                    table.deletions.pop_front();
                }
            }),
        };
        let delta = Delta { key, revision, before, after };
        self.reindex(&delta);
        delta
    }

    /// Moves to `revision`, up to which nothing else that this snapshot holds has changed.
    pub fn advance_to(&mut self, revision: Revision) {
        self.revision = self.revision.max(revision);
    }

    /// Ends a load from the store, which shows no deletions: any resource may have changed as late as `revision`.
    pub fn loaded_at(&mut self, revision: Revision) {
        self.revision = revision;
        self.loaded = revision;
    }

    fn reindex(&mut self, delta: &Delta) {
        let [before, after] =
            [&delta.before, &delta.after].map(|side| side.as_deref().map(Term::all_of).unwrap_or_default());
        for term in before.difference(&after) {
            self.index.remove(&(term.clone(), delta.key.clone()));
        }
        for term in after.difference(&before) {
            self.index.insert((term.clone(), delta.key.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use k8s_openapi::api::core::v1::ConfigMap;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn body(uid: &str, owner: u8) -> Body {
        Object::encode(&json!({"metadata": {"uid": uid, "ownerReferences": [{"uid": owner.to_string()}]}}))
    }

    #[test]
    fn a_namespace_does_not_leak_into_its_neighbours() {
        let mut cluster = Snapshot::default();
        for (index, namespace) in ["ap", "app", "app2"].into_iter().enumerate() {
            cluster.apply(Key::of::<ConfigMap>(namespace, "a"), Revision(index as i64 + 1), Some(body("u", 0)));
        }
        let listed: Vec<_> = cluster.all::<ConfigMap>(Some("app")).map(|object| &object.key.namespace).collect();
        assert_eq!(listed, ["app"]);
        assert_eq!(cluster.all::<ConfigMap>(None).count(), 3);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn differences_and_owners_agree_with_a_plain_map(
            rounds in prop::collection::vec(prop::collection::vec((0..300u16, prop::option::of(0..4u8)), 0..120), 1..8),
        ) {
            let mut cluster = Snapshot::default();
            let mut plain = BTreeMap::new();
            for writes in rounds {
                let older = cluster.clone();
                let mut touched = BTreeMap::new();
                for (name, owner) in writes {
                    let key = Key::of::<ConfigMap>("n", &name.to_string());
                    let revision = cluster.revision().next();
                    if plain.insert(key.clone(), owner).flatten().is_some() || owner.is_some() {
                        cluster.apply(key.clone(), revision, owner.map(|owner| body(&key.name, owner)));
                        touched.insert(key, revision);
                    }
                }
                touched.retain(|key, _| older.get(key).is_some() || cluster.get(key).is_some());
                let deltas = cluster.changes_since(&older, |_| true);
                prop_assert_eq!(deltas.into_iter().map(|e| (e.key, e.revision)).collect::<BTreeMap<_, _>>(), touched);
                for owner in 0..4 {
                    let owned: Vec<_> = plain.iter().filter(|(_, by)| **by == Some(owner)).map(|(key, _)| key).collect();
                    prop_assert_eq!(cluster.dependents(&owner.to_string()).map(|o| &o.key).collect::<Vec<_>>(), owned);
                }
            }
        }
    }
}
