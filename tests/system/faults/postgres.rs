//! A primary and its synchronous standby, which speak only TLS. The test does what a failover manager would.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
use troupe_bus::tls::new_key;

use crate::harness::*;

pub const READY_LINE: &str = "ready to accept";
/// The standby was copied from a primary that had none, so it does not wait for one of its own.
pub const PROMOTE: &str = "SELECT pg_promote()";
/// Not by `sync_state`, which goes by this connection's own settings: those may not have been reloaded yet.
pub const WAIT_FOR_STANDBY: &str = "
    ALTER SYSTEM SET synchronous_standby_names = '*';
    SELECT pg_reload_conf();
    DO $$ BEGIN
        WHILE NOT EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming' AND sync_priority > 0) LOOP
            PERFORM pg_sleep(0.02), pg_stat_clear_snapshot();
        END LOOP;
    END $$";

pub const AS_POSTGRES: &str = "setpriv --reuid postgres --regid postgres --clear-groups env HOME=/";
pub const BINARIES: &str = "$(printf '%s\\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)";
/// Only processes are killed, never the machine, so nothing needs to reach the disk.
const SETTINGS: &str = "
listen_addresses = '*'
unix_socket_directories = ''
ssl = on
fsync = off
shared_buffers = 16MB
wal_keep_size = 256MB
wal_retrieve_retry_interval = 100ms
log_checkpoints = off
";

pub fn url(addresses: &[&str]) -> String {
    let hosts = addresses.join(",");
    let ca = scratch("postgres/authority.pem");
    format!("postgres://postgres:secret@{hosts}/postgres?sslmode=verify-full&sslrootcert={}", ca.display())
}

pub fn command(address: &str) -> String {
    format!("{AS_POSTGRES} {BINARIES}/postgres -D postgres/{address}")
}

/// Makes the data directory of the server at `address`, with a certificate for `all` of them.
pub fn make_primary(host: &Host, address: &str, all: &[&str]) {
    let options = "--no-sync --encoding UTF8 --locale C --wal-segsize 1 --pwfile postgres/password";
    host.run(format!(
        "chown -R postgres postgres && chmod 700 postgres/*/ && echo secret >postgres/password
         {AS_POSTGRES} {BINARIES}/initdb postgres/{address} {options}"
    ));
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "authority");
    let ca = CertifiedIssuer::self_signed(ca, new_key().unwrap()).unwrap();
    let key = new_key().unwrap();
    let server = CertificateParams::new(all.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    fs::write(scratch("postgres/authority.pem"), ca.pem()).unwrap();
    for (file, text) in [
        ("server.crt", &*server.signed_by(&key, &ca).unwrap().pem()),
        ("server.key", &key.serialize_pem()),
        ("postgresql.conf", SETTINGS),
        ("pg_hba.conf", "hostssl all,replication all all password\n"),
    ] {
        host.feed(format!("install -o postgres -m 600 /dev/stdin postgres/{address}/{file}"), text);
    }
}

/// Makes the directory of the server at `standby` anew, as a copy that follows `primary`.
pub fn copy(host: &Host, primary: &str, standby: &str) {
    let options = "--write-recovery-conf --checkpoint fast --no-sync --no-manifest --wal-method fetch";
    host.run(format!(
        "find postgres/{standby} -mindepth 1 -delete
         {AS_POSTGRES} {BINARIES}/pg_basebackup -d '{}' -D postgres/{standby} {options}",
        url(&[primary])
    ));
}
