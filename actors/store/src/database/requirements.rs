//! What Troupe needs of a Postgres, checked before it writes anything there.

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgConnection, Row};

use super::Error;

/// The first requirement that is not met, with its cure.
const FIRST_FAULT: &str = "
    SELECT CASE
        WHEN current_setting('server_version_num')::int < 140000
            THEN format('it has version %s, and 14 or later is needed', current_setting('server_version'))
        WHEN current_setting('server_encoding') <> 'UTF8'
            THEN format('the database''s encoding is %s; create it with ENCODING ''UTF8''', current_setting('server_encoding'))
        WHEN current_setting('synchronous_commit') = 'off' OR current_setting('transaction_isolation') <> 'read committed'
            THEN format('a pooler drops Troupe''s session settings; run ALTER ROLE %1$I SET synchronous_commit = on and '
                'ALTER ROLE %1$I SET default_transaction_isolation = ''read committed''', current_user)
        WHEN NOT pg_has_role(datdba, 'USAGE') AND to_regnamespace('troupe') IS NULL
                AND NOT (has_database_privilege(oid, 'CREATE') AND has_schema_privilege('public', 'CREATE'))
            THEN format('the role %1$I must own the database; run ALTER DATABASE %2$I OWNER TO %1$I', current_user, datname)
        ELSE (
            SELECT format('the schema troupe belongs to %I; connect as that role, or run REASSIGN OWNED BY %1$I TO %I',
                pg_get_userbyid(nspowner), current_user)
            FROM pg_namespace WHERE nspname = 'troupe' AND NOT pg_has_role(nspowner, 'USAGE'))
    END, current_setting('fsync') = 'off'
    FROM pg_database WHERE datname = current_database()";

pub async fn check(connection: &mut PgConnection) -> Result<(), Error> {
    let found = sqlx::query_as(FIRST_FAULT).fetch_one(connection).await;
    let (fault, skips_flushes): (Option<String>, bool) = found.map_err(Error::Connect)?;
    if skips_flushes {
        tracing::warn!("Postgres has fsync off, so a crash can lose writes that were answered");
    }
    fault.map_or(Ok(()), |fault| Err(Error::Unfit(fault)))
}

/// Locks and prepared statements belong to a session. Behind a pooler that lends sessions for one transaction, two
/// connections take turns on one, or one moves between several.
pub async fn check_sessions(first: &mut PgConnection, options: &PgConnectOptions) -> Result<(), Error> {
    let session = async |connection: &mut PgConnection| {
        sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(connection).await?.try_get::<i32, _>(0)
    };
    let mut has_own_sessions = async || {
        let mut second = options.connect().await?;
        let seen = [session(first).await?, session(&mut second).await?, session(first).await?];
        second.close().await.map(|()| seen[0] != seen[1] && seen[0] == seen[2])
    };
    if has_own_sessions().await.map_err(Error::Connect)? {
        return Ok(());
    }
    Err(Error::Unfit(
        "it is behind a pooler that shares sessions; connect to it directly, or set pool_mode = session".into(),
    ))
}
