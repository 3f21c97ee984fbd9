//! How actors follow the cluster: by the difference between two snapshots.
//!
//! There is no queue to overflow, and the first load, a burst and a reload after an outage are all the same case.

use tokio::sync::watch;
use troupe_model::{Event, Resource, Snapshot};

type Wanted = Box<dyn Fn(&Resource) -> bool + Send + Sync>;

pub struct Follower {
    latest: watch::Receiver<Option<Snapshot>>,
    wanted: Wanted,
    seen: Option<Snapshot>,
}

pub struct Changes {
    /// One for each key that differs from the last time.
    pub events: Vec<Event>,
    /// The cluster after all of them.
    pub cluster: Snapshot,
}

impl Follower {
    pub(super) fn new(latest: watch::Receiver<Option<Snapshot>>, wanted: Wanted) -> Self {
        Self { latest, wanted, seen: None }
    }

    /// Waits for changes. The first call gives every object as new, even if there is none. Safe to cancel.
    pub async fn next(&mut self) -> Changes {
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
    pub fn try_next(&mut self) -> Option<Changes> {
        let cluster = self.latest.borrow_and_update().clone()?;
        let seen = self.seen.replace(cluster.clone());
        let first = seen.is_none();
        let events = cluster.changes_since(&seen.unwrap_or_default(), &self.wanted);
        (first || !events.is_empty()).then_some(Changes { events, cluster })
    }
}
