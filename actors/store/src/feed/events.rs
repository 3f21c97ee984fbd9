//! The log as events. Every stream takes them from here, so those that keep up share one read.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use smol_str::SmolStr;
use sqlx::Row;
use tokio::sync::Mutex;
use troupe_bus::BusError;
use troupe_bus::feed::EncodedEvent;
use troupe_model::feed::{Address, CloudEvent};
use troupe_model::history::Entry;
use troupe_model::object::{Body, Part};
use troupe_model::{Json, Key, Object, Revision, Status};

use crate::database::answer;
use crate::{Store, history};

pub const PAGE_ROWS: i64 = 500;
const PAGE_BYTES: i64 = 1 << 20;

#[derive(Clone)]
pub struct FeedEvent {
    pub revision: Revision,
    pub namespace: SmolStr,
    pub encoded: EncodedEvent,
}

pub struct Events {
    source: String,
    /// The page that was read last, and the revision that it follows.
    page: Mutex<(Revision, Vec<FeedEvent>)>,
}

impl Events {
    pub async fn open(store: &Store) -> Result<Arc<Self>, Status> {
        let query = sqlx::query_scalar("SELECT 'urn:uuid:' || source FROM troupe.feed");
        Ok(Arc::new(Self { source: answer(query.fetch_one(&store.database.reads)).await?, page: Mutex::default() }))
    }

    /// The next ones that the log still has.
    pub async fn after(&self, store: &Store, after: Revision) -> Result<Vec<FeedEvent>, Status> {
        let mut page = self.page.lock().await;
        if after < page.0 || page.1.last().is_none_or(|last| last.revision <= after) {
            let changes = changes_after(store, after).await?;
            let events = changes.iter().map(|(entry, previous)| event(&self.source, entry, *previous));
            *page = (after, events.collect::<Result<_, _>>()?);
        }
        Ok(page.1.iter().filter(|event| event.revision > after).cloned().collect())
    }
}

/// Each change comes with the revision that it replaced.
async fn changes_after(store: &Store, after: Revision) -> Result<Vec<(Entry, Option<Revision>)>, Status> {
    let query = sqlx::query(
        "SELECT revision, cause, api_group, resource, namespace, name, verb, author, previous_revision, at,
             troupe.whole(body) AS body, troupe.whole(previous_body) AS previous_body
         FROM (
             SELECT revision, cause, api_group, resource, namespace, name, verb, author, body, previous_revision,
                 (extract(epoch FROM at) * 1000000)::bigint AS at, CASE WHEN verb = 'updated' THEN previous_body END AS previous_body,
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

fn event(source: &str, entry: &Entry, previous: Option<Revision>) -> Result<FeedEvent, BusError> {
    let Key { resource, namespace, name } = &entry.key;
    let (kind, data) = present(&entry.key, entry.revision, entry.body.clone())?;
    let [group, kind, namespace, name] = [resource.group.as_str(), &kind, namespace, name].map(Some);
    let subject = Address { group, kind, namespace, name, verb: Some(entry.verb) }.subject();
    let encoded = EncodedEvent::new(subject, &CloudEvent::new(source, entry, previous, data))?;
    Ok(FeedEvent { revision: entry.revision, namespace: entry.key.namespace.clone(), encoded })
}

/// An object's kind, and its JSON with the `resourceVersion` in it.
pub fn present(key: &Key, revision: Revision, body: Body) -> Result<(String, Box<RawValue>), BusError> {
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
