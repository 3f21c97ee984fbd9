//! Which of the URL's hosts is the primary, and following it through a failover.
//!
//! Nothing is asked while all is well. A query that fails or is slow raises a doubt, and then every host is asked what
//! it is. Troupe promotes nothing: that, and stopping the old primary first, is for whatever manages Postgres.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgConnection};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use troupe_bus::Cache;

/// No query is given up sooner.
pub const SLOW: Duration = Duration::from_millis(500);
/// A host that takes longer to accept a connection counts as away.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_PROBES: Duration = Duration::from_millis(250);
const TOO_MANY_CONNECTIONS: &str = "53300";
const PROTOCOL_VIOLATION: &str = "08P01";

/// A server that takes writes.
#[derive(Clone, Debug, PartialEq)]
pub struct WritableServer {
    /// Its place in the URL.
    host: usize,
    /// Where the host's name led, since a failover may move the name.
    address: Option<String>,
    /// Every promotion raises it. With one host it is not asked for, because some managed services do not tell.
    timeline: i64,
}

#[derive(Clone, Debug, PartialEq)]
struct Belief {
    server: WritableServer,
    /// Why it was of no use when it was last asked.
    trouble: Option<String>,
}

impl Belief {
    /// Takes in what `host` said of itself. An earlier timeline is never gone back to: its server has been deposed.
    fn learn(&mut self, host: usize, answer: Result<WritableServer, String>) {
        let is_believed = host == self.server.host;
        match answer {
            Ok(server) if server.timeline >= self.server.timeline => {
                if is_believed || self.trouble.is_some() || server.timeline > self.server.timeline {
                    *self = Self { server, trouble: None };
                }
            }
            _ if !is_believed => {}
            Ok(_) => self.trouble = Some("the server was deposed in a failover".into()),
            Err(trouble) => self.trouble = Some(trouble),
        }
    }
}

pub struct Primary {
    hosts: Vec<PgConnectOptions>,
    belief: watch::Sender<Belief>,
    doubt: watch::Sender<()>,
    /// What this process knows to have been committed.
    cache: Option<Cache>,
}

impl Primary {
    /// Asks every host, and gives a connection to the one that was promoted last.
    pub async fn find(hosts: Vec<PgConnectOptions>) -> Result<(Self, PgConnection), String> {
        let mut found = Vec::new();
        let mut troubles = Vec::new();
        for (options, answer) in hosts.iter().zip(join_all((0..hosts.len()).map(|host| probe(&hosts, host))).await) {
            match answer {
                Ok(primary) => found.push(primary),
                Err(error) if super::code(&error) == PROTOCOL_VIOLATION => troubles.push(format!(
                    "{}: {error}; a pooler needs pool_mode = session and ignore_startup_parameters = options,extra_float_digits",
                    name(options)
                )),
                Err(error) => troubles.push(format!("{}: {error}", name(options))),
            }
        }
        let latest = found.into_iter().rev().max_by_key(|(server, _)| server.timeline);
        let (server, connection) = latest.ok_or_else(|| troubles.join("; "))?;
        let belief = watch::Sender::new(Belief { server, trouble: None });
        Ok((Self { hosts, belief, doubt: watch::Sender::new(()), cache: None }, connection))
    }

    pub fn checked_against(self, cache: &Cache) -> Self {
        Self { cache: Some(cache.clone()), ..self }
    }

    pub fn server(&self) -> WritableServer {
        self.belief.borrow().server.clone()
    }

    pub fn options(&self, server: &WritableServer) -> &PgConnectOptions {
        &self.hosts[server.host]
    }

    /// Checks a new connection: by now its host may be a standby, whose answers would be stale, or have lost writes.
    pub async fn verify(&self, server: &WritableServer, connection: &mut PgConnection) -> sqlx::Result<()> {
        let found = identify(&self.hosts, server.host, connection).await?;
        if found.timeline < server.timeline {
            return Err(failure("the server was deposed in a failover"));
        }
        match self.cache.as_ref().and_then(Cache::revision) {
            Some(seen) => super::rewind::check(connection, seen).await,
            None => Ok(()),
        }
    }

    /// Awaits a query to `server`, but not once that is known to be away or replaced.
    pub async fn attend<T>(
        &self,
        server: &WritableServer,
        query: impl Future<Output = sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let hopeless = async {
            loop {
                sleep(SLOW).await;
                self.doubt.send_replace(());
                let belief = self.belief.borrow().clone();
                if belief.server != *server {
                    break failure("another server has become the primary");
                } else if let Some(trouble) = belief.trouble {
                    break failure(&trouble);
                }
            }
        };
        let answer = tokio::select! {
            biased;
            answer = query => answer,
            error = hopeless => Err(error),
        };
        if answer.as_ref().is_err_and(|error| !super::is_refusal(error)) {
            self.doubt.send_replace(());
        }
        answer
    }

    /// Asks each host whenever there is doubt, and for as long as there is no primary. A silent one delays no other.
    pub async fn follow(self: Arc<Self>) {
        join_all((0..self.hosts.len()).map(|host| self.keep_asking(host))).await;
    }

    async fn keep_asking(&self, host: usize) {
        let mut doubt = self.doubt.subscribe();
        while doubt.changed().await.is_ok() {
            match probe(&self.hosts, host).await {
                Ok((server, connection)) => {
                    self.learn(host, Ok(server));
                    let _ = timeout(SLOW, connection.close()).await;
                }
                // The connections that it has already still work.
                Err(error) if super::code(&error) == TOO_MANY_CONNECTIONS => {}
                Err(sqlx::Error::Io(error)) => self.learn(host, Err(error.to_string())),
                Err(error) => self.learn(host, Err(error.to_string())),
            }
            sleep(BETWEEN_PROBES).await;
            if self.belief.borrow().trouble.is_some() {
                doubt.mark_changed();
            }
        }
    }

    fn learn(&self, host: usize, answer: Result<WritableServer, String>) {
        self.belief.send_modify(|belief| {
            let before = belief.clone();
            let host_name = name(&self.hosts[host]);
            belief.learn(host, answer);
            match &belief.trouble {
                Some(cause) if before.trouble.is_none() => tracing::warn!(host = host_name, cause, "Postgres is away"),
                None if *belief != before => tracing::info!(host = host_name, "found the primary Postgres"),
                _ => {}
            }
        });
    }
}

async fn probe(hosts: &[PgConnectOptions], host: usize) -> sqlx::Result<(WritableServer, PgConnection)> {
    let ask = async {
        let mut connection = hosts[host].connect().await?;
        match identify(hosts, host, &mut connection).await {
            Ok(server) => Ok((server, connection)),
            Err(error) => connection.close().await.and(Err(error)),
        }
    };
    timeout(PROBE_TIMEOUT, ask).await.unwrap_or_else(|_| Err(failure("the server does not answer")))
}

async fn identify(
    hosts: &[PgConnectOptions],
    host: usize,
    connection: &mut PgConnection,
) -> sqlx::Result<WritableServer> {
    // The name of a WAL file begins with its timeline, in hexadecimal.
    let query = sqlx::query_as(
        "SELECT host(inet_server_addr()), CASE
             WHEN pg_is_in_recovery() THEN NULL
             WHEN $1 THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint
             ELSE 0 END",
    );
    // Not kept, so that it also works through a pooler, which can then be named as the trouble.
    let (address, timeline): (_, Option<i64>) =
        query.bind(hosts.len() > 1).persistent(false).fetch_one(connection).await?;
    Ok(WritableServer { host, address, timeline: timeline.ok_or_else(|| failure("the server is a standby"))? })
}

fn name(options: &PgConnectOptions) -> String {
    format!("{}:{}", options.get_host(), options.get_port())
}

fn failure(cause: &str) -> sqlx::Error {
    io::Error::other(cause).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_timeline_is_followed_and_never_left_for_an_earlier_one() {
        let server = |host, timeline| WritableServer { host, address: None, timeline };
        let mut belief = Belief { server: server(0, 1), trouble: None };
        // The host that was asked and its timeline, and then the host believed in and whether it is in trouble.
        for (host, timeline, expected) in [
            (1, None, (0, false)),
            (1, Some(1), (0, false)),
            (1, Some(2), (1, false)),
            (0, Some(1), (1, false)),
            (1, None, (1, true)),
            (0, Some(1), (1, true)),
            (1, Some(2), (1, false)),
            (1, Some(1), (1, true)),
            (2, Some(2), (2, false)),
        ] {
            belief.learn(host, timeline.map(|timeline| server(host, timeline)).ok_or_else(String::new));
            assert_eq!((belief.server.host, belief.trouble.is_some()), expected, "{host} said {timeline:?}");
        }
    }
}
