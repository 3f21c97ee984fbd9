//! Reads. All are served from the cache; the store is asked only for the head, or for the past.

pub mod filter;
pub mod list;
pub mod pieces;
mod table;
pub mod view;
pub mod watch;

use std::time::Duration;

use serde_json::json;
use troupe_model::store::{Change, ReadChanges, StoreError};
use troupe_model::{Object, Resource, Revision, Snapshot, Status};

use crate::api::Api;
use troupe_pipeline::registry::Served;

/// How long a read waits for a revision that does not exist yet.
const WAIT_FOR_FUTURE: Duration = Duration::from_secs(3);

/// A snapshot that is no older than `revision`, or with none given, than any answered write.
pub async fn no_older_than(api: &Api, served: &Served, revision: Option<Revision>) -> Result<Snapshot, Status> {
    let cache = &api.runtime.cache;
    let mut cluster = match revision {
        None => cache.catch_up().await?,
        Some(revision) => tokio::time::timeout(WAIT_FOR_FUTURE, cache.wait_for(revision)).await.map_err(|_| {
            let current = cache.revision().unwrap_or_default();
            Status::new(
                504,
                "Timeout",
                format_args!("Timeout: Too large resource version: {revision}, current: {current}"),
            )
            .with_cause("ResourceVersionTooLarge", "", "Too large resource version")
            .retry_after(1)
        })??,
    };
    if !served.kind.is_stored() {
        add_component_status(&mut cluster, &served.stored_as);
    }
    Ok(cluster)
}

/// ComponentStatus is read and never stored. The one component that it reports has just answered a read.
fn add_component_status(cluster: &mut Snapshot, resource: &Resource) {
    let status = json!({
        "apiVersion": "v1", "kind": "ComponentStatus", "metadata": {"name": "store", "uid": ""},
        "conditions": [{"type": "Healthy", "status": "True", "message": "ok"}],
    });
    cluster.apply(resource.key("", "store"), cluster.revision(), Some(Object::encode(&status)));
}

/// Reads a resource's changes from the log, page by page, up to a snapshot.
struct LogPages<'a> {
    api: &'a Api,
    resource: &'a Resource,
    after: Revision,
    until: Revision,
}

impl<'a> LogPages<'a> {
    fn since(api: &'a Api, resource: &'a Resource, after: Revision, cluster: &Snapshot) -> Self {
        Self { api, resource, after, until: cluster.changed_at(resource) }
    }

    async fn next_page(&mut self) -> Result<Option<Vec<Change>>, StoreError> {
        if self.after >= self.until {
            return Ok(None);
        }
        let page = self.api.runtime.bus.ask(ReadChanges { after: self.after, of: Some(self.resource.clone()) }).await?;
        let mut changes = page.whole(self.after)?.changes;
        self.after = changes.last().map_or(self.until, |change| change.revision);
        changes.retain(|change| change.revision <= self.until);
        Ok(Some(changes))
    }
}
