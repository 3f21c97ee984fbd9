//! Lists. Every page of one list shows the same revision: the cache is rolled back to it with the log's previous values.

use std::collections::HashSet;
use std::sync::Arc;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use troupe_model::store::StoreError;
use troupe_model::{Json, Key, Object, Resource, Revision, Snapshot, Status};

use super::filter::ListFilter;
use super::{LogPages, no_older_than};
use crate::api::Api;
use troupe_pipeline::registry::Served;

/// Which state of the cluster to list.
pub enum Moment {
    Latest,
    NoOlderThan(Revision),
    Exactly(Revision),
    Continuing(Cursor),
}

/// Where a page ended. Clients hold it as an opaque `continue` token.
#[derive(Serialize, Deserialize)]
pub struct Cursor {
    revision: Revision,
    namespace: String,
    name: String,
}

impl Cursor {
    pub fn decode(token: &str) -> Result<Self, Status> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
        serde_json::from_slice(&json)
            .map_err(|_| Status::bad_request("invalid continue token: continue key is not valid"))
    }
}

pub struct Page {
    pub objects: Vec<Arc<Object>>,
    /// The list's own `metadata`.
    pub metadata: Value,
}

pub async fn list(
    api: &Api,
    served: &Served,
    filter: &ListFilter,
    moment: Moment,
    limit: Option<usize>,
) -> Result<Page, Status> {
    let resource = &served.stored_as;
    let mut start = resource.key(filter.namespace.as_deref().unwrap_or_default(), "");
    let (earliest, exact) = match &moment {
        Moment::Latest => (None, None),
        Moment::NoOlderThan(revision) => (Some(*revision), None),
        Moment::Exactly(revision) | Moment::Continuing(Cursor { revision, .. }) => (Some(*revision), Some(*revision)),
    };
    let mut cluster = no_older_than(api, served, earliest).await?;
    if let Some(revision) = exact {
        roll_back(api, &mut cluster, resource, revision).await.map_err(|error| match (&moment, error) {
            (Moment::Continuing(_), StoreError::Compacted { .. }) => Status::expired("The provided continue parameter is too old to display a consistent list result. You can start a new list without the continue parameter."),
            (_, error) => error.into(),
        })?;
    }
    if let Moment::Continuing(cursor) = &moment {
        // The request's namespace is what was authorized, whatever the token says.
        start = resource.key(filter.namespace.as_deref().unwrap_or(&cursor.namespace), &cursor.name);
    }

    let mut rest = in_order(&cluster, &start, filter.namespace.is_some());
    let matching = rest.by_ref().filter(|object| filter.matches(object));
    let objects: Vec<_> = matching.take(limit.unwrap_or(usize::MAX)).cloned().collect();
    let revision = exact.unwrap_or(cluster.revision());
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if let Some(last) = objects.last().filter(|_| rest.next().is_some()) {
        let cursor = Cursor { revision, namespace: last.key.namespace.to_string(), name: last.key.name.to_string() };
        metadata.set("continue", BASE64_URL_SAFE_NO_PAD.encode(json!(cursor).to_string()));
        metadata.set("remainingItemCount", (!filter.has_selectors()).then(|| 1 + rest.count()));
    }
    Ok(Page { objects, metadata })
}

/// The objects after `start`: to the end of its namespace if `confined`, else to the last.
///
/// Clients know the order of `namespace/name` as one string, in which `a-b` comes before `a`.
pub fn in_order<'a>(
    cluster: &'a Snapshot,
    start: &Key,
    confined: bool,
) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
    let resource = start.resource.clone();
    let mut later = Vec::new();
    if !confined {
        let first_beyond = |namespace: &str| {
            // No text sorts between a namespace and that name with one more NUL.
            cluster
                .list_after(&resource.key(&format!("{namespace}\0"), ""), false)
                .next()
                .map(|object| &object.key.namespace)
        };
        let place = |namespace: &str| format!("{namespace}/");
        later.extend(std::iter::successors(first_beyond(""), |namespace| first_beyond(namespace)));
        later.retain(|namespace| start.namespace.is_empty() || place(namespace) > place(&start.namespace));
        later.sort_by_cached_key(|namespace| place(namespace));
    }
    let others = later.into_iter().flat_map(move |namespace| cluster.list(&resource, Some(namespace)));
    cluster.list_after(start, true).chain(others)
}

/// Puts `resource`, in this copy of the snapshot, back as it was at `revision`.
async fn roll_back(
    api: &Api,
    cluster: &mut Snapshot,
    resource: &Resource,
    revision: Revision,
) -> Result<(), StoreError> {
    let mut past = LogPages::since(api, resource, revision, cluster);
    let mut restored = HashSet::new();
    while let Some(changes) = past.next_page().await? {
        for change in changes.into_iter().filter(|change| restored.insert(change.key.clone())) {
            let (written_at, body) = change.previous.unzip();
            cluster.apply(change.key, written_at.unwrap_or(revision), body);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use troupe_kinds::fixture;

    use super::*;

    #[test]
    fn a_list_goes_on_from_any_object_in_the_order_of_whole_paths() {
        let paths = [("a-b", "x"), ("a-b", "y"), ("a", "x"), ("ab", "x")];
        let secret = |(namespace, name)| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}});
        let cluster = fixture::cluster(paths.map(secret));
        for (done, (namespace, name)) in [("", "")].into_iter().chain(paths).enumerate() {
            let rest = in_order(&cluster, &Key::of::<Secret>(namespace, name), false);
            assert_eq!(
                rest.map(|object| (&*object.key.namespace, &*object.key.name)).collect::<Vec<_>>(),
                paths[done..]
            );
        }
    }
}
