//! Lists. Every page of one list shows the same revision: the cache is rolled back to it with the log's previous values.

use std::collections::HashSet;
use std::sync::Arc;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use troupe_model::store::StoreError;
use troupe_model::{Json, Key, Object, Revision, Snapshot, Status};

use super::filter::ListFilter;
use super::{LogPages, no_older_than};
use crate::api::Api;
use troupe_pipeline::registry::Served;

/// How many objects are held against the selectors at once, which may take a call to a conversion webhook.
const SELECTED_AT_ONCE: usize = 500;
const TOKEN_EXPIRED: &str = "The provided continue parameter is too old to display a consistent list result. You can \
    start a new list without the continue parameter, or use the continue token in this response to retrieve the \
    remainder of the results. The list will then be inconsistent: its later pages show later changes.";

/// Which state of the cluster to list.
pub enum Moment {
    Latest,
    NoOlderThan(Revision),
    Exactly(Revision),
    Continuing(Cursor),
}

/// Where a page ended. Clients hold it as an opaque `continue` token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    /// `None` goes on at the latest revision, because that of the earlier pages has expired.
    revision: Option<Revision>,
    namespace: String,
    name: String,
}

impl Cursor {
    pub fn decode(token: &str) -> Result<Self, Status> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
        serde_json::from_slice(&json)
            .map_err(|_| Status::bad_request("invalid continue token: continue key is not valid"))
    }

    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string())
    }
}

pub enum ListError {
    Refused(Status),
    /// The log no longer has the revision of the earlier pages. `token` goes on from the same object without it.
    Expired {
        status: Status,
        token: String,
    },
}

impl From<Status> for ListError {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

impl From<ListError> for Status {
    fn from(error: ListError) -> Self {
        let (ListError::Refused(status) | ListError::Expired { status, .. }) = error;
        status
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
) -> Result<Page, ListError> {
    let resource = &served.stored_as;
    let mut start = resource.key(filter.namespace.as_deref().unwrap_or_default(), "");
    let (earliest, exact) = match &moment {
        Moment::Latest => (None, None),
        Moment::NoOlderThan(revision) => (Some(*revision), None),
        Moment::Exactly(revision) => (Some(*revision), Some(*revision)),
        Moment::Continuing(cursor) => (cursor.revision, cursor.revision),
    };
    let mut cluster = no_older_than(api, served, earliest).await?;
    if let Some(revision) = exact {
        let mut past = LogPages::since(api, resource, revision, &cluster);
        if matches!(moment, Moment::Continuing(_)) {
            // A token expires with its revision, even if nothing of this resource has changed since.
            past.until = cluster.revision();
        }
        roll_back(&mut cluster, past).await.map_err(|error| match (&moment, error) {
            (Moment::Continuing(cursor), StoreError::Compacted { .. }) => ListError::Expired {
                status: Status::expired(TOKEN_EXPIRED),
                token: Cursor { revision: None, ..cursor.clone() }.encode(),
            },
            (_, error) => ListError::Refused(error.into()),
        })?;
    }
    if let Moment::Continuing(cursor) = &moment {
        // The request's namespace is what was authorized, whatever the token says.
        start = resource.key(filter.namespace.as_deref().unwrap_or(&cursor.namespace), &cursor.name);
    }

    let mut rest = in_order(&cluster, &start, filter.namespace.is_some());
    let mut objects = Vec::new();
    loop {
        let room = limit.map_or(usize::MAX, |limit| limit - objects.len()).min(SELECTED_AT_ONCE);
        let candidates: Vec<_> = rest.by_ref().filter(|object| filter.may_match(object)).take(room).collect();
        if candidates.is_empty() {
            break;
        }
        objects.extend(filter.select(api, served, &candidates).await?.into_iter().flatten());
    }
    let revision = exact.unwrap_or(cluster.revision());
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if let Some(last) = objects.last().filter(|_| rest.next().is_some()) {
        let Key { namespace, name, .. } = &last.key;
        let cursor = Cursor { revision: Some(revision), namespace: namespace.to_string(), name: name.to_string() };
        metadata.set("continue", cursor.encode());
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
) -> impl Iterator<Item = &'a Arc<Object>> + Send + use<'a> {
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

/// Undoes the changes of `past` in this copy of the snapshot.
async fn roll_back(cluster: &mut Snapshot, mut past: LogPages<'_>) -> Result<(), StoreError> {
    let revision = past.after;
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
