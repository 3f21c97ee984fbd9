//! What a rewind asks beyond the history's entries, and the erasing of past values.

use std::sync::Arc;

use troupe_model::object::Body;
use troupe_model::rewind::{Forget, ForgetScope, Forgotten, Moment, ReadKeptSecret, ResolveMoment};
use troupe_model::store::StoreError;
use troupe_model::{Resource, Revision};

use crate::compaction::STEP;
use crate::database::{Database, answer};
use crate::history::catch_up;

pub async fn resolve(database: Arc<Database>, request: ResolveMoment) -> Result<Revision, StoreError> {
    let (time, revision) = match request.moment {
        Moment::Time(time) => (Some(time.as_microsecond()), None),
        Moment::Revision(revision) => (None, Some(revision.0)),
    };
    // The change at a horizon may itself be gone.
    let query = sqlx::query_as(
        "WITH asked AS (SELECT to_timestamp(0) + greatest($2, 0) * interval '1 microsecond' AS at), horizons AS (
             SELECT horizon, horizon_at FROM troupe.history_marks
             UNION ALL SELECT horizon, horizon_at FROM troupe.history_shares WHERE namespace = $1
         )
         SELECT (SELECT max(horizon) FROM horizons), coalesce($3, greatest(
             0,
             (SELECT revision FROM troupe.history WHERE at <= asked.at ORDER BY at DESC, revision DESC LIMIT 1),
             (SELECT max(horizon) FROM horizons WHERE horizon_at <= asked.at)))
         FROM asked",
    );
    let (oldest, asked): (i64, i64) = answer(async {
        let mut connection = database.inquiries.acquire().await?;
        catch_up(&mut connection).await?;
        query.bind(request.namespace.as_str()).bind(time).bind(revision).fetch_one(&mut *connection).await
    })
    .await?;
    let [oldest, asked] = [oldest, asked].map(Revision);
    if asked < oldest { Err(StoreError::Compacted { asked, oldest }) } else { Ok(asked) }
}

/// A version that was only sealed anew is not kept: the one that took its place has the same values.
pub async fn kept_secret(database: Arc<Database>, request: ReadKeptSecret) -> Result<Option<Body>, StoreError> {
    let query = sqlx::query_scalar(
        "WITH later AS (
             SELECT h.revision, h.author, api_group, resource, namespace, name
             FROM troupe.history asked JOIN troupe.history h USING (name, namespace, resource, api_group)
             WHERE asked.revision = $1 AND h.revision >= $1
         ), same AS (
             SELECT * FROM later
             WHERE revision < ALL (SELECT revision FROM later WHERE revision > $1 AND author <> 'system:troupe:api')
         )
         SELECT body FROM troupe.kept_secrets JOIN same USING (revision)
         UNION ALL SELECT troupe.whole(body) FROM troupe.objects JOIN same USING (api_group, resource, namespace, name, revision)",
    )
    .bind(request.0.0);
    let body: Option<String> = answer(query.fetch_optional(&database.inquiries)).await?;
    Ok(body.map(Body::from))
}

pub async fn forget(database: Arc<Database>, Forget { scope, since }: Forget) -> Result<Option<Forgotten>, StoreError> {
    let (resource, namespace, name) = match scope {
        ForgetScope::Object(key) => (key.resource, key.namespace, Some(key.name)),
        ForgetScope::Contents(namespace) => (Resource::default(), namespace, None),
    };
    let query = sqlx::query_as("SELECT erased, reached FROM troupe.forget($1, $2, $3, $4, $5, $6)")
        .bind(resource.group.as_str())
        .bind(resource.plural.as_str())
        .bind(namespace.as_str())
        .bind(name.as_deref())
        .bind(since.0)
        .bind(STEP);
    let (versions, reached): (i64, Option<i64>) = answer(async {
        let mut connection = database.inquiries.acquire().await?;
        catch_up(&mut connection).await?;
        query.fetch_one(&mut *connection).await
    })
    .await?;
    Ok(reached.map(|reached| Forgotten { versions, reached: Revision(reached) }))
}
