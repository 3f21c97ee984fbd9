//! How watches follow the cluster: every change, in order, through a bounded queue.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc;
use troupe_model::{Event, Resource, Revision};

use super::Cache;

/// A subscriber that falls this many events behind is cut off.
pub(super) const LONGEST_BACKLOG: usize = 16_384;

type Wanted = Box<dyn Fn(&Event) -> bool + Send>;

#[derive(Default)]
pub(super) struct Subscribers(HashMap<Resource, Vec<Subscriber>>);

struct Subscriber {
    wanted: Wanted,
    queue: mpsc::Sender<Arc<Event>>,
}

impl Subscribers {
    pub fn add(&mut self, resource: Resource, wanted: Wanted) -> mpsc::Receiver<Arc<Event>> {
        let (queue, events) = mpsc::channel(LONGEST_BACKLOG);
        let subscribers = self.0.entry(resource).or_default();
        subscribers.retain(|subscriber| !subscriber.queue.is_closed());
        subscribers.push(Subscriber { wanted, queue });
        events
    }

    pub fn deliver(&mut self, event: Event) {
        let Some(subscribers) = self.0.get_mut(&event.key.resource) else { return };
        let event = Arc::new(event);
        subscribers.retain(|Subscriber { wanted, queue }| {
            !queue.is_closed() && (!wanted(&event) || queue.try_send(event.clone()).is_ok())
        });
    }
}

pub struct Subscription {
    cache: Cache,
    events: mpsc::Receiver<Arc<Event>>,
}

impl Subscription {
    pub(super) fn new(cache: Cache, events: mpsc::Receiver<Arc<Event>>) -> Self {
        Self { cache, events }
    }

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
