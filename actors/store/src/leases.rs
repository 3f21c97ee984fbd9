//! Actors' leases. They live outside the log: renewing one makes no revision and wakes nobody.

use std::sync::Arc;

use troupe_model::Revision;
use troupe_model::store::{Fence, LeaseGrant, RenewLeases, StoreError};

use crate::database::{Database, answer};

/// A process belongs to a pool while it holds a lease of its own, `POOL/member/HOLDER`. The members, in the order of
/// their names, deal the shards out like cards. Each then asks for its hand, and so gives up the rest.
const RENEW: &str = "
    WITH forgotten AS (
        DELETE FROM troupe.leases WHERE strpos(name, '/member/') > 0 AND expires_at < now() - interval '1 hour'
    ), pools AS (
        SELECT pool.name, pool.shards, count(peer.name) + 1 AS members, count(*) FILTER (WHERE peer.holder < $1) AS place
        FROM unnest($4::text[], $5::bigint[]) AS pool (name, shards)
        LEFT JOIN troupe.leases peer
            ON starts_with(peer.name, pool.name || '/member/') AND peer.holder <> $1 AND peer.expires_at > now()
        GROUP BY pool.name, pool.shards
    )
    SELECT name, epoch, since
    FROM troupe.renew_leases($1, $2::text[] || ARRAY(
        SELECT name || '/member/' || $1 FROM pools
        UNION ALL SELECT name || '/' || generate_series(place, shards - 1, members) FROM pools
    ), $3 * interval '1 ms')
    WHERE strpos(name, '/member/') = 0";

/// Under the commits' lock, like any other new epoch.
const ADVANCE: &str = "
    WITH head AS MATERIALIZED (SELECT revision FROM troupe.head FOR UPDATE)
    UPDATE troupe.leases l SET epoch = l.epoch + 1, since = (SELECT revision FROM head)
    FROM unnest($1::text[], $2::bigint[]) AS spent (name, epoch) WHERE (l.name, l.epoch) = (spent.name, spent.epoch)";

pub async fn renew(database: Arc<Database>, request: RenewLeases) -> Result<Vec<LeaseGrant>, StoreError> {
    if !request.spent.is_empty() {
        let (leases, epochs): (Vec<&str>, Vec<i64>) =
            request.spent.iter().map(|fence| (fence.lease.as_str(), fence.epoch)).unzip();
        answer(sqlx::query(ADVANCE).bind(leases).bind(epochs).execute(&database.leases)).await?;
    }
    let wanted: Vec<&str> = request.wanted.iter().map(|name| name.as_str()).collect();
    let (pools, shards): (Vec<&str>, Vec<i64>) =
        request.pools.iter().map(|pool| (pool.name.as_str(), i64::from(pool.shards))).unzip();
    let query = (sqlx::query_as(RENEW).bind(request.holder.as_str()).bind(wanted))
        .bind(f64::from(request.for_milliseconds))
        .bind(pools)
        .bind(shards);
    let held: Vec<(String, i64, i64)> = answer(query.fetch_all(&database.leases)).await?;
    let grant = |(lease, epoch, since): (String, _, _)| LeaseGrant {
        fence: Fence { lease: lease.into(), epoch },
        since: Revision(since),
    };
    Ok(held.into_iter().map(grant).collect())
}
