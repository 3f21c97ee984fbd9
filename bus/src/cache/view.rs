//! The source of a joined node's cache: the objects that it may see, page by page from an api actor.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;
use troupe_model::node::{ReadView, ViewPage};
use troupe_model::{Revision, Snapshot, Status};

use super::Cache;
use crate::{Bus, BusError, envelope};

/// An api actor answers within 10 s, even with nothing to say.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(25);

/// Any failure ends it, and the next run lists everything anew from whichever api actor answers.
pub async fn follow(cache: Cache, bus: Bus) -> Result<Infallible, Status> {
    let shared = &cache.0;
    let mut draft = Snapshot::default();
    let mut server = bus.discover::<ReadView>().await?;
    let mut ticket = None;
    let awaited = || Revision(shared.awaited.load(Ordering::Relaxed));
    loop {
        // Never back: an api actor that lags must catch up before it answers.
        let until = awaited().max(cache.revision().unwrap_or_default());
        let hurried = async {
            while awaited() <= until {
                shared.fill.notified().await;
            }
        };
        let may_wait = ticket.is_some() && cache.revision() >= Some(until);
        let request = envelope::encode(&ReadView { ticket, until })?;
        let answer = tokio::select! {
            biased;
            answer = timeout(SILENCE_TIMEOUT, bus.send::<ReadView>(&server, request)) => answer,
            () = hurried, if may_wait => continue,
        };
        let page: ViewPage =
            answer.map_err(|_| BusError::NoAnswer("the api actor".into()))??.inspect_err(|status| {
                if status.code == 401 {
                    shared.revoked.cancel();
                }
            })?;
        server = page.server;
        ticket = Some(page.ticket);
        if page.anew {
            draft = Snapshot::default();
        }
        for (key, revision, body) in page.changes {
            draft.apply(key, revision, body);
        }
        if let Some(revision) = page.whole_at {
            draft.advance_to(revision);
            cache.replace(draft.clone());
        }
    }
}
