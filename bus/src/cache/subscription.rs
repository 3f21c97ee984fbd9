//! How watches follow the cluster: every change, in order, through a bounded queue.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc;
use troupe_model::{Event, Resource, Revision};

use super::Cache;
use super::audience::{Audience, Topic};

/// A subscriber that falls this many events behind is cut off.
pub(super) const LONGEST_BACKLOG: usize = 16_384;

type Wanted = Box<dyn Fn(&Event) -> bool + Send>;

#[derive(Default)]
pub(super) struct Subscribers {
    audiences: HashMap<Resource, Audience<Subscriber>>,
    last_id: u64,
}

struct Subscriber {
    wanted: Wanted,
    queue: mpsc::Sender<Arc<Event>>,
}

impl Subscribers {
    pub fn add(&mut self, cache: Cache, resource: Resource, clues: Vec<Vec<Topic>>, wanted: Wanted) -> Subscription {
        let (queue, events) = mpsc::channel(LONGEST_BACKLOG);
        self.last_id += 1;
        self.audiences.entry(resource.clone()).or_default().add(self.last_id, Subscriber { wanted, queue }, clues);
        Subscription { cache, resource, id: self.last_id, events }
    }

    pub fn deliver(&mut self, event: Event) {
        let Some(audience) = self.audiences.get_mut(&event.key.resource) else { return };
        let event = Arc::new(event);
        audience.tell(&event, |Subscriber { wanted, queue }| !wanted(&event) || queue.try_send(event.clone()).is_ok());
    }

    pub fn cut_off(&mut self) {
        self.audiences.clear();
    }
}

pub struct Subscription {
    cache: Cache,
    resource: Resource,
    id: u64,
    events: mpsc::Receiver<Arc<Event>>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let audiences = &mut self.cache.0.subscribers.lock().audiences;
        if let Some(audience) = audiences.get_mut(&self.resource) {
            audience.remove(self.id);
            if audience.is_empty() {
                audiences.remove(&self.resource);
            }
        }
    }
}

impl Subscription {
    /// Up to `limit` events, and at least one. None at all means cut off: what came before had no hole.
    pub async fn next(&mut self, limit: usize) -> Vec<Arc<Event>> {
        let mut events = Vec::new();
        self.events.recv_many(&mut events, limit).await;
        events
    }

    /// A revision up to which everything has been taken, if nothing is waiting. It makes a bookmark.
    pub fn caught_up_to(&self) -> Option<Revision> {
        // Events are queued before their revision is shown, so the revision must be read first.
        let revision = self.cache.revision();
        revision.filter(|_| !self.events.is_closed() && self.events.is_empty())
    }
}
