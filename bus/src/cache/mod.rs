//! One process's copy of the cluster, shared by all of its actors.
//!
//! It only ever moves from one revision to the next, or to a whole new load, so every snapshot that it hands out is
//! a state that the store really had.

mod filler;
mod follower;
mod head;
mod subscription;
mod view;
mod watcher_index;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use troupe_model::store::{Change, StoreError};
use troupe_model::{Delta, Key, Resource, Revision, Snapshot};

pub use self::filler::Feeder;
pub use self::follower::{Deltas, Follower};
use self::head::HeadReader;
use self::subscription::Subscribers;
pub use self::subscription::Subscription;
pub use self::watcher_index::Topic;
use crate::{Bus, Supervisor};

/// How long a waiter leaves it to the stream before it has the store asked.
const STREAM_TIMEOUT: Duration = Duration::from_millis(25);
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Cache(Arc<CacheState>);

struct CacheState {
    /// `None` until the first load.
    latest: watch::Sender<Option<Snapshot>>,
    /// Also the lock that makes one writer at a time.
    subscribers: Mutex<Subscribers>,
    fill: Notify,
    /// The latest revision that anyone has had to wait for.
    awaited: AtomicI64,
    revoked: CancellationToken,
    listening: AtomicBool,
    /// How many [`Feeder`]s there are.
    feeders: watch::Sender<usize>,
    head: HeadReader,
}

impl Cache {
    pub(crate) fn start(bus: &Bus, supervisor: &Supervisor) -> Self {
        let cache = Self::empty(HeadReader::start(bus, supervisor));
        let state = (cache.clone(), bus.clone());
        if bus.is_node() {
            supervisor.spawn("cache/view", state, |(cache, bus)| view::follow(cache, bus));
        } else {
            supervisor.spawn("cache/filler", state.clone(), |(cache, bus)| filler::fill(cache, bus));
            supervisor.spawn("cache/listener", state, |(cache, bus)| filler::listen(cache, bus));
        }
        cache
    }

    fn empty(head: HeadReader) -> Self {
        Self(Arc::new(CacheState {
            latest: watch::Sender::new(None),
            subscribers: Mutex::default(),
            fill: Notify::new(),
            awaited: AtomicI64::default(),
            revoked: CancellationToken::new(),
            listening: AtomicBool::new(false),
            feeders: watch::Sender::new(0),
            head,
        }))
    }

    /// The latest snapshot, which may be behind the store. It waits only for the first load.
    pub async fn snapshot(&self) -> Snapshot {
        self.reaches(Revision::default()).await
    }

    /// The revision reached, once loaded.
    pub fn revision(&self) -> Option<Revision> {
        self.0.latest.borrow().as_ref().map(Snapshot::revision)
    }

    /// A snapshot at `revision` or later.
    pub async fn wait_for(&self, revision: Revision) -> Result<Snapshot, StoreError> {
        let timeout = if self.hears_of_changes() { STREAM_TIMEOUT } else { Duration::ZERO };
        if let Ok(snapshot) = tokio::time::timeout(timeout, self.reaches(revision)).await {
            return Ok(snapshot);
        }
        self.0.awaited.fetch_max(revision.0, Ordering::Relaxed);
        self.0.fill.notify_one();
        let late = |_| StoreError::Unavailable(format!("the cache has not reached revision {revision}"));
        tokio::time::timeout(WAIT_TIMEOUT, self.reaches(revision)).await.map_err(late)
    }

    /// A snapshot that shows every write answered before this call, by any process.
    pub async fn catch_up(&self) -> Result<Snapshot, StoreError> {
        self.wait_for(self.0.head.read().await?).await
    }

    /// Resolves when this process is a joined node and learns that its Node has been deleted.
    pub async fn revoked(&self) {
        self.0.revoked.cancelled().await;
    }

    /// Follows the `wanted` resources. It cannot fall behind: changes that pile up are merged.
    pub fn follow(&self, wanted: impl Fn(&Resource) -> bool + Send + Sync + 'static) -> Follower {
        Follower::new(self.0.latest.subscribe(), Box::new(wanted))
    }

    /// Waits for a snapshot of which `holds` is true. It looks again only when the object at one of `keys` has changed.
    pub async fn until<const N: usize>(&self, keys: [Key; N], holds: impl Fn(&Snapshot) -> bool) {
        let mut latest = self.0.latest.subscribe();
        let mut looked_at = None;
        loop {
            let cluster = latest.borrow_and_update().clone();
            if let Some(cluster) = cluster {
                let revisions = keys.each_ref().map(|key| cluster.get(key).map(|object| object.revision));
                if looked_at.replace(revisions) != Some(revisions) && holds(&cluster) {
                    return;
                }
            }
            // The sender lives as long as `self`, so this cannot fail.
            let _ = latest.changed().await;
        }
    }

    /// The latest snapshot, and every later change to `resource` that is `wanted`, one by one and in order.
    ///
    /// Each of `clues` lists topics of which every wanted object has one. They spare `wanted` most events.
    pub async fn subscribe(
        &self,
        resource: Resource,
        clues: Vec<Vec<Topic>>,
        wanted: impl Fn(&Delta) -> bool + Send + 'static,
    ) -> (Snapshot, Subscription) {
        let loaded = self.snapshot().await;
        let mut subscribers = self.0.subscribers.lock();
        let snapshot = self.0.latest.borrow().clone().unwrap_or(loaded);
        (snapshot, subscribers.add(self.clone(), resource, clues, Box::new(wanted)))
    }

    /// A snapshot at `revision` or later, however long that takes.
    pub async fn reaches(&self, revision: Revision) -> Snapshot {
        let mut latest = self.0.latest.subscribe();
        loop {
            if let Some(snapshot) = latest.borrow_and_update().as_ref().filter(|found| found.revision() >= revision) {
                return snapshot.clone();
            }
            // The sender lives as long as `self`, so this cannot fail.
            let _ = latest.changed().await;
        }
    }

    /// Whether changes come without being asked for.
    fn hears_of_changes(&self) -> bool {
        self.0.listening.load(Ordering::Relaxed) || *self.0.feeders.borrow() > 0
    }

    /// Applies the changes that come next, and skips repeats. False if there is a hole before or among them.
    fn apply(&self, changes: Vec<Change>) -> bool {
        let mut subscribers = self.0.subscribers.lock();
        let Some(mut snapshot) = self.0.latest.borrow().clone() else { return false };
        let began_at = snapshot.revision();
        let mut whole = true;
        for change in changes {
            if change.revision > snapshot.revision().next() {
                whole = false;
                break;
            } else if change.revision > snapshot.revision() {
                subscribers.deliver(snapshot.apply(change.key, change.revision, change.body));
            }
        }
        if snapshot.revision() > began_at {
            self.0.latest.send_replace(Some(snapshot));
        }
        whole
    }

    /// Swaps in a whole load. Subscribers would miss the changes in between, so they are cut off.
    fn replace(&self, snapshot: Snapshot) {
        let mut subscribers = self.0.subscribers.lock();
        if self.revision().is_none_or(|reached| reached < snapshot.revision()) {
            subscribers.cut_off();
            self.0.latest.send_replace(Some(snapshot));
        }
    }
}

#[cfg(test)]
mod tests;
