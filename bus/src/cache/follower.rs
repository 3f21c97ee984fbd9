//! How actors follow the cluster: by the difference between two snapshots.
//!
//! There is no queue to overflow, and the first load, a burst and a reload after an outage are all the same case.

use tokio::sync::watch;
use troupe_model::{Delta, Resource, Snapshot};

type ResourceFilter = Box<dyn Fn(&Resource) -> bool + Send + Sync>;

pub struct Follower {
    latest: watch::Receiver<Option<Snapshot>>,
    wanted: ResourceFilter,
    seen: Option<Snapshot>,
}

pub struct Deltas {
    /// One for each key that differs from the last time.
    pub deltas: Vec<Delta>,
    /// The cluster after all of them.
    pub cluster: Snapshot,
}

impl Follower {
    pub(super) fn new(latest: watch::Receiver<Option<Snapshot>>, wanted: ResourceFilter) -> Self {
        Self { latest, wanted, seen: None }
    }

    /// Waits for changes. The first call gives every object as new, even if there is none. Safe to cancel.
    pub async fn next(&mut self) -> Deltas {
        loop {
            if let Some(changes) = self.try_next() {
                return changes;
            }
            if self.latest.changed().await.is_err() {
                // The cache is gone, so nothing will ever change.
                std::future::pending::<()>().await;
            }
        }
    }

    /// The changes that are there already, if any.
    pub fn try_next(&mut self) -> Option<Deltas> {
        let cluster = self.latest.borrow_and_update().clone()?;
        let seen = self.seen.replace(cluster.clone());
        let first = seen.is_none();
        let deltas = cluster.changes_since(&seen.unwrap_or_default(), &self.wanted);
        (first || !deltas.is_empty()).then_some(Deltas { deltas, cluster })
    }
}
