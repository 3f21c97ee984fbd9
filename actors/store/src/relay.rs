//! Publishes the log to JetStream, in revision order.
//!
//! Stores hand it what they commit. Whenever that is not simply what comes next, it reads the log instead.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use troupe_bus::stream::ChangePublisher;
use troupe_bus::{Feeder, Runtime};
use troupe_model::Revision;
use troupe_model::request::Request;
use troupe_model::store::{Change, ReadChanges, ReadHead, StoreError};

use crate::database::Database;
use crate::reads;

/// How far back a stream that has lost its end is filled in. Start-up thus takes no longer for a long history.
const MAX_REPUBLISHED: i64 = 4096;
/// A store may die between its commit and its notification, so the log is read this often even when no notification comes.
const QUIET_CHECK: Duration = Duration::from_secs(10);
const MAX_NOTIFICATIONS: usize = 64;

/// A store's notification to whichever relay holds the lease.
#[derive(Serialize, Deserialize)]
pub struct Committed {
    pub changes: Vec<Change>,
    pub head: Revision,
}

impl Request for Committed {
    const SUBJECT: &'static str = "troupe.store.committed";
    type Reply = ();
}

pub async fn run(runtime: &Runtime, database: &Arc<Database>) -> Result<Infallible, StoreError> {
    let bus = &runtime.bus;
    let (notification, notifications) = mpsc::channel(MAX_NOTIFICATIONS);
    // A notification that is dropped shows as a hole in the next one.
    let listen = bus.heed(move |committed| drop(notification.try_send(committed)));
    tokio::select! {
        ended = listen => Ok(ended?),
        ended = bus.while_connected(publish(runtime, database, notifications)) => ended?,
    }
}

async fn publish(
    Runtime { bus, cache, .. }: &Runtime,
    database: &Arc<Database>,
    mut notifications: mpsc::Receiver<Committed>,
) -> Result<Infallible, StoreError> {
    let (mut publisher, stream_end) = ChangePublisher::open(bus).await?;
    let head = reads::head(database.clone(), ReadHead).await?;
    let mut published = stream_end.unwrap_or_default().clamp(Revision(head.0 - MAX_REPUBLISHED), head);
    let own_cache = Feeder::new(cache);
    let mut behind = true;
    loop {
        let (mut changes, head) = if behind {
            let page = reads::changes(database.clone(), ReadChanges { after: published, of: None }).await;
            match page.and_then(|page| page.whole(published)) {
                Err(StoreError::Compacted { oldest, .. }) => {
                    published = oldest;
                    continue;
                }
                page => page.map(|page| (page.changes, page.head))?,
            }
        } else if let Ok(Some(notification)) = tokio::time::timeout(QUIET_CHECK, notifications.recv()).await {
            (notification.changes, notification.head)
        } else {
            behind = true;
            continue;
        };
        changes.retain(|change| change.revision > published);
        if let (Some(first), Some(last)) = (changes.first(), changes.last())
            && first.revision == published.next()
        {
            own_cache.feed(changes.clone());
            publisher.publish(&changes).await?;
            published = last.revision;
        }
        behind = published < head;
    }
}
