//! Actors' leases. They live outside the log: renewing one makes no revision and wakes nobody.

use std::sync::Arc;

use troupe_model::Revision;
use troupe_model::store::{Fence, Grant, RenewLeases, StoreError};

use crate::database::{Database, answer};

pub async fn renew(database: Arc<Database>, request: RenewLeases) -> Result<Vec<Grant>, StoreError> {
    let wanted: Vec<&str> = request.wanted.iter().map(|name| name.as_str()).collect();
    let query = sqlx::query_as("SELECT name, epoch, since FROM troupe.renew_leases($1, $2, $3 * interval '1 ms')")
        .bind(request.holder.as_str())
        .bind(wanted)
        .bind(f64::from(request.for_milliseconds));
    let held: Vec<(String, i64, i64)> = answer(query.fetch_all(&database.leases)).await?;
    let grant = |(lease, epoch, since): (String, _, _)| Grant {
        fence: Fence { lease: lease.into(), epoch },
        since: Revision(since),
    };
    Ok(held.into_iter().map(grant).collect())
}
