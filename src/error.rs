//! Why a command failed: one line, which says how to mend it wherever a user can.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use troupe_bus::BusError;
use troupe_model::store::StoreError;

use crate::membership::JoinError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("bad settings: {0}")]
    Settings(String),
    #[error("{binary} is not installed: run `apt-get install {package}`, or put it on PATH")]
    MissingBinary { binary: String, package: String },
    #[error("cannot listen on {address}: {source}; free that port, or choose another with {variable}")]
    Port { address: SocketAddr, variable: &'static str, source: io::Error },
    #[error("{0} needs root: run it with sudo{1}")]
    NeedsRoot(&'static str, &'static str),
    #[error("cannot {action} {path}: {source}{}", remedy(source))]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{0} holds files and is not a Troupe data directory: name an empty or new one with --data-dir")]
    ForeignDirectory(PathBuf),
    #[error("Troupe is already running in {0}: stop it with `troupe down`, or name another directory with --data-dir")]
    AlreadyRunning(PathBuf),
    #[error("Troupe is not running in {0}: start it with `troupe up`")]
    NotRunning(PathBuf),
    #[error("{0} belongs to a joined node: start it with `troupe join`, or remove it first with `troupe reset`")]
    JoinedDataDir(PathBuf),
    #[error(
        "{0} holds a cluster of its own: remove it first with `troupe reset`, or name another directory with --data-dir"
    )]
    ClusterDataDir(PathBuf),
    #[error("nothing was removed{0}")]
    NotConfirmed(&'static str),
    #[error(
        "the database was made by Postgres {0}, which is not installed: run `apt-get install postgresql-{0}` (the \
         PostgreSQL project's repository has every version), and `troupe up` moves it to the newest one"
    )]
    OldPostgres(u32),
    /// What a service said when it gave up.
    #[error("{0}")]
    Service(String),
    #[error("{0} is a mount point, so no data was deleted: unmount it, and run `troupe reset` again")]
    Mounted(PathBuf),
    #[error("the address of {server} is unknown: set {variable}, or run `troupe up` in this data directory")]
    NoServer { server: &'static str, variable: &'static str },
    #[error("{0} is not a key: it must hold 32 bytes in base64, as from `openssl rand -base64 32`")]
    BadKey(PathBuf),
    #[error("{server} does not start: {cause} (see {log})")]
    ServerFailed { server: String, cause: String, log: PathBuf },
    #[error("{name} (process {id}) does not end")]
    Unstoppable { name: String, id: u32 },
    #[error("the {role} cannot start: {cause}")]
    RoleFailed { role: &'static str, cause: String },
    #[error("the cluster did not become ready: {0}")]
    NotReady(String),
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: String },
    #[error(transparent)]
    Join(#[from] JoinError),
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    pub fn file<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |source| Self::File { action, path: path.into(), source: source.into() }
    }

    pub fn system<E: ToString>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.to_string() }
    }

    pub fn role<E: ToString>(role: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::RoleFailed { role, cause: cause.to_string() }
    }
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "; run this with sudo, or name a directory of your own with --data-dir",
        _ => "",
    }
}

/// Tells a missing file from one that cannot be read.
pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
