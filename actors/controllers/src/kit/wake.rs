//! The usual ways in which a change wakes keys.

use k8s_openapi::api::core::v1::Namespace;
use troupe_model::{Event, Key, Object, Snapshot, Typed};

/// The object that changed.
pub fn itself(event: &Event, _: &Snapshot) -> Vec<Key> {
    vec![event.key.clone()]
}

/// The object that changed, if it still exists and is `wanted`.
pub fn itself_if(event: &Event, wanted: impl Fn(&Object) -> bool) -> Vec<Key> {
    event.after.iter().filter(|object| wanted(object)).map(|object| object.key.clone()).collect()
}

/// The object's controller, before and after, if that is a `K`.
pub fn controller<K: Typed>(event: &Event, _: &Snapshot) -> Vec<Key> {
    event.sides().filter_map(|object| controller_of::<K>(object)).collect()
}

pub fn controller_of<K: Typed>(object: &Object) -> Option<Key> {
    let owner = object.meta.controller().filter(|owner| owner.kind == K::KIND)?;
    Some(Key::of::<K>(&object.key.namespace, &owner.name))
}

/// The `K` that has the same namespace and name as the object.
pub fn namesake<K: Typed>(event: &Event, _: &Snapshot) -> Vec<Key> {
    vec![Key::of::<K>(&event.key.namespace, &event.key.name)]
}

/// Every `K` in one namespace, or in all.
pub fn every<K: Typed>(cluster: &Snapshot, namespace: Option<&str>) -> Vec<Key> {
    cluster.all::<K>(namespace).map(|object| object.key.clone()).collect()
}

/// Whether the object came, went, or now gives another answer to `facts`. One that cannot be read always counts.
pub fn differs<'a, K: Typed, T: PartialEq>(event: &'a Event, facts: impl Fn(&'a Object, &'a K) -> T) -> bool {
    let [before, after] = [&event.before, &event.after].map(|side| {
        let object = side.as_deref()?;
        Some((&object.meta.uid, facts(object, object.decoded().ok()?)))
    });
    before.is_none() || before != after
}

/// The object's namespace, if the object has this name.
pub fn namespace_of(event: &Event, name: &str) -> Vec<Key> {
    (event.key.name == name).then(|| Key::of::<Namespace>("", &event.key.namespace)).into_iter().collect()
}
