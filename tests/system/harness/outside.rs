//! A Postgres and a NATS that a user runs, on the usual ports and with none of Troupe's tuning.

use super::Host;
use super::sql::FIND_POSTGRES;

/// Starts both, and gives a shell whose settings name them. The database sorts text as English does.
pub fn start_outside_servers(host: &Host) -> Host {
    let as_postgres = "setpriv --reuid postgres --regid postgres --clear-groups";
    host.run(format!(
        "{FIND_POSTGRES}
         install -d -o postgres outside-postgres /run/postgresql
         mkdir -p logs && install -o postgres /dev/null logs/outside-postgres.log
         {as_postgres} initdb outside-postgres --no-sync --encoding UTF8 --locale-provider icu --icu-locale en-US
         {as_postgres} pg_ctl start -D outside-postgres --log logs/outside-postgres.log
         echo 'max_payload: 8MB' >outside-nats.conf"
    ));
    let options = "--config outside-nats.conf --jetstream --store_dir outside-nats --user me --pass 'p@ss'";
    host.spawn("outside-nats", format!("nats-server --addr 127.0.0.1 {options}")).wait_for("Server is ready");
    host.with("TROUPE_DATABASE_URL", "postgres://postgres@127.0.0.1/postgres")
        .with("TROUPE_NATS_URL", "nats://me:p%40ss@127.0.0.1")
}
