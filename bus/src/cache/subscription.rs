//! How watches follow the cluster: every change, in order, through a bounded queue.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc;
use troupe_model::{Delta, Resource, Revision};

use super::Cache;
use super::watcher_index::{Topic, WatcherIndex};

/// A subscriber that falls this many events behind is cut off.
pub(super) const MAX_BACKLOG_LENGTH: usize = 16_384;

type DeltaFilter = Box<dyn Fn(&Delta) -> bool + Send>;

#[derive(Default)]
pub(super) struct Subscribers {
    indexes: HashMap<Resource, WatcherIndex<Subscriber>>,
    last_id: u64,
}

struct Subscriber {
    wanted: DeltaFilter,
    queue: mpsc::Sender<Arc<Delta>>,
}

impl Subscribers {
    pub fn add(
        &mut self,
        cache: Cache,
        resource: Resource,
        clues: Vec<Vec<Topic>>,
        wanted: DeltaFilter,
    ) -> Subscription {
        let (queue, deltas) = mpsc::channel(MAX_BACKLOG_LENGTH);
        self.last_id += 1;
        self.indexes.entry(resource.clone()).or_default().add(self.last_id, Subscriber { wanted, queue }, clues);
        Subscription { cache, resource, id: self.last_id, deltas }
    }

    pub fn deliver(&mut self, delta: Delta) {
        let Some(watcher_index) = self.indexes.get_mut(&delta.key.resource) else { return };
        let delta = Arc::new(delta);
        watcher_index
            .tell(&delta, |Subscriber { wanted, queue }| !wanted(&delta) || queue.try_send(delta.clone()).is_ok());
    }

    pub fn cut_off(&mut self) {
        self.indexes.clear();
    }
}

pub struct Subscription {
    cache: Cache,
    resource: Resource,
    id: u64,
    deltas: mpsc::Receiver<Arc<Delta>>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let indexes = &mut self.cache.0.subscribers.lock().indexes;
        if let Some(watcher_index) = indexes.get_mut(&self.resource) {
            watcher_index.remove(self.id);
            if watcher_index.is_empty() {
                indexes.remove(&self.resource);
            }
        }
    }
}

impl Subscription {
    /// Up to `limit` events, and at least one. None at all means cut off: what came before had no hole.
    pub async fn next(&mut self, limit: usize) -> Vec<Arc<Delta>> {
        let mut deltas = Vec::new();
        self.deltas.recv_many(&mut deltas, limit).await;
        deltas
    }

    /// A revision up to which everything has been taken, if nothing is waiting. It makes a bookmark.
    pub fn caught_up_to(&self) -> Option<Revision> {
        // Events are queued before their revision is shown, so the revision must be read first.
        let revision = self.cache.revision();
        revision.filter(|_| !self.deltas.is_closed() && self.deltas.is_empty())
    }
}
