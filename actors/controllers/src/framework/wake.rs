//! The usual ways in which a change wakes keys.

use k8s_openapi::api::core::v1::Namespace;
use troupe_model::{Delta, Key, Object, Snapshot, Typed};

/// The object that changed.
pub fn itself(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    vec![delta.key.clone()]
}

/// The object that changed, if it still exists and is `wanted`.
pub fn itself_if(delta: &Delta, wanted: impl Fn(&Object) -> bool) -> Vec<Key> {
    delta.after.iter().filter(|object| wanted(object)).map(|object| object.key.clone()).collect()
}

/// The object's controller, before and after, if that is a `K`.
pub fn controller<K: Typed>(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    delta.sides().filter_map(|object| controller_of::<K>(object)).collect()
}

pub fn controller_of<K: Typed>(object: &Object) -> Option<Key> {
    let owner = object.meta.controller().filter(|owner| owner.kind == K::KIND)?;
    Some(Key::of::<K>(&object.key.namespace, &owner.name))
}

/// The `K` that has the same namespace and name as the object.
pub fn namesake<K: Typed>(delta: &Delta, _: &Snapshot) -> Vec<Key> {
    vec![Key::of::<K>(&delta.key.namespace, &delta.key.name)]
}

/// Every `K` in one namespace, or in all.
pub fn every<K: Typed>(cluster: &Snapshot, namespace: Option<&str>) -> Vec<Key> {
    cluster.all::<K>(namespace).map(|object| object.key.clone()).collect()
}

/// Whether the object came, went, or now gives another answer to `facts`. One that cannot be read always counts.
pub fn differs<'a, K: Typed, T: PartialEq>(delta: &'a Delta, facts: impl Fn(&'a Object, &'a K) -> T) -> bool {
    let [before, after] = [&delta.before, &delta.after].map(|side| {
        let object = side.as_deref()?;
        Some((&object.meta.uid, facts(object, object.decoded().ok()?)))
    });
    before.is_none() || before != after
}

/// The object's namespace, if the object has this name.
pub fn namespace_of(delta: &Delta, name: &str) -> Vec<Key> {
    (delta.key.name == name).then(|| Key::of::<Namespace>("", &delta.key.namespace)).into_iter().collect()
}
