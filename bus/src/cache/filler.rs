//! The cache's sources: the stream or its publisher while their changes are whole, and the store when they are not.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;
use troupe_model::store::{Change, ReadChanges, ReadObjects, StoreError};
use troupe_model::{Key, Revision, Snapshot};

use super::Cache;
use crate::{Bus, BusError, stream};

/// A lost last message leaves no hole to notice, so the store is asked this often even when all seems well.
const QUIET_CHECK: Duration = Duration::from_secs(10);
/// A feeder asks the store itself.
const CHECK_BESIDE_FEEDER: Duration = Duration::from_secs(65);
const CHECK_WITHOUT_STREAM: Duration = Duration::from_millis(250);
/// For this long a store that does not answer is no failure.
const STORE_START: Duration = Duration::from_secs(30);

/// The publisher's way into the cache of its own process, which meanwhile takes no copy from the stream.
pub struct Feeder(Cache);

impl Feeder {
    pub fn new(cache: &Cache) -> Self {
        cache.0.feeders.send_modify(|count| *count += 1);
        cache.0.fill.notify_one();
        Self(cache.clone())
    }

    pub fn feed(&self, changes: Vec<Change>) {
        if !self.0.apply(changes) {
            self.0.0.fill.notify_one();
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.0.0.feeders.send_modify(|count| *count -= 1);
        self.0.0.fill.notify_one();
    }
}

pub async fn listen(cache: Cache, bus: Bus) -> Result<Infallible, BusError> {
    let shared = &cache.0;
    let mut feeders = shared.feeders.subscribe();
    loop {
        // The sender lives as long as the cache, so neither wait can fail.
        let _ = feeders.wait_for(|count| *count == 0).await;
        let heard = bus.while_connected(stream::listen(&bus, |changes| {
            let just_began = !shared.listening.swap(true, Ordering::Relaxed);
            if !cache.apply(changes) || just_began {
                shared.fill.notify_one();
            }
        }));
        let ended = tokio::select! {
            ended = heard => Some(ended),
            _ = feeders.wait_for(|count| *count > 0) => None,
        };
        shared.listening.store(false, Ordering::Relaxed);
        shared.fill.notify_one();
        if let Some(ended) = ended {
            return ended?;
        }
    }
}

pub async fn fill(cache: Cache, bus: Bus) -> Result<Infallible, StoreError> {
    let began = Instant::now();
    loop {
        let Some(after) = cache.revision() else {
            match load(&bus).await {
                Ok(loaded) => cache.replace(loaded),
                Err(error) if began.elapsed() > STORE_START => return Err(error),
                // The store may be starting, in this very process. Whoever first needs the cache ends the wait.
                Err(_) => drop(tokio::time::timeout(CHECK_WITHOUT_STREAM, cache.0.fill.notified()).await),
            }
            continue;
        };
        match bus.ask(ReadChanges { after, of: None }).await.and_then(|page| page.whole(after)) {
            Ok(page) => {
                if !cache.apply(page.changes) {
                    return Err(StoreError::Refused(format!("the log has a hole after revision {after}")));
                } else if cache.revision() >= Some(page.head) {
                    let _ = tokio::time::timeout(between_checks(&cache), cache.0.fill.notified()).await;
                }
            }
            Err(StoreError::Compacted { .. }) => cache.replace(load(&bus).await?),
            Err(error) => return Err(error),
        }
    }
}

fn between_checks(cache: &Cache) -> Duration {
    if *cache.0.feeders.borrow() > 0 {
        CHECK_BESIDE_FEEDER
    } else if cache.hears_of_changes() {
        QUIET_CHECK
    } else {
        CHECK_WITHOUT_STREAM
    }
}

/// Reads every object, into a snapshot that nobody sees until it is whole.
///
/// The pages are read at different revisions, so that no long transaction is needed. Replaying the log from the first
/// of them to the last brings them all to one.
async fn load(bus: &Bus) -> Result<Snapshot, StoreError> {
    let mut snapshot = Snapshot::default();
    let mut after = Key::default();
    let mut first_head: Option<Revision> = None;
    let mut last_head = loop {
        let page = bus.ask(ReadObjects { after }).await?;
        first_head.get_or_insert(page.head);
        let Some((last, ..)) = page.objects.last() else { break page.head };
        after = last.clone();
        for (key, revision, body) in page.objects {
            snapshot.apply(key, revision, Some(body));
        }
    };
    let mut reached = first_head.unwrap_or(last_head);
    while reached < last_head {
        let page = bus.ask(ReadChanges { after: reached, of: None }).await?;
        if page.forgotten.is_some() {
            // Going on to the change that replaces it spares a new load, which another `forget` could spoil again.
            last_head = page.head;
        }
        reached = page.changes.last().map_or(last_head, |change| change.revision);
        for change in page.changes {
            snapshot.apply(change.key, change.revision, change.body);
        }
    }
    snapshot.loaded_at(reached);
    Ok(snapshot)
}
