//! Reads of the objects and the log. Each is one statement, so its rows and its head agree.

use std::sync::Arc;

use sqlx::Row;
use sqlx::postgres::PgRow;
use troupe_model::store::{Change, ChangePage, ObjectPage, ReadChanges, ReadHead, ReadObjects, StoreError};
use troupe_model::{Key, Resource, Revision, Timestamp};
use uuid::Uuid;

use crate::database::{Database, Pool, answer};

const PAGE_ROWS: i64 = 1000;
/// A page ends with the row that takes it past this size. With the largest row, it still fits a NATS message.
const PAGE_BYTES: i64 = 1 << 20;

pub async fn head(database: Arc<Database>, _: ReadHead) -> Result<Revision, StoreError> {
    answer(sqlx::query_scalar("SELECT revision FROM troupe.head").fetch_one(&database.reads)).await.map(Revision)
}

pub async fn objects(database: Arc<Database>, ReadObjects { after }: ReadObjects) -> Result<ObjectPage, StoreError> {
    object_page(&database.reads, &after, Audience::Cache).await
}

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Cache,
    /// It gets no Secret's values, even sealed. With a login, it gets only what is in that one's namespaces.
    Feed(Option<Uuid>),
}

pub async fn object_page(pool: &Pool, after: &Key, audience: Audience) -> Result<ObjectPage, StoreError> {
    let query = sqlx::query(
        "SELECT head.revision AS head, api_group, resource, namespace, name, page.revision,
             troupe.whole(CASE WHEN $7 THEN troupe.redacted(api_group, resource, body) ELSE body END) AS body
         FROM troupe.head LEFT JOIN (
             SELECT *, sum(troupe.size(body)) OVER (
                 ORDER BY api_group, resource, namespace, name ROWS UNBOUNDED PRECEDING) - troupe.size(body) AS before
             FROM troupe.objects
             WHERE (api_group, resource, namespace, name) > ($1, $2, $3, $4)
                 AND ($8::uuid IS NULL OR namespace IN (
                     SELECT namespace FROM troupe.login_scopes WHERE login = $8 AND until IS NULL))
             ORDER BY api_group, resource, namespace, name LIMIT $5
         ) page ON page.before < $6
         ORDER BY api_group, resource, namespace, name",
    );
    let query = (query.bind(after.resource.group.as_str()).bind(after.resource.plural.as_str()))
        .bind(after.namespace.as_str())
        .bind(after.name.as_str())
        .bind(PAGE_ROWS)
        .bind(PAGE_BYTES)
        .bind(audience != Audience::Cache)
        .bind(if let Audience::Feed(login) = audience { login } else { None });
    answer(async {
        let mut page = ObjectPage { objects: Vec::new(), head: Revision::default() };
        for row in query.fetch_all(pool).await? {
            page.head = Revision(row.try_get("head")?);
            if let Some(revision) = row.try_get("revision")? {
                page.objects.push((key(&row)?, Revision(revision), row.try_get::<&str, _>("body")?.into()));
            }
        }
        Ok(page)
    })
    .await
}

pub async fn changes(
    database: Arc<Database>,
    ReadChanges { after, of }: ReadChanges,
) -> Result<ChangePage, StoreError> {
    let query = sqlx::query(
        "SELECT head.revision AS head, horizon.revision AS horizon, page.revision, api_group, resource, namespace, name,
             author, cause, previous_revision, at, troupe.whole(body) AS body, troupe.whole(previous_body) AS previous_body,
             is_forgotten
         FROM troupe.head CROSS JOIN troupe.horizon LEFT JOIN (
             SELECT *, sum(size) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING) - size AS before
             FROM (
                 SELECT revision, api_group, resource, namespace, name, body, author, cause, previous_revision,
                     (extract(epoch FROM at) * 1000000)::bigint AS at,
                     CASE WHEN $3 IS NOT NULL THEN previous_body END AS previous_body,
                     (body_forgotten OR (previous_forgotten AND $3 IS NOT NULL)) IS TRUE AS is_forgotten,
                     troupe.size(body) + troupe.size(previous_body) AS size
                 FROM troupe.changes
                 WHERE revision > $1 AND ($3 IS NULL OR (api_group, resource) = ($2, $3))
                 ORDER BY revision LIMIT $4
             ) wanted
         ) page ON page.before < $5
         ORDER BY page.revision",
    );
    let query = (query.bind(after.0))
        .bind(of.as_ref().map(|resource| resource.group.as_str()))
        .bind(of.as_ref().map(|resource| resource.plural.as_str()))
        .bind(PAGE_ROWS)
        .bind(PAGE_BYTES);
    let (page, oldest) = answer(async {
        let mut page = ChangePage::default();
        let mut oldest = Revision::default();
        for row in query.fetch_all(&database.reads).await? {
            page.head = Revision(row.try_get("head")?);
            oldest = Revision(row.try_get("horizon")?);
            if let Some(revision) = row.try_get("revision")? {
                page.changes.push(change(Revision(revision), &row)?);
                if row.try_get("is_forgotten")? {
                    page.forgotten = Some(Revision(revision));
                }
            }
        }
        Ok((page, oldest))
    })
    .await?;
    if after < oldest { Err(StoreError::Compacted { asked: after, oldest }) } else { Ok(page) }
}

pub fn key(row: &PgRow) -> sqlx::Result<Key> {
    let resource = Resource::new(row.try_get("api_group")?, row.try_get("resource")?);
    Ok(resource.key(row.try_get("namespace")?, row.try_get("name")?))
}

fn change(revision: Revision, row: &PgRow) -> sqlx::Result<Change> {
    let text = |column| row.try_get::<Option<&str>, _>(column).map(|text| text.map(Arc::from));
    let number = |column| row.try_get::<Option<i64>, _>(column).map(|number| number.map(Revision));
    Ok(Change {
        revision,
        key: key(row)?,
        body: text("body")?,
        author: crate::author::read(row.try_get("author")?).0,
        at: Timestamp::from_microsecond(row.try_get("at")?).unwrap_or_default(),
        cause: number("cause")?,
        previous: number("previous_revision")?.zip(text("previous_body")?),
    })
}
