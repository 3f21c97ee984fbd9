//! The public feed: every change as a CloudEvent, on a stream in an account of its own.
//!
//! It reads the log at its own pace, and nothing waits for it. Until its first login it only holds a lease.

mod listing;
mod logins;

use std::convert::Infallible;
use std::time::Duration;

use futures::future::try_join;
use serde_json::Value;
use serde_json::value::RawValue;
use sqlx::Row;
use troupe_bus::accounts::Account;
use troupe_bus::feed::{self, FeedPublisher};
use troupe_bus::{Bus, BusError};
use troupe_model::feed::{Address, CloudEvent};
use troupe_model::history::Entry;
use troupe_model::object::{Body, Part};
use troupe_model::{Json, Key, Object, Revision, Status};

use crate::database::answer;
use crate::{MAX_INQUIRIES, Store, first_use, history};

/// How far back a stream that is new, or has lost its end, is filled in. A subscriber that needs more lists again.
const MAX_REPUBLISHED: i64 = 100_000;
const PAGE_ROWS: i64 = 500;
const PAGE_BYTES: i64 = 1 << 20;
/// Under load, changes gather for this long and share one read.
const GATHERING: Duration = Duration::from_millis(10);

pub fn start(store: &Store) {
    let troupe_bus::Runtime { supervisor, bus, .. } = &store.runtime;
    supervisor.serve(bus, MAX_INQUIRIES, store.clone(), logins::admit);
    supervisor.serve(bus, MAX_INQUIRIES, store.clone(), logins::revoke);
    supervisor.serve(bus, MAX_INQUIRIES, store.clone(), logins::list);
    supervisor.spawn("store/feed", store.clone(), |store| async move {
        store.runtime.leases.hold("feed", |_| run(&store)).await
    });
}

async fn run(store: &Store) -> Result<Infallible, Status> {
    first_use::wait::<logins::FeedUsed>(store, "SELECT EXISTS (SELECT FROM troupe.feed)").await?;
    let feed = logins::accounts(store)?.connect(Account::Feed).await?;
    // A server that comes back may have lost its revocations with its stream, so both are seen to after each outage.
    let work = async {
        logins::enforce_revocations(store).await?;
        let lists = async { Ok(feed::serve_lists(&feed, |request| listing::page(store, request)).await?) };
        try_join(publish(store, &feed), lists).await
    };
    Ok(feed.while_connected(work).await??.0)
}

async fn publish(store: &Store, feed: &Bus) -> Result<Infallible, Status> {
    let (mut publisher, stream_end) = FeedPublisher::open(feed).await?;
    let query = sqlx::query_as("SELECT 'urn:uuid:' || source, revision FROM troupe.feed, troupe.head");
    let (source, head): (String, i64) = answer(query.fetch_one(&store.database.reads)).await?;
    let mut published = stream_end.unwrap_or_default().clamp(Revision(head - MAX_REPUBLISHED), Revision(head));
    loop {
        store.runtime.cache.reaches(published.next()).await;
        let changes = changes_after(store, published).await?;
        if let Some((first, _)) = changes.first()
            && stream_end.is_some()
            && first.revision > published.next()
        {
            tracing::warn!(after = published.0, "the feed fell behind the log, and has a hole");
        }
        published = changes.last().map_or(published, |(entry, _)| entry.revision);
        let deltas = changes.iter().map(|(entry, previous)| delta(&source, entry, *previous));
        publisher.publish(deltas.collect::<Result<_, _>>()?).await?;
        if store.runtime.cache.revision() < Some(Revision(published.0 + PAGE_ROWS)) {
            tokio::time::sleep(GATHERING).await;
        }
    }
}

/// The next changes that the log still has, each with the revision that it replaced.
async fn changes_after(store: &Store, after: Revision) -> Result<Vec<(Entry, Option<Revision>)>, Status> {
    let query = sqlx::query(
        "SELECT * FROM (
             SELECT revision, cause, api_group, resource, namespace, name, verb, author, body, previous_revision,
                 (extract(epoch FROM at) * 1000000)::bigint AS at, NULL::text AS previous_body,
                 sum(size) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING) - size AS before
             FROM troupe.told_changes WHERE revision > $1 ORDER BY revision LIMIT $2
         ) page WHERE before < $3 ORDER BY revision",
    );
    let read = async {
        let rows = query.bind(after.0).bind(PAGE_ROWS).bind(PAGE_BYTES).fetch_all(&store.database.reads).await?;
        let change =
            |row| Ok((history::entry(row)?, row.try_get::<Option<i64>, _>("previous_revision")?.map(Revision)));
        rows.iter().map(change).collect()
    };
    Ok(answer(read).await?)
}

fn delta(source: &str, entry: &Entry, previous: Option<Revision>) -> Result<(String, CloudEvent), BusError> {
    let Key { resource, namespace, name } = &entry.key;
    let (kind, data) = present(&entry.key, entry.revision, entry.body.clone())?;
    let [group, kind, namespace, name] = [resource.group.as_str(), &kind, namespace, name].map(Some);
    let subject = Address { group, kind, namespace, name, verb: Some(entry.verb) }.subject();
    Ok((subject, CloudEvent::new(source, entry, previous, data)))
}

/// An object's kind, and its JSON with the `resourceVersion` in it.
fn present(key: &Key, revision: Revision, body: Body) -> Result<(String, Box<RawValue>), BusError> {
    let object = Object::new(key.clone(), revision, body);
    let mut text = Vec::new();
    // A Secret's text is laid out anew when its values are taken out, so it cannot be copied. Damaged text is told
    // as an object with nothing but its revision: left out, it would look like a hole.
    if object.write_json(Part::Whole, &mut text).is_err() {
        let mut value: Value = serde_json::from_str(object.body()).unwrap_or_default();
        value.slot("metadata").set("resourceVersion", revision.to_string());
        text = value.to_string().into_bytes();
    }
    let data = serde_json::from_slice(&text).map_err(|error| BusError::Garbled(format!("{key}: {error}")))?;
    Ok((object.type_meta().1.into(), data))
}
