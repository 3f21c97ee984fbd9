//! The roles that read the SQL views, and the limits that they cannot lift.

use std::convert::Infallible;
use std::num::NonZeroU32;
use std::time::Duration;

use base64::prelude::*;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use troupe_model::Status;
use troupe_model::logins::{AdmitReader, Service};
use troupe_model::request::Request;
use troupe_model::store::StoreError;

use crate::database::{Pool, answer};
use crate::{Store, first_use, logins};

/// A query that keeps its timeout is left to meet that, because its error says more than a lost connection does.
const GRACE: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// Few, so that one team cannot take all that Postgres has.
const MAX_NAMED_SESSIONS: u16 = 4;
/// Postgres's own default.
const SCRAM_ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not zero");

#[derive(Serialize, Deserialize)]
struct ReaderAdmitted;

impl Request for ReaderAdmitted {
    const SUBJECT: &'static str = "troupe.store.reader-admitted";
    type Reply = ();
}

pub async fn admit(store: Store, asked: AdmitReader) -> Result<String, Status> {
    let pool = &store.database.inquiries;
    let fresh = format!("{:032x}", rand::random::<u128>());
    let verifier = scram_verifier(&fresh);
    let (role, password): (String, String) = match &asked {
        AdmitReader::Shared { rotate } => {
            // Roles belong to the whole server, which may hold the databases of several clusters.
            let upsert = sqlx::query_as(
                "INSERT INTO troupe.reader AS r (role_name, password, verifier)
                 SELECT 'troupe_reader_' || oid, $1, $2 FROM pg_database WHERE datname = current_database()
                 ON CONFLICT (only_row) DO UPDATE SET
                     password = CASE WHEN $3 THEN $1 ELSE r.password END,
                     verifier = CASE WHEN $3 THEN $2 ELSE r.verifier END
                 RETURNING role_name, password",
            );
            // A failed commit comes after the row, so all of the answer is read.
            let mut rows = answer(upsert.bind(&fresh).bind(verifier).bind(rotate).fetch_all(pool)).await?;
            rows.pop().ok_or_else(|| Status::internal("no role was returned"))?
        }
        AdmitReader::Named(wanted) => {
            let id = logins::ensure(&store, Service::Sql, wanted, Some(&verifier)).await?;
            (answer(sqlx::query_scalar("SELECT troupe.role_of($1)").bind(id).fetch_one(pool)).await?, fresh.clone())
        }
    };
    mend(&store, pool, Some(&role)).await?;
    if password == fresh {
        let dismiss = sqlx::query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1");
        answer(dismiss.bind(&role).execute(pool)).await?;
    }
    store.runtime.bus.tell(ReaderAdmitted).await?;
    Ok(store.database.url_for(&role, &password))
}

/// What Postgres keeps of a password (RFC 5803). Made here, the password never reaches the server or its log.
fn scram_verifier(password: &str) -> String {
    let salt: [u8; 16] = rand::random();
    let mut salted = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, SCRAM_ITERATIONS, &salt, password.as_bytes(), &mut salted);
    let key = |name: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), name.as_bytes());
    let stored = digest::digest(&digest::SHA256, key("Client Key").as_ref());
    let [salt, stored, server] =
        [&salt, stored.as_ref(), key("Server Key").as_ref()].map(|it| BASE64_STANDARD.encode(it));
    format!("SCRAM-SHA-256${SCRAM_ITERATIONS}:{salt}${stored}:{server}")
}

/// A role goes in two steps.
pub async fn remove_revoked(store: &Store) -> Result<(), StoreError> {
    mend(store, &store.database.inquiries, None).await?;
    mend(store, &store.database.inquiries, None).await.map(drop)
}

async fn mend(store: &Store, pool: &Pool, renewed: Option<&str>) -> Result<i64, StoreError> {
    let sessions = store.limits.sql_connections;
    let query = sqlx::query_scalar("SELECT troupe.mend_readers($1 * interval '1 s', $2, $3, $4)")
        .bind(store.limits.sql_timeout.as_secs_f64())
        .bind(i32::from(sessions))
        .bind(i32::from(sessions.min(MAX_NAMED_SESSIONS)));
    Ok(answer(query.bind(renewed).fetch_all(pool)).await?.pop().unwrap_or_default())
}

/// Ends sessions that break their limits, and undoes what a role has done to itself. Postgres gives no notice of
/// either, so once there is a login this has to look.
pub async fn police(store: &Store) -> Result<Infallible, StoreError> {
    first_use::wait::<ReaderAdmitted>(store, "SELECT EXISTS (SELECT FROM troupe.readers)").await?;
    let pool = &store.database.reads;
    let max = store.limits.sql_timeout + GRACE;
    loop {
        let look = async {
            let query =
                sqlx::query_scalar("SELECT troupe.dismiss_readers($1 * interval '1 s')").bind(max.as_secs_f64());
            Ok::<(i64, i64), StoreError>((answer(query.fetch_one(pool)).await?, mend(store, pool, None).await?))
        };
        // A failure here must not stop compaction, which runs under the same lease.
        match look.await {
            Ok((0, 0)) => {}
            Ok((sessions, roles)) => {
                tracing::warn!(sessions, roles, "ended SQL sessions, or reset roles, that broke their limits")
            }
            Err(error) => tracing::warn!(%error, "SQL sessions were not checked"),
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}
