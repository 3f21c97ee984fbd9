//! The cluster at one moment. A past one is the present, with every later change undone.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use smol_str::SmolStr;
use troupe_bus::Bus;
use troupe_model::object::Body;
use troupe_model::past::{ReadVersions, VersionPage};
use troupe_model::rewind::{FORGOTTEN, Moment, ResolveMoment};
use troupe_model::store::StoreError;
use troupe_model::{Json, Key, Object, Revision, Snapshot, Status, Timestamp, time};

use crate::inquiry::namespace_of;

/// Of the past versions that one question holds in memory.
const MAX_BYTES: usize = 128 << 20;

/// The part of the cluster that a question is about. What has no namespace is always in it.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Cluster,
    Namespaces(Vec<SmolStr>),
}

impl Scope {
    /// All that can bear on an object.
    pub fn around(key: &Key) -> Self {
        match namespace_of(key) {
            namespace if namespace.is_empty() => Self::Cluster,
            namespace => Self::Namespaces(vec![namespace.clone()]),
        }
    }
}

#[derive(Clone)]
pub struct State {
    /// Outside the scope that was asked for, a past one still shows the present.
    pub(crate) cluster: Snapshot,
    pub(crate) time: Timestamp,
    pub(crate) past: Option<Past>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Past {
    pub revision: Revision,
    /// Objects that existed, and whose values of then have been erased. They are left out.
    pub forgotten: BTreeSet<Key>,
    /// Namespaces whose history does not reach so far. They are left empty.
    pub cut: BTreeSet<SmolStr>,
}

impl Past {
    /// Whether the history can tell how an object was.
    pub fn knows(&self, key: &Key) -> bool {
        !self.forgotten.contains(key) && !self.cut.contains(&key.namespace)
    }
}

impl State {
    pub fn present(cluster: Snapshot, now: Timestamp) -> Self {
        Self { cluster, time: now, past: None }
    }

    pub fn is_past(&self) -> bool {
        self.past.is_some()
    }

    pub(crate) fn past_revision(&self) -> Option<Revision> {
        self.past.as_ref().map(|past| past.revision)
    }

    /// What this present state was at `time`. No time, or one that has yet to come, is the present.
    pub async fn at(&self, bus: &Bus, scope: &Scope, time: Option<Timestamp>) -> Result<Self, Status> {
        let Some(time) = time.filter(|time| *time < self.time) else { return Ok(self.clone()) };
        let namespaces = match scope {
            Scope::Cluster => vec![None],
            Scope::Namespaces(names) => names.iter().cloned().chain([SmolStr::default()]).map(Some).collect(),
        };
        let only = if let [Some(only), _] = &namespaces[..] { only.as_str() } else { "" };
        let revision = revision_at(bus, only, time).await?;
        let mut undoing =
            Undoing { cluster: self.cluster.clone(), past: Past { revision, ..Past::default() }, bytes: 0 };
        for namespace in namespaces {
            let mut next = Some(revision);
            while let Some(after) = next {
                let page = bus.ask(ReadVersions { namespace: namespace.clone(), revision, after }).await?;
                next = page.next;
                undoing.take(page)?;
            }
        }
        Ok(undoing.finish(time))
    }
}

/// The revision that was the latest at `time`, if the history of `namespace` reaches it.
pub(crate) async fn revision_at(bus: &Bus, namespace: &str, time: Timestamp) -> Result<Revision, Status> {
    match bus.ask(ResolveMoment { namespace: namespace.into(), moment: Moment::Time(time) }).await {
        Err(StoreError::Compacted { .. }) => {
            Err(Status::expired(format_args!("the history does not go back to {}", time::seconds(time))))
        }
        answer => Ok(answer?),
    }
}

/// Postgres has written a Secret anew, without its values, and with spaces that stored text does not have.
fn as_stored(redacted: &str) -> Result<Body, Status> {
    Ok(Object::encode(&serde_json::from_str(redacted).map_err(Status::internal)?))
}

struct Undoing {
    cluster: Snapshot,
    past: Past,
    bytes: usize,
}

impl Undoing {
    fn take(&mut self, page: VersionPage) -> Result<(), Status> {
        self.past.cut.extend(page.cut);
        for (key, version) in page.versions {
            let Some((revision, body)) = version else {
                self.remove(key);
                continue;
            };
            self.bytes += body.len();
            let body = if key.is::<Secret>() { as_stored(&body)? } else { body };
            let restored = self.cluster.apply(key.clone(), revision, Some(body)).after;
            if restored.is_some_and(|object| object.field(&[FORGOTTEN]).flag()) {
                self.past.forgotten.insert(key.clone());
                self.remove(key);
            }
        }
        match self.bytes > MAX_BYTES {
            true => Err(Status::too_large(format_args!("more than {} MiB have changed since then", MAX_BYTES >> 20))),
            false => Ok(()),
        }
    }

    fn remove(&mut self, key: Key) {
        self.cluster.apply(key, self.past.revision, None);
    }

    fn finish(mut self, time: Timestamp) -> State {
        let cluster = self.cluster.clone();
        for namespace in self.past.cut.clone() {
            // What is still known of the Namespaces stays, or their contents could not be found.
            let resources = cluster.resources().filter(|resource| !resource.is::<Namespace>());
            let objects = resources.flat_map(|resource| cluster.list(resource, Some(&namespace)));
            objects.for_each(|object| self.remove(object.key.clone()));
        }
        State { cluster: self.cluster, time, past: Some(self.past) }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::{Value, json};
    use troupe_kinds::fixture;

    use super::*;

    fn map(namespace: &str, name: &str, colour: &str) -> Value {
        let metadata = json!({"namespace": namespace, "name": name, "uid": name});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": colour}})
    }

    #[test]
    fn later_changes_are_undone_and_what_is_no_longer_known_is_left_out() {
        let now = ["same", "changed", "added", "erased"].map(|name| map("shop", name, "blue"));
        let cluster = fixture::cluster(now.into_iter().chain([map("busy", "unknown", "blue")]));
        let key = |name| Key::of::<ConfigMap>("shop", name);
        let was = |object: Value| Some((Revision(1), Object::encode(&object)));
        let mut erased = map("shop", "erased", "");
        erased.set(FORGOTTEN, true);
        let versions = vec![
            (key("changed"), was(map("shop", "changed", "red"))),
            (key("deleted"), was(map("shop", "deleted", "green"))),
            (key("added"), None),
            (key("erased"), was(erased)),
        ];
        let mut undoing = Undoing { cluster, past: Past::default(), bytes: 0 };
        undoing.take(VersionPage { versions, next: None, cut: vec!["busy".into()] }).unwrap();
        let then = undoing.finish(Timestamp::UNIX_EPOCH);
        let told = |it: &std::sync::Arc<Object>| format!("{} {}", it.key.name, it.field(&["data"])["colour"].text());
        let shown = Vec::from_iter(then.cluster.all::<ConfigMap>(None).map(told));
        assert_eq!(shown, ["changed red", "deleted green", "same blue"]);
        assert_eq!(then.past.unwrap().forgotten, BTreeSet::from([key("erased")]));
    }
}
