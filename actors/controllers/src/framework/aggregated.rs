//! A snapshot with aggregated API servers' objects laid over it, on which a controller decides as on any other.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;
use smol_str::SmolStr;
use troupe_model::aggregation::{AggregatedObjects, Listing};
use troupe_model::kinds::CRDS;
use troupe_model::{Json, Object, Revision, Snapshot};

pub struct Aggregated {
    /// Each resource that was listed has a CRD in it, so that its kind is known, and those that were not have none.
    pub cluster: Snapshot,
    /// Only their metadata.
    pub objects: Vec<Arc<Object>>,
    /// Those of the resources that were listed.
    pub groups: HashSet<SmolStr>,
    /// False if a resource is left out, as when its backend is down.
    pub is_complete: bool,
}

impl Aggregated {
    /// `cluster` must be from after the listing, so that a local owner which it lacks is gone and not merely new.
    pub fn over(mut cluster: Snapshot, listed: AggregatedObjects) -> Self {
        let groups = listed.listings.iter().map(|listing| listing.resource.group.clone()).collect();
        let mut objects = Vec::new();
        for Listing { resource, api_version, kind, namespaced, objects: listed } in listed.listings {
            let scope = if namespaced { "Namespaced" } else { "Cluster" };
            let crd = json!({"metadata": {"uid": ""}, "spec": {"scope": scope, "names": {"kind": kind}}});
            cluster.apply(CRDS.key("", &resource.to_string()), Revision::default(), Some(Object::encode(&crd)));
            for metadata in listed {
                let key = resource.key(metadata["namespace"].text(), metadata["name"].text());
                // An action on an object whose version is no number assumes only its UID.
                let revision = Revision::parse(metadata["resourceVersion"].text()).unwrap_or_default();
                let body = Object::encode(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
                objects.extend(cluster.apply(key, revision, Some(body)).after);
            }
        }
        Self { cluster, objects, groups, is_complete: listed.is_complete }
    }
}
