//! Lists. Every page of one list shows the same revision: the cache is rolled back to it with the log's previous values.

use std::collections::HashSet;
use std::sync::Arc;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use troupe_model::store::StoreError;
use troupe_model::{Json, Object, Resource, Revision, Snapshot, Status};

use super::filter::Filter;
use super::{Past, no_older_than};
use crate::api::Api;
use crate::registry::Served;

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
    filter: &Filter,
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

    let mut matching =
        cluster.list_after(&start, filter.namespace.is_some()).filter(|object| filter.matches(object)).peekable();
    let objects: Vec<_> = matching.by_ref().take(limit.unwrap_or(usize::MAX)).cloned().collect();
    let revision = exact.unwrap_or(cluster.revision());
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if let Some(last) = objects.last().filter(|_| matching.peek().is_some()) {
        let cursor = Cursor { revision, namespace: last.key.namespace.to_string(), name: last.key.name.to_string() };
        metadata.set("continue", BASE64_URL_SAFE_NO_PAD.encode(json!(cursor).to_string()));
        metadata.set("remainingItemCount", (!filter.has_selectors()).then(|| matching.count()));
    }
    Ok(Page { objects, metadata })
}

/// Puts `resource`, in this copy of the snapshot, back as it was at `revision`.
async fn roll_back(
    api: &Api,
    cluster: &mut Snapshot,
    resource: &Resource,
    revision: Revision,
) -> Result<(), StoreError> {
    let (mut past, mut restored) = (Past::since(api, resource, revision, cluster), HashSet::new());
    while let Some(changes) = past.next_page().await? {
        for change in changes.into_iter().filter(|change| restored.insert(change.key.clone())) {
            let (written_at, body) = change.previous.unzip();
            cluster.apply(change.key, written_at.unwrap_or(revision), body);
        }
    }
    Ok(())
}
