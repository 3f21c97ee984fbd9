//! Clusters made from plain JSON, for the table tests of every actor.

use std::sync::Arc;

use serde_json::Value;
use troupe_model::kinds::group_of;
use troupe_model::{Json, Object, Resource, Snapshot};

use crate::resource_of;

/// A cluster that holds `objects`, written in order. See [`put`].
pub fn cluster(objects: impl IntoIterator<Item = Value>) -> Snapshot {
    let mut cluster = Snapshot::default();
    for object in objects {
        put(&mut cluster, object);
    }
    cluster
}

/// Writes `object` at the next revision. Its UID defaults to `uid-NAME`, and its namespace to `default`.
pub fn put(cluster: &mut Snapshot, mut object: Value) -> Arc<Object> {
    let group = group_of(object["apiVersion"].text());
    let kind = object["kind"].text();
    let (resource, namespaced) = resource_of(cluster, group, kind)
        .unwrap_or_else(|| (Resource::new(group, &format!("{}s", kind.to_lowercase())), true));
    let metadata = object.slot("metadata");
    metadata.set_default("uid", format!("uid-{}", metadata["name"].text()));
    if namespaced {
        metadata.set_default("namespace", "default");
    }
    let key = resource.key(metadata["namespace"].text(), metadata["name"].text());
    let revision = cluster.revision().next();
    let body = Object::encode(&object);
    cluster.apply(key.clone(), revision, Some(body.clone()));
    Arc::new(Object::new(key, revision, body))
}
