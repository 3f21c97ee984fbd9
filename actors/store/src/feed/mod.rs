//! The public feed: every change as a CloudEvent, on a stream for each login.
//!
//! It reads the log at its own pace, and nothing waits for it. Until its first login it only holds a lease.

mod events;
mod listing;
mod logins;
mod scopes;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, try_join};
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use troupe_bus::accounts::Account;
use troupe_bus::feed::{self, FeedPublisher};
use troupe_bus::{Backoff, Bus};
use troupe_model::{Revision, Status};

use self::events::{Events, PAGE_ROWS};
pub use self::logins::cut_off;
use self::logins::{FeedUsed, Outlet};
use self::scopes::Scopes;
use crate::database::answer;
use crate::{MAX_INQUIRIES, Store, first_use};

/// How far back a stream that is new, or has lost its end, is filled in. A subscriber that needs more lists again.
const MAX_REPUBLISHED: i64 = 100_000;
/// Under load, changes gather for this long and share one read.
const GATHERING: Duration = Duration::from_millis(10);
const RETRY: Backoff = Backoff { first: Duration::from_millis(20), max: Duration::from_secs(5) };

pub fn start(store: &Store) {
    let troupe_bus::Runtime { supervisor, bus, .. } = &store.runtime;
    supervisor.serve(bus, MAX_INQUIRIES, store.clone(), logins::admit);
    supervisor.spawn("store/feed", store.clone(), |store| async move {
        store.runtime.leases.hold("feed", |_| run(&store)).await
    });
}

async fn run(store: &Store) -> Result<Infallible, Status> {
    first_use::wait::<FeedUsed>(store, "SELECT EXISTS (SELECT FROM troupe.feed)").await?;
    // A server that comes back may have lost its accounts with its streams, so all are seen to after each outage.
    let connection = logins::accounts(store)?.connect(Account::Feed).await?;
    let changed = Arc::new(Notify::new());
    let notification = changed.clone();
    tokio::select! {
        biased;
        Err(error) = store.runtime.bus.heed(move |FeedUsed| notification.notify_one()) => Err(error.into()),
        ended = connection.while_connected(keep_outlets(store, &changed)) => ended?,
    }
}

/// Runs one task for each outlet, so that a subscriber who upsets their own stream holds up no other.
async fn keep_outlets(store: &Store, changed: &Notify) -> Result<Infallible, Status> {
    logins::enforce_revocations(store, None).await?;
    let shared = Shared { store: store.clone(), events: Events::open(store).await?, listing: Arc::default() };
    let mut tasks = HashMap::new();
    loop {
        let outlets = logins::outlets(store).await?;
        tasks.retain(|outlet, _| outlets.contains(outlet));
        for outlet in outlets {
            tasks.entry(outlet).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(shared.clone().keep(outlet))));
        }
        changed.notified().await;
    }
}

#[derive(Clone)]
struct Shared {
    store: Store,
    events: Arc<Events>,
    listing: Arc<Mutex<()>>,
}

impl Shared {
    async fn keep(self, outlet: Outlet) -> Infallible {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let Err(error) = self.serve(outlet).await;
            failures = if began.elapsed() > RETRY.max { 1 } else { failures + 1 };
            tracing::warn!(%error, "a stream of the feed is opened again");
            tokio::time::sleep(RETRY.after(failures)).await;
        }
    }

    async fn serve(&self, outlet: Outlet) -> Result<Infallible, Status> {
        let feed = outlet.connect(&self.store).await?;
        let list = |request| listing::page(&self.store, outlet, request);
        let lists = async { Ok(feed::serve_lists(&feed, &self.listing, list).await?) };
        Ok(feed.while_connected(try_join(self.publish(outlet, &feed), lists)).await??.0)
    }

    async fn publish(&self, outlet: Outlet, feed: &Bus) -> Result<Infallible, Status> {
        let store = &self.store;
        let (mut publisher, stream_end) = FeedPublisher::open(feed, outlet.retention()).await?;
        let head: i64 =
            answer(sqlx::query_scalar("SELECT revision FROM troupe.head").fetch_one(&store.database.reads)).await?;
        let mut published = stream_end.unwrap_or_default().clamp(Revision(head - MAX_REPUBLISHED), Revision(head));
        // A confined stream ends with the last change that concerned it, which may be long ago.
        let is_continued = stream_end.is_some() && outlet.confined_to().is_none();
        let mut scopes =
            OptionFuture::from(outlet.confined_to().map(|login| Scopes::read(store, login))).await.transpose()?;
        loop {
            store.runtime.cache.reaches(published.next()).await;
            let mut events = self.events.after(store, published).await?;
            if is_continued && events.first().is_some_and(|first| first.revision > published.next()) {
                tracing::warn!(after = published.0, "the feed fell behind the log, and has a hole");
            }
            published = events.last().map_or(published, |last| last.revision);
            if let Some(scopes) = &mut scopes {
                scopes.confine(store, &mut events).await?;
            }
            publisher.publish(events.into_iter().map(|event| event.encoded).collect()).await?;
            if store.runtime.cache.revision() < Some(Revision(published.0 + PAGE_ROWS)) {
                tokio::time::sleep(GATHERING).await;
            }
        }
    }
}
