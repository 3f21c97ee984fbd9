//! Notices a database that has lost its latest writes, as one does in a failover to an asynchronous standby.
//!
//! They cannot be brought back. But their revisions must not be used again, or caches and watchers would take the new
//! changes for repeats and keep the lost ones for ever. So the cluster starts a new generation, as after a restore.

use sqlx::{Connection, Executor, PgConnection};
use troupe_model::Revision;

use crate::backup::NEW_GENERATION;

/// `seen` is a revision that had been committed before this call.
pub async fn check(connection: &mut PgConnection, seen: Revision) -> sqlx::Result<()> {
    let head: i64 = sqlx::query_scalar("SELECT revision FROM troupe.head").fetch_one(&mut *connection).await?;
    if head >= seen.0 {
        return Ok(());
    }
    let mut change = connection.begin().await?;
    sqlx::query("SELECT FROM troupe.head FOR UPDATE").execute(&mut *change).await?;
    // Another connection may have done it while the lock was awaited.
    let horizon: i64 = sqlx::query_scalar("SELECT revision FROM troupe.horizon").fetch_one(&mut *change).await?;
    if horizon <= seen.0 {
        tracing::error!(head, %seen, "the database has lost its latest writes, so a new generation begins");
        change.execute(sqlx::raw_sql(NEW_GENERATION)).await?;
    }
    change.commit().await
}
