//! Connections to Postgres, its schema, and what its errors mean.

mod hosts;
mod pool;
mod primary;
mod requirements;
mod rewind;

use std::sync::Arc;
use std::time::Duration;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{ConnectOptions, Connection, PgConnection, SqlSafeStr};
use tokio::task::JoinSet;
use troupe_bus::Cache;
use troupe_model::store::StoreError;

pub use self::pool::Pool;
pub use self::primary::SLOW;
use self::primary::{Primary, WritableServer};

/// In order. One that has been released is never edited: sqlx refuses a database whose checksums differ.
pub const MIGRATIONS: &[(&str, &str)] = &[
    ("log", include_str!("../migrations/0001_log.sql")),
    ("history", include_str!("../migrations/0002_history.sql")),
    ("views", include_str!("../migrations/0003_views.sql")),
    ("tenants", include_str!("../migrations/0004_tenants.sql")),
    ("access", include_str!("../migrations/0005_access.sql")),
    ("undo", include_str!("../migrations/0006_undo.sql")),
    ("problems", include_str!("../migrations/0007_problems.sql")),
    ("bodies", include_str!("../migrations/0008_bodies.sql")),
    ("marks", include_str!("../migrations/0009_marks.sql")),
    ("inlined redaction", include_str!("../migrations/0010_inlined_redaction.sql")),
    ("forgotten changes", include_str!("../migrations/0011_forgotten_changes.sql")),
];

/// After this long a query fails, even if Postgres is there.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);
const DISK_FULL: &str = "53100";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database URL cannot be read: {0}")]
    Url(sqlx::Error),
    #[error("cannot connect to Postgres: {0}")]
    Connect(sqlx::Error),
    #[error("cannot connect to Postgres: {0}")]
    NoPrimary(String),
    #[error("Postgres cannot be used: {0}")]
    Unfit(String),
    #[error("the database was written by a newer Troupe (it has migration {0}); upgrade this one")]
    Newer(i64),
    #[error("the database cannot be brought up to date: {0}")]
    Migrate(MigrateError),
}

pub struct Database {
    primary: Arc<Primary>,
    pub reads: Pool,
    /// Apart from the reads, so that no amount of them delays a renewal.
    pub leases: Pool,
    /// For what people and subscribers ask, which must never keep a cache or the relay waiting.
    pub inquiries: Pool,
    /// For compaction. Its plans and sorts take megabytes, which every connection that had run them would keep.
    pub upkeep: Pool,
    _following: JoinSet<()>,
}

/// A connection outside the pools, which spares its owner their checks between uses.
pub struct OwnConnection {
    primary: Arc<Primary>,
    server: WritableServer,
    connection: PgConnection,
}

impl OwnConnection {
    /// [`answer`], for the query that `ask` makes on this connection.
    pub async fn answer<'a, T, F>(&'a mut self, ask: impl FnOnce(&'a mut PgConnection) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        if self.primary.server() != self.server {
            return Err(StoreError::Unavailable("another server has become the primary".into()));
        }
        answer(self.primary.attend(&self.server, ask(&mut self.connection))).await
    }
}

impl Database {
    pub async fn open(url: &str, cache: &Cache) -> Result<Self, Error> {
        let (primary, mut connection) = find_primary(url).await?;
        requirements::check_sessions(&mut connection, primary.options(&primary.server())).await?;
        migrate(&mut connection, MIGRATIONS.len()).await?;
        connection.close().await.map_err(Error::Connect)?;
        let primary = Arc::new(primary.checked_against(cache));
        let [reads, leases] = [2, 1].map(|size| Pool::new(&primary, size, Duration::from_secs(3)));
        // These queue behind each other's flushes, and a person would rather wait than ask again.
        let [inquiries, upkeep] = [2, 1].map(|size| Pool::new(&primary, size, QUERY_TIMEOUT));
        let _following = JoinSet::from_iter([primary.clone().follow()]);
        Ok(Self { primary, reads, leases, inquiries, upkeep, _following })
    }

    pub async fn connect(&self) -> Result<OwnConnection, StoreError> {
        let primary = self.primary.clone();
        let server = self.primary.server();
        let connect = async {
            let mut connection = primary.options(&server).connect().await?;
            primary.verify(&server, &mut connection).await.map(|()| connection)
        };
        let connection = answer(primary.attend(&server, connect)).await?;
        Ok(OwnConnection { primary, server, connection })
    }

    /// A URL for the present primary, as another role. It has nothing of the store's own credentials.
    pub fn url_for(&self, role: &str, password: &str) -> String {
        let options = self.primary.options(&self.primary.server());
        let mut url = options.clone().username(role).password(password).to_url_lossy();
        let kept = |(name, _): &(String, String)| ["hostaddr", "sslmode", "sslrootcert"].contains(&name.as_str());
        let options: Vec<_> = url.query_pairs().into_owned().filter(kept).collect();
        url.query_pairs_mut().clear().extend_pairs(options);
        url.into()
    }
}

/// A connection to the primary, with the schema left as it is.
pub async fn connect_once(url: &str) -> Result<PgConnection, Error> {
    Ok(find_primary(url).await?.1)
}

async fn find_primary(url: &str) -> Result<(Primary, PgConnection), Error> {
    Primary::find(hosts::parse(url).map_err(Error::Url)?).await.map_err(Error::NoPrimary)
}

/// Applies those of the first `count` migrations that the database lacks.
pub async fn migrate(connection: &mut PgConnection, count: usize) -> Result<(), Error> {
    requirements::check(connection).await?;
    let migrations = (1..).zip(MIGRATIONS).take(count).map(|(version, (name, sql))| {
        Migration::new(version, (*name).into(), MigrationType::Simple, (*sql).into_sql_str(), false)
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    // Named in full, because a role called `troupe` would find the schema `troupe` first once that exists.
    migrator.dangerous_set_table_name("public.troupe_migrations");
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => Error::Newer(version),
        error => Error::Migrate(error),
    })
}

/// Awaits a query for a bounded time, and tells a bad request from an outage.
pub async fn answer<T>(query: impl Future<Output = sqlx::Result<T>>) -> Result<T, StoreError> {
    let answered = tokio::time::timeout(QUERY_TIMEOUT, query).await;
    answered.map_err(|_| StoreError::Unavailable("Postgres did not answer in time".into()))?.map_err(|error| {
        if is_refusal(&error) {
            StoreError::Refused(error.to_string())
        } else if code(&error) == DISK_FULL {
            StoreError::DiskFull(error.to_string())
        } else {
            StoreError::Unavailable(error.to_string())
        }
    })
}

/// The classes of bad data, broken constraints and exceeded limits. A full disk is not among them.
fn is_refusal(error: &sqlx::Error) -> bool {
    ["22", "23", "54"].iter().any(|class| code(error).starts_with(class))
}

fn code(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into()
}
