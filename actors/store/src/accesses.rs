//! The records of reads of Secrets, and of ways into containers.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::sync::Mutex;
use troupe_model::Revision;
use troupe_model::history::{AccessRecord, ReadAccesses, RecordAccess};
use troupe_model::store::StoreError;

use crate::database::{Database, answer};
use crate::{Store, history};

const MAX_KEPT: i64 = 200_000;
const STEP: i64 = 10_000;
const MAX_BETWEEN_PRUNINGS: Duration = Duration::from_secs(60);

/// It takes a connection for reads, since one of those is open even on a host that is too busy to open another. Each
/// record waits for the disk, so they take `turns` and leave the other connections free.
pub async fn record(
    (database, turns): (Arc<Database>, Arc<Mutex<()>>),
    RecordAccess { key, access }: RecordAccess,
) -> Result<(), StoreError> {
    let insert = sqlx::query(
        "INSERT INTO troupe.accesses
         SELECT to_timestamp(0) + $1 * interval '1 us', revision, $2, $3, $4, $5, $6, $7, $8, $9 FROM troupe.head",
    );
    let insert =
        insert.bind(access.time.as_microsecond()).bind(access.author).bind(access.impersonator).bind(access.verb);
    let parts = [key.resource.group, key.resource.plural, key.namespace, key.name].map(String::from);
    let insert = parts.into_iter().fold(insert, |insert, part| insert.bind(part)).bind(access.detail);
    let _turn = turns.lock().await;
    answer(insert.execute(&database.reads)).await.map(drop)
}

pub async fn read(
    database: Arc<Database>,
    ReadAccesses { key, limit }: ReadAccesses,
) -> Result<Vec<AccessRecord>, StoreError> {
    let query = sqlx::query(
        "SELECT a.*, (extract(epoch FROM at) * 1000000)::bigint AS time FROM troupe.accesses a
         WHERE (api_group, resource) = ($1, $2) AND namespace IN ($3, '') AND name IN ($4, '') AND (name = $4 OR (
             SELECT h.verb <> 'deleted' FROM troupe.history h
             WHERE (h.name, h.namespace, h.resource, h.api_group) = ($4, $3, $2, $1) AND h.revision <= a.revision
             ORDER BY h.revision DESC LIMIT 1))
         ORDER BY at DESC LIMIT $5",
    );
    let parts = [key.resource.group, key.resource.plural, key.namespace, key.name].map(String::from);
    let query = parts.into_iter().fold(query, |query, part| query.bind(part)).bind(i64::from(limit));
    answer(async { query.fetch_all(&database.inquiries).await?.iter().map(access).collect() }).await
}

fn access(row: &PgRow) -> sqlx::Result<AccessRecord> {
    Ok(AccessRecord {
        revision: Revision(row.try_get("revision")?),
        time: history::moment(row.try_get("time")?),
        author: row.try_get("author")?,
        impersonator: row.try_get("impersonator")?,
        verb: row.try_get("verb")?,
        detail: row.try_get("detail")?,
    })
}

/// Keeps them for as long as the history.
pub async fn prune(store: &Store) -> Result<Infallible, StoreError> {
    let retention = store.limits.history_retention;
    loop {
        tokio::time::sleep((retention / 4).clamp(Duration::from_millis(100), MAX_BETWEEN_PRUNINGS)).await;
        let step = || {
            let query = sqlx::query_scalar::<_, i64>("SELECT troupe.prune_accesses($1 * interval '1 s', $2, $3)");
            answer(query.bind(retention.as_secs_f64()).bind(MAX_KEPT).bind(STEP).fetch_one(&store.database.reads))
        };
        while step().await? > 0 {}
    }
}
