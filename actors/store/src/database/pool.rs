//! A pool of connections to whichever server is the primary.
//!
//! sqlx's own pool knows one host, and a connection to a server that has fallen silent keeps its place there for many
//! minutes. So after a failover the whole pool is replaced.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgPoolOptions, PgQueryResult, PgRow, PgStatement, PgTypeInfo};
use sqlx::{Connection, Either, Execute, Executor, PgPool, Postgres, SqlStr};

use super::primary::{Primary, WritableServer};

pub struct Pool {
    primary: Arc<Primary>,
    size: u32,
    /// How long a query may wait for a connection.
    wait: Duration,
    current: Mutex<(WritableServer, PgPool)>,
}

impl fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pool").field("size", &self.size).finish_non_exhaustive()
    }
}

impl Pool {
    pub(super) fn new(primary: &Arc<Primary>, size: u32, wait: Duration) -> Self {
        Self { primary: primary.clone(), size, wait, current: Mutex::new(open(primary, size, wait)) }
    }

    /// One connection, for several statements.
    pub async fn acquire(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        self.attend(|pool| pool.acquire()).await
    }

    /// Closes the connections that are not in use, each of which is a process of some megabytes.
    pub fn close_idle(&self) {
        let (_, pool) = self.current();
        std::iter::from_fn(|| pool.try_acquire()).for_each(|mut connection| connection.close_on_drop());
    }

    async fn attend<T, F: Future<Output = sqlx::Result<T>>>(&self, query: impl FnOnce(PgPool) -> F) -> sqlx::Result<T> {
        let (server, pool) = self.current();
        self.primary.attend(&server, query(pool)).await
    }

    fn current(&self) -> (WritableServer, PgPool) {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.0 != self.primary.server() {
            *current = open(&self.primary, self.size, self.wait);
        }
        current.clone()
    }
}

fn open(primary: &Arc<Primary>, size: u32, wait: Duration) -> (WritableServer, PgPool) {
    let server = primary.server();
    let expected = (primary.clone(), server.clone());
    let pool = PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(wait)
        .idle_timeout(Duration::from_secs(12))
        .test_before_acquire(false)
        .after_connect(move |connection, _| {
            let (primary, server) = expected.clone();
            Box::pin(async move { primary.verify(&server, connection).await })
        })
        // A busy connection is known to work. One that has rested may have outlived its server.
        .before_acquire(|connection, rest| {
            Box::pin(async move { Ok(rest.idle_for < Duration::from_millis(50) || connection.ping().await.is_ok()) })
        })
        .connect_lazy_with(primary.options(&server).clone());
    (server, pool)
}

impl<'p> Executor<'p> for &'p Pool {
    type Database = Postgres;

    /// Gives no row until it has them all, which suits the store: it reads by bounded pages.
    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        let all = self.attend(|pool| async move { pool.fetch_many(query).try_collect::<Vec<_>>().await });
        all.map_ok(|all| stream::iter(all).map(Ok)).try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        self.attend(|pool| async move { pool.fetch_optional(query).await }).boxed()
    }

    fn prepare_with<'e>(self, sql: SqlStr, parameters: &'e [PgTypeInfo]) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'p: 'e,
    {
        self.attend(move |pool| async move { pool.prepare_with(sql, parameters).await }).boxed()
    }
}
