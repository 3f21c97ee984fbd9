//! Publishes the log to JetStream, in revision order.
//!
//! Stores hand it what they commit. Whenever that is not simply what comes next, it reads the log instead.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use troupe_bus::Bus;
use troupe_bus::stream::Publisher;
use troupe_model::Revision;
use troupe_model::request::Request;
use troupe_model::store::{Change, ReadChanges, ReadHead, StoreError};

use crate::database::Database;
use crate::reads;

/// How far back a stream that has lost its end is filled in. Start-up thus takes no longer for a long history.
const MOST_REPUBLISHED: i64 = 4096;
/// A store may die between its commit and its hint, so the log is read this often even when no hint comes.
const QUIET_CHECK: Duration = Duration::from_secs(10);
const MOST_HINTS: usize = 64;

/// A store's hint to whichever relay holds the lease.
#[derive(Serialize, Deserialize)]
pub struct Committed {
    pub changes: Vec<Change>,
    pub head: Revision,
}

impl Request for Committed {
    const SUBJECT: &'static str = "troupe.store.committed";
    type Reply = ();
}

pub async fn run(bus: &Bus, database: &Arc<Database>) -> Result<Infallible, StoreError> {
    let (hint, hints) = mpsc::channel(MOST_HINTS);
    // A hint that is dropped shows as a hole in the next one.
    let listen = bus.heed(move |committed| drop(hint.try_send(committed)));
    tokio::select! {
        ended = listen => Ok(ended?),
        ended = bus.while_connected(publish(bus, database, hints)) => ended?,
    }
}

async fn publish(
    bus: &Bus,
    database: &Arc<Database>,
    mut hints: mpsc::Receiver<Committed>,
) -> Result<Infallible, StoreError> {
    let (mut publisher, stream_end) = Publisher::open(bus).await?;
    let head = reads::head(database.clone(), ReadHead).await?;
    let mut published = stream_end.unwrap_or_default().clamp(Revision(head.0 - MOST_REPUBLISHED), head);
    let mut behind = true;
    loop {
        let (mut changes, head) = if behind {
            match reads::changes(database.clone(), ReadChanges { after: published, of: None }).await {
                Err(StoreError::Compacted { oldest, .. }) => {
                    published = oldest;
                    continue;
                }
                page => page.map(|page| (page.changes, page.head))?,
            }
        } else if let Ok(Some(hint)) = tokio::time::timeout(QUIET_CHECK, hints.recv()).await {
            (hint.changes, hint.head)
        } else {
            behind = true;
            continue;
        };
        changes.retain(|change| change.revision > published);
        if let (Some(first), Some(last)) = (changes.first(), changes.last())
            && first.revision == published.next()
        {
            publisher.publish(&changes).await?;
            published = last.revision;
        }
        behind = published < head;
    }
}
