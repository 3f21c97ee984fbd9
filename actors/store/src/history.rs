//! Reads of the long history. Each goes by an index and has a limit, so none slows down as the history grows.

use std::sync::Arc;

use sqlx::postgres::PgRow;
use sqlx::{PgConnection, Row};
use troupe_model::history::{ChangeVerb, Entry, EntryFilter, EntryPage, FollowCauses, ReadEntries, Towards};
use troupe_model::store::StoreError;
use troupe_model::{Key, Revision, Timestamp};

use crate::compaction::STEP;
use crate::database::{Database, answer};
use crate::reads;

/// A page ends with the entry that takes it past this size. With the largest entry, it still fits a NATS message.
pub const PAGE_BYTES: i64 = 1 << 20;

/// The condition for a change that the cluster did not make itself, less Events and Leases.
macro_rules! is_asked {
    () => {
        "(api_group, resource) NOT IN (('', 'events'), ('coordination.k8s.io', 'leases'))
             AND author NOT LIKE 'system:troupe:%' AND author NOT LIKE 'system:node:%'"
    };
}
pub(crate) use is_asked;

/// A page of the entries that a query finds, each with the version before it.
macro_rules! page_of {
    ($($found:expr),+) => {
        concat!(
            "SELECT revision, cause, api_group, resource, namespace, name, verb, author, at, before, size,
                 troupe.whole(body) AS body, troupe.whole(previous_body) AS previous_body
             FROM (
                 SELECT *, sum(size) OVER (ORDER BY revision DESC ROWS UNBOUNDED PRECEDING) - size AS before
                 FROM (
                     SELECT h.revision, h.cause, h.api_group, h.resource, h.namespace, h.name, h.verb, h.author, h.body,
                         (extract(epoch FROM h.at) * 1000000)::bigint AS at, earlier.body AS previous_body,
                         troupe.size(h.body) + troupe.size(earlier.body) AS size
                     FROM (",
            $($found,)+
            " AND revision < $1 ORDER BY revision DESC LIMIT $2) h
                     LEFT JOIN LATERAL (
                         SELECT body FROM troupe.history
                         WHERE (name, namespace, resource, api_group) = (h.name, h.namespace, h.resource, h.api_group)
                             AND revision < h.revision AND h.verb = 'updated'
                         ORDER BY revision DESC LIMIT 1
                     ) earlier ON true
                 ) wanted
             ) page WHERE before < $3 ORDER BY revision DESC"
        )
    };
}

pub async fn entries(database: Arc<Database>, request: ReadEntries) -> Result<EntryPage, StoreError> {
    let ReadEntries { wanted, before, limit } = request;
    let query = |text: &'static str| {
        sqlx::query(text).bind(before.map_or(i64::MAX, |revision| revision.0)).bind(i64::from(limit)).bind(PAGE_BYTES)
    };
    let about = |text, Key { resource, namespace, name }: Key| {
        let parts = [name, namespace, resource.plural, resource.group];
        parts.into_iter().fold(query(text), |query, part| query.bind(String::from(part)))
    };
    let namespace = match &wanted {
        EntryFilter::Of(key, _) | EntryFilter::NamedAfter(key) | EntryFilter::CreationOf(key) => {
            Some(key.namespace.to_string())
        }
        EntryFilter::AskedIn(namespace) | EntryFilter::AsOf(namespace, _) => Some(namespace.to_string()),
        EntryFilter::Asked | EntryFilter::Revisions(_) => None,
    };
    let query = match wanted {
        EntryFilter::Of(key, until) => about(
            page_of!(
                "SELECT * FROM troupe.history WHERE (name, namespace, resource, api_group) = ($4, $5, $6, $7)
                     AND extract(epoch FROM at) * 1000000 <= $8"
            ),
            key,
        )
        .bind(until.map_or(i64::MAX, Timestamp::as_microsecond)),
        // A slash is the character after the dot.
        EntryFilter::NamedAfter(key) => about(
            page_of!(
                "SELECT * FROM (
                     SELECT * FROM troupe.history
                     WHERE name > $4 || '.' AND name < $4 || '/' AND (namespace, resource, api_group) = ($5, $6, $7)
                     ORDER BY name DESC, namespace DESC, resource DESC, api_group DESC, revision DESC LIMIT $2
                 ) named WHERE true"
            ),
            key,
        ),
        EntryFilter::CreationOf(key) => about(
            page_of!(
                "SELECT * FROM troupe.history WHERE (name, namespace, resource, api_group) = ($4, $5, $6, $7)
                     AND verb = 'created'"
            ),
            key,
        ),
        EntryFilter::AskedIn(namespace) => {
            query(page_of!("SELECT * FROM troupe.history WHERE namespace = $4 AND ", is_asked!()))
                .bind(String::from(namespace))
        }
        EntryFilter::Asked => query(page_of!("SELECT * FROM troupe.history WHERE ", is_asked!())),
        EntryFilter::AsOf(namespace, revision) => query(page_of!(
            "SELECT version.* FROM (
                 SELECT DISTINCT api_group, resource, name FROM troupe.history
                 WHERE namespace = $4 AND revision > $5 AND (api_group, resource) <> ('', 'events')
             ) changed, LATERAL (
                 SELECT * FROM troupe.history
                 WHERE (name, namespace, resource, api_group) = (changed.name, $4, changed.resource, changed.api_group)
                     AND revision <= $5
                 ORDER BY revision DESC LIMIT 1
             ) version WHERE true"
        ))
        .bind(String::from(namespace))
        .bind(revision.0),
        EntryFilter::Revisions(revisions) => {
            query(page_of!("SELECT * FROM troupe.history WHERE revision = ANY ($4)")).bind(numbers(&revisions))
        }
    };
    answer(async {
        let mut connection = database.inquiries.acquire().await?;
        catch_up(&mut connection).await?;
        let rows = query.fetch_all(&mut *connection).await?;
        let size: i64 = rows.iter().map(|row| row.try_get::<i64, _>("size")).sum::<Result<_, _>>()?;
        let entries = rows.iter().map(entry).collect::<Result<_, _>>()?;
        let horizon = "SELECT (extract(epoch FROM greatest(
                           horizon_at, (SELECT horizon_at FROM troupe.history_shares WHERE namespace = $1))) * 1000000)::bigint
                       FROM troupe.history_marks";
        let horizon: Option<i64> = sqlx::query_scalar(horizon).bind(namespace).fetch_one(&mut *connection).await?;
        Ok(EntryPage { entries, more: size >= PAGE_BYTES, kept_since: horizon.map(moment) })
    })
    .await
}

pub async fn follow(database: Arc<Database>, request: FollowCauses) -> Result<Vec<Revision>, StoreError> {
    // Postgres works a recursive query out only as far as its rows are asked for, one generation after another.
    let query = match request.towards {
        Towards::OriginOf(revision) => sqlx::query_scalar(
            "WITH RECURSIVE chain (revision, cause) AS (
                 SELECT revision, cause FROM troupe.history WHERE revision = $1
                 UNION ALL
                 SELECT h.* FROM chain, LATERAL (
                     SELECT revision, cause FROM troupe.history
                     WHERE revision = chain.cause AND chain.cause < chain.revision LIMIT 1) h
             )
             SELECT revision FROM chain OFFSET 1 LIMIT $2",
        )
        .bind(revision.0),
        Towards::EffectsOf { causes, depth, breadth } => sqlx::query_scalar(
            "WITH RECURSIVE reached (revision, depth) AS (
                 SELECT unnest($1::bigint[]), 0
                 UNION ALL
                 SELECT effect.revision, depth + 1 FROM reached, LATERAL (
                     SELECT revision FROM troupe.history
                     WHERE cause = reached.revision AND cause < revision AND revision <> ALL ($1)
                         AND (api_group, resource) <> ('', 'events')
                     ORDER BY cause, revision LIMIT $3) effect
                 WHERE depth < $2
             )
             SELECT revision FROM reached WHERE depth > 0 LIMIT $4",
        )
        .bind(numbers(&causes))
        .bind(i64::from(depth))
        .bind(i64::from(breadth)),
    };
    answer(async {
        let mut connection = database.inquiries.acquire().await?;
        catch_up(&mut connection).await?;
        let found: Vec<i64> = query.bind(i64::from(request.limit)).fetch_all(&mut *connection).await?;
        Ok(found.into_iter().map(Revision).collect())
    })
    .await
}

/// Copies what the log has and the history does not, which is seldom more than one step.
pub async fn catch_up(connection: &mut PgConnection) -> sqlx::Result<()> {
    let step = || sqlx::query_scalar::<_, i64>("SELECT troupe.archive($1)").bind(STEP);
    while step().fetch_one(&mut *connection).await? >= STEP {}
    Ok(())
}

fn numbers(revisions: &[Revision]) -> Vec<i64> {
    revisions.iter().map(|revision| revision.0).collect()
}

pub fn moment(microseconds: i64) -> Timestamp {
    Timestamp::from_microsecond(microseconds).unwrap_or_default()
}

pub fn verb(row: &PgRow) -> sqlx::Result<ChangeVerb> {
    let name: &str = row.try_get("verb")?;
    let verb = ChangeVerb::ALL.into_iter().find(|verb| verb.name() == name);
    verb.ok_or_else(|| sqlx::Error::Decode(format!("{name:?} is not a verb").into()))
}

pub fn entry(row: &PgRow) -> sqlx::Result<Entry> {
    let (author, impersonator) = crate::author::read(row.try_get("author")?);
    Ok(Entry {
        revision: Revision(row.try_get("revision")?),
        key: reads::key(row)?,
        verb: verb(row)?,
        author,
        impersonator,
        at: moment(row.try_get("at")?),
        cause: row.try_get::<Option<i64>, _>("cause")?.map(Revision),
        body: row.try_get::<&str, _>("body")?.into(),
        previous: row.try_get::<Option<&str>, _>("previous_body")?.map(Arc::from),
    })
}
