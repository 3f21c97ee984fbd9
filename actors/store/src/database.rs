//! Connections to Postgres, its schema, and what its errors mean.

use std::time::Duration;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool, SqlSafeStr};
use troupe_model::store::StoreError;

/// In order. One that has been released is never edited: sqlx refuses a database whose checksums differ.
const MIGRATIONS: &[(&str, &str)] = &[
    ("log", include_str!("../migrations/0001_log.sql")),
    ("history", include_str!("../migrations/0002_history.sql")),
    ("views", include_str!("../migrations/0003_views.sql")),
];

/// After this long a silent Postgres counts as away.
const LONGEST_QUERY: Duration = Duration::from_secs(15);
const LONGEST_WAIT_FOR_CONNECTION: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database URL cannot be read: {0}")]
    Url(sqlx::Error),
    #[error("cannot connect to Postgres: {0}")]
    Connect(sqlx::Error),
    #[error("the database's encoding is {0}; create it with ENCODING 'UTF8'")]
    Encoding(String),
    #[error("the database was written by a newer Troupe (it has migration {0}); upgrade this one")]
    Newer(i64),
    #[error("the database cannot be brought up to date: {0}")]
    Migrate(MigrateError),
}

pub struct Database {
    options: PgConnectOptions,
    pub reads: PgPool,
    /// Apart from the reads, so that no amount of them delays a renewal.
    pub leases: PgPool,
    /// For what people and subscribers ask, which must never keep a cache or the relay waiting.
    pub inquiries: PgPool,
}

impl Database {
    pub async fn open(url: &str) -> Result<Self, Error> {
        let options: PgConnectOptions = url.parse().map_err(Error::Url)?;
        // The commit function must see what committed while it waited for its lock, whatever the server's default.
        let options = (options.application_name("troupe").disable_statement_logging())
            .options([("default_transaction_isolation", "read committed")]);
        let mut connection = options.connect().await.map_err(Error::Connect)?;
        migrate(&mut connection).await?;
        connection.close().await.map_err(Error::Connect)?;
        Ok(Self { reads: pool(&options, 4), leases: pool(&options, 1), inquiries: pool(&options, 2), options })
    }

    /// A connection outside the pools, which spares its owner their checks between uses.
    pub async fn connect(&self) -> Result<PgConnection, StoreError> {
        answer(self.options.connect()).await
    }

    /// A URL for the same database as another role. It has nothing of the store's own credentials.
    pub fn url_for(&self, role: &str, password: &str) -> String {
        let mut url = self.options.clone().username(role).password(password).to_url_lossy();
        let kept = |(name, _): &(String, String)| ["hostaddr", "sslmode", "sslrootcert"].contains(&name.as_str());
        let options: Vec<_> = url.query_pairs().into_owned().filter(kept).collect();
        url.query_pairs_mut().clear().extend_pairs(options);
        url.into()
    }
}

fn pool(options: &PgConnectOptions, size: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(LONGEST_WAIT_FOR_CONNECTION)
        .idle_timeout(Duration::from_secs(15))
        .test_before_acquire(false)
        // A busy connection is known to work. One that has rested may have outlived its server.
        .before_acquire(|connection, rest| {
            Box::pin(async move { Ok(rest.idle_for < Duration::from_millis(50) || connection.ping().await.is_ok()) })
        })
        .connect_lazy_with(options.clone())
}

async fn migrate(connection: &mut PgConnection) -> Result<(), Error> {
    let encoding: String =
        sqlx::query_scalar("SHOW server_encoding").fetch_one(&mut *connection).await.map_err(Error::Connect)?;
    if encoding != "UTF8" {
        return Err(Error::Encoding(encoding));
    }
    let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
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
    let answered = tokio::time::timeout(LONGEST_QUERY, query).await;
    answered.map_err(|_| StoreError::Unavailable("Postgres did not answer in time".into()))?.map_err(|error| {
        let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
        // The classes of bad data, broken constraints and exceeded limits.
        if ["22", "23", "54"].iter().any(|class| code.starts_with(class)) {
            StoreError::Refused(error.to_string())
        } else {
            StoreError::Unavailable(error.to_string())
        }
    })
}
