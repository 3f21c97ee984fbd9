//! What is worked out from a kind's objects, once for each change to one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use troupe_model::{Key, Object, Resource, Revision, Snapshot};

pub struct Parsed<T>(Mutex<ParsedState<T>>);

impl<T> Clone for Parsed<T> {
    fn clone(&self) -> Self {
        let ParsedState { changed_at, by_object, all } = &*self.0.lock();
        Self(Mutex::new(ParsedState { changed_at: *changed_at, by_object: by_object.clone(), all: all.clone() }))
    }
}

struct ParsedState<T> {
    changed_at: Revision,
    by_object: HashMap<(Key, Revision), Vec<Arc<T>>>,
    all: Arc<[Arc<T>]>,
}

impl<T> Default for Parsed<T> {
    fn default() -> Self {
        Self(Mutex::new(ParsedState { changed_at: Revision::default(), by_object: HashMap::new(), all: [].into() }))
    }
}

impl<T> Parsed<T> {
    /// In the order of the objects' names, as of `cluster` or later.
    pub fn get(&self, cluster: &Snapshot, resource: &Resource, parse: fn(&Object) -> Vec<T>) -> Arc<[Arc<T>]> {
        let mut state = self.0.lock();
        if state.changed_at < cluster.changed_at(resource) {
            let mut known = std::mem::take(&mut state.by_object);
            let mut all = Vec::new();
            for object in cluster.list(resource, None) {
                let version = (object.key.clone(), object.revision);
                let parts = known.remove(&version).unwrap_or_else(|| parse(object).into_iter().map(Arc::new).collect());
                all.extend(parts.iter().cloned());
                state.by_object.insert(version, parts);
            }
            state.all = all.into();
            state.changed_at = cluster.changed_at(resource);
        }
        state.all.clone()
    }
}
