//! Reads of the history by time: how things were at a moment, and which moments are worth a look.

use std::sync::Arc;

use sqlx::Row;
use sqlx::postgres::PgRow;
use troupe_model::history::Subject;
use troupe_model::past::{Mark, MarkPage, ReadMarks, ReadVersions, VersionPage};
use troupe_model::store::StoreError;
use troupe_model::{Key, Revision, Timestamp};

use crate::database::{Database, answer};
use crate::history::{PAGE_BYTES, catch_up, is_asked, moment, verb};
use crate::{author, reads};

/// How many changes one page of versions goes through.
const PAGE_LENGTH: i64 = 1000;

/// Goes through the changes in order. An object's first change since the moment replaced the version that is wanted.
macro_rules! versions_among {
    ($changes:literal) => {
        concat!(
            "SELECT change, api_group, resource, namespace, name, revision, bytes, troupe.whole(body) AS body FROM (
                 SELECT *, sum(troupe.size(body)) OVER (ORDER BY change ROWS UNBOUNDED PRECEDING)::bigint AS bytes
                 FROM (
                     SELECT h.revision AS change, h.api_group, h.resource, h.namespace, h.name, earlier.revision,
                         CASE WHEN earlier.revision <= $1 AND earlier.verb <> 'deleted' THEN earlier.body END AS body
                     FROM (
                         SELECT revision, api_group, resource, namespace, name FROM troupe.history
                         WHERE ",
            $changes,
            " AND revision > $2 ORDER BY revision LIMIT $3
                     ) h LEFT JOIN LATERAL (
                         SELECT revision, verb, body FROM troupe.history
                         WHERE (name, namespace, resource, api_group) = (h.name, h.namespace, h.resource, h.api_group)
                             AND revision < h.revision
                         ORDER BY revision DESC LIMIT 1
                     ) earlier ON true
                 ) replaced
             ) page WHERE bytes - troupe.size(body) < $4 ORDER BY change"
        )
    };
}

pub async fn versions(database: Arc<Database>, request: ReadVersions) -> Result<VersionPage, StoreError> {
    let ReadVersions { namespace, revision, after } = request;
    let text =
        if namespace.is_some() { versions_among!("namespace = $5") } else { versions_among!("$5::text IS NULL") };
    let query = sqlx::query(text).bind(revision.0).bind(after.0).bind(PAGE_LENGTH).bind(PAGE_BYTES);
    let cut = "SELECT namespace FROM troupe.history_shares WHERE horizon > $1 AND namespace = coalesce($2, namespace)";
    answer(async {
        let mut connection = database.inquiries.acquire().await?;
        catch_up(&mut connection).await?;
        let mut page = VersionPage::default();
        let rows = query.bind(namespace.as_deref()).fetch_all(&mut *connection).await?;
        for row in &rows {
            let replaced = row.try_get::<Option<i64>, _>("revision")?.map(Revision);
            if replaced.is_none_or(|replaced| replaced <= revision) {
                let body = row.try_get::<Option<&str>, _>("body")?.map(Arc::from);
                page.versions.push((reads::key(row)?, replaced.zip(body)));
            }
        }
        // A short page ends the walk, which a busy cluster could otherwise keep going.
        if let Some(last) = rows.last() {
            let is_full = rows.len() as i64 >= PAGE_LENGTH || last.try_get::<i64, _>("bytes")? >= PAGE_BYTES;
            page.next = is_full.then_some(Revision(last.try_get("change")?));
        }
        let cut = sqlx::query_scalar::<_, String>(cut).bind(revision.0).bind(namespace.as_deref());
        page.cut = cut.fetch_all(&mut *connection).await?.into_iter().map(Into::into).collect();
        Ok(page)
    })
    .await
}

/// Parsing every Event would cost far more, and in JSON this text can be nothing but a member.
macro_rules! is_warning {
    () => {
        r#"api_group = '' AND resource = 'events' AND verb <> 'deleted' AND strpos(body, '"type":"Warning"') > 0"#
    };
}

macro_rules! marks_among {
    ($changes:literal) => {
        concat!(
            "SELECT h.revision, h.api_group, h.resource, h.namespace, h.name, h.author, marks.count,
                 CASE WHEN strpos(troupe.whole(h.body), 'deletionTimestamp') = 0 THEN h.verb
                     WHEN troupe.to_jsonb(h.body) #> '{metadata,deletionTimestamp}' IS NULL THEN h.verb
                     ELSE 'deleted' END AS verb,
                 (extract(epoch FROM h.at) * 1000000)::bigint AS at, event ->> 'reason' AS reason,
                 coalesce(event #>> '{involvedObject,apiVersion}', troupe.api_version(h.body)) AS object_version,
                 coalesce(event #>> '{involvedObject,kind}', troupe.kind(h.body)) AS object_kind,
                 coalesce(event #>> '{involvedObject,name}', h.name) AS object_name
             FROM (
                 SELECT max(revision) AS revision, count(*) FROM (",
            $changes,
            ") changes
                 WHERE revision >= $1 AND ((",
            is_asked!(),
            ") OR (",
            is_warning!(),
            "))
                 GROUP BY namespace, api_group, resource, (extract(epoch FROM at) * 1000000)::bigint / $2
                 ORDER BY 1 DESC LIMIT $3
             ) marks JOIN troupe.history h USING (revision)
             LEFT JOIN LATERAL (
                 SELECT troupe.to_jsonb(h.body) AS event WHERE (h.api_group, h.resource) = ('', 'events') OFFSET 0
             ) parsed ON true
             ORDER BY h.revision DESC"
        )
    };
}

pub async fn marks(database: Arc<Database>, request: ReadMarks) -> Result<MarkPage, StoreError> {
    let ReadMarks { namespace, from, slots, limit } = request;
    let text = match namespace {
        None => marks_among!("SELECT * FROM troupe.history WHERE $4::text IS NULL"),
        Some(_) => marks_among!(
            "SELECT * FROM troupe.history WHERE namespace = $4 UNION ALL
             SELECT * FROM troupe.history WHERE (name, namespace, resource, api_group) = ($4, '', 'namespaces', '')"
        ),
    };
    let bounds = sqlx::query_as(
        "SELECT (extract(epoch FROM begins) * 1000000)::bigint, (
             SELECT revision FROM troupe.history
             WHERE at >= greatest(begins, to_timestamp(0) + greatest($2, 0) * interval '1 microsecond')
             ORDER BY at, revision LIMIT 1)
         FROM troupe.history_marks, greatest(
             horizon_at,
             (SELECT horizon_at FROM troupe.history_shares WHERE namespace = $1),
             (SELECT min(at) FROM troupe.history)) AS begins",
    );
    answer(async {
        let mut connection = database.inquiries.acquire().await?;
        catch_up(&mut connection).await?;
        let bounds = bounds.bind(namespace.as_deref()).bind(from.as_microsecond());
        let (begins, first): (Option<i64>, Option<i64>) = bounds.fetch_one(&mut *connection).await?;
        let now = Timestamp::now();
        let begins = begins.map_or(now, moment);
        let length = now.as_microsecond() - from.max(begins).as_microsecond();
        // With a power of two, the slots stay where they are while the time grows.
        let slot = ((length / i64::from(slots.max(1))).max(1) as u64).next_power_of_two() as i64;
        let query = sqlx::query(text).bind(first.unwrap_or(i64::MAX)).bind(slot).bind(i64::from(limit));
        let rows = query.bind(namespace.as_deref()).fetch_all(&mut *connection).await?;
        Ok(MarkPage { begins, marks: rows.iter().map(mark).collect::<Result<_, _>>()? })
    })
    .await
}

fn mark(row: &PgRow) -> sqlx::Result<(Key, Mark)> {
    let key = reads::key(row)?;
    let object = Subject {
        api_version: row.try_get("object_version")?,
        kind: row.try_get("object_kind")?,
        namespace: key.namespace.to_string(),
        name: row.try_get("object_name")?,
        uid: String::new(),
    };
    let mark = Mark {
        revision: Revision(row.try_get("revision")?),
        time: moment(row.try_get("at")?),
        count: row.try_get("count")?,
        author: author::read(row.try_get("author")?).0.into(),
        verb: verb(row)?,
        object,
        failure: row.try_get("reason")?,
    };
    Ok((key, mark))
}
