//! The login for the SQL views, and the limits that it cannot lift.

use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::Connection;
use troupe_model::history::AdmitReader;
use troupe_model::request::Request;
use troupe_model::store::StoreError;

use crate::database::answer;
use crate::{Store, first_use};

/// A query that keeps its timeout is left to meet that, because its error says more than a lost connection does.
const GRACE: Duration = Duration::from_secs(1);
const MAX_UNWATCHED: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct ReaderAdmitted;

impl Request for ReaderAdmitted {
    const SUBJECT: &'static str = "troupe.store.reader-admitted";
    type Reply = ();
}

/// A role may give itself defaults, which every later session would get. `admit_reader` then sets Troupe's own again.
const RESET_DEFAULTS: &str = "
    DO $$
    DECLARE
        reader text;
    BEGIN
        FOR reader IN SELECT role_name FROM troupe.reader JOIN pg_roles ON rolname = role_name FOR UPDATE OF reader LOOP
            EXECUTE format('ALTER ROLE %1$I RESET ALL; ALTER ROLE %1$I IN DATABASE %2$I RESET ALL', reader, current_database());
        END LOOP;
    END $$";

pub async fn admit(store: Store, AdmitReader { rotate }: AdmitReader) -> Result<String, StoreError> {
    let query = sqlx::query_as("SELECT role_name, password FROM troupe.admit_reader($1 * interval '1 s', $2, $3)")
        .bind(store.limits.sql_timeout.as_secs_f64())
        .bind(i32::from(store.limits.sql_connections))
        .bind(rotate);
    let mut admitted: Vec<(String, String)> = answer(async {
        let mut connection = store.database.inquiries.acquire().await?;
        let mut change = connection.begin().await?;
        sqlx::raw_sql(RESET_DEFAULTS).execute(&mut *change).await?;
        let admitted = query.fetch_all(&mut *change).await?;
        change.commit().await.map(|()| admitted)
    })
    .await?;
    let (role, password) = admitted.pop().ok_or_else(|| StoreError::Refused("no role was returned".into()))?;
    store.runtime.bus.tell(ReaderAdmitted).await?;
    Ok(store.database.url_for(&role, &password))
}

/// Ends sessions that outstay the timeout. Postgres gives no notice of one, so once there is a login this has to look.
pub async fn police(store: &Store) -> Result<Infallible, StoreError> {
    first_use::wait::<ReaderAdmitted>(store, "SELECT EXISTS (SELECT FROM troupe.reader)").await?;
    let max = store.limits.sql_timeout + GRACE;
    loop {
        tokio::time::sleep((max / 2).min(MAX_UNWATCHED)).await;
        let query = sqlx::query_scalar("SELECT troupe.dismiss_readers($1 * interval '1 s')").bind(max.as_secs_f64());
        // A failure here must not stop compaction, which runs under the same lease.
        match answer(query.fetch_one(&store.database.reads)).await {
            Ok(Some(sessions @ 1i64..)) => tracing::warn!(sessions, "ended SQL sessions that broke their limits"),
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "SQL sessions were not checked"),
        }
    }
}
