//! A database URL as libpq reads it, which may name several hosts: `postgres://user@one,two:5433/name`.

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

/// What every session needs, whatever the server's defaults are.
const SESSION: [(&str, &str); 7] = [
    // The commit function must see what committed while it waited for its lock.
    ("default_transaction_isolation", "read committed"),
    // An answered write is on disk, and on the synchronous standby if there is one.
    ("synchronous_commit", "on"),
    // The planner takes the one-row tables for large ones, and would spend seconds on compiling each read of the log.
    ("jit", "off"),
    // A store that has vanished must not keep its sessions, or their locks.
    ("tcp_keepalives_idle", "10"),
    ("tcp_keepalives_interval", "2"),
    ("tcp_keepalives_count", "5"),
    ("client_connection_check_interval", "2s"),
];

/// How to connect to each host, in the URL's order.
pub fn parse(url: &str) -> sqlx::Result<Vec<PgConnectOptions>> {
    let options = |url: &String| {
        Ok(url.parse::<PgConnectOptions>()?.application_name("troupe").disable_statement_logging().options(SESSION))
    };
    split(url).iter().map(options).collect()
}

/// A URL for each host. `target_session_attrs` is left out, since only the primary is ever used.
fn split(url: &str) -> Vec<String> {
    let (place, query) = url.split_once('?').unwrap_or((url, ""));
    let kept = query.split('&').filter(|option| !option.is_empty() && !option.starts_with("target_session_attrs="));
    let query = kept.collect::<Vec<_>>().join("&");
    let Some((scheme, rest)) = place.split_once("://") else { return vec![url.into()] };
    let (ca, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (user, hosts) = ca.split_at(ca.rfind('@').map_or(0, |at| at + 1));
    hosts.split(',').map(|host| format!("{scheme}://{user}{host}{path}?{query}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_the_rest_of_the_url() {
        for (url, expected) in [
            ("postgres://a/db", &["postgres://a/db?"][..]),
            ("postgres:///db?host=/run/a,b", &["postgres:///db?host=/run/a,b"]),
            ("postgres://u:p,@w@a:1,[::1]:2", &["postgres://u:p,@w@a:1?", "postgres://u:p,@w@[::1]:2?"]),
            (
                "postgresql://a,b/d@b?target_session_attrs=read-write&sslmode=require",
                &["postgresql://a/d@b?sslmode=require", "postgresql://b/d@b?sslmode=require"],
            ),
        ] {
            assert_eq!(split(url), expected);
        }
    }

    #[test]
    fn one_bad_host_spoils_the_url() {
        let ports = |url| parse(url).map(|hosts| hosts.iter().map(PgConnectOptions::get_port).collect::<Vec<_>>()).ok();
        assert_eq!(ports("postgres://a:1,b:2/db"), Some(vec![1, 2]));
        assert_eq!([ports("postgres://a:1,b:two/db"), ports("a,b")], [None, None]);
    }
}
