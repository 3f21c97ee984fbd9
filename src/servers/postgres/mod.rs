//! The Postgres that Troupe runs when it is given none.

mod upgrade;

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use command_fds::CommandFdExt;
use futures::{StreamExt, TryStreamExt, stream};
use nix::unistd::User;
use rustix::fs::{CWD, RenameFlags};
use troupe_store::Disk;

use super::{ChildServer, Servers};
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::host;

/// Debian keeps each major version's binaries here, and off `PATH`.
const VERSIONS: &str = "/usr/lib/postgresql";
/// A journalling file system commits waiting flushes together.
const FLUSHES_AT_ONCE: usize = 16;

/// In MiB. A small disk gets a small WAL, and pays with more checkpoints.
const WAL_SIZE: (i64, i64) = (32, 512);
pub const HOME: &str = "postgres";
const DATA: &str = "data";
const DRAFT: &str = "draft";

/// Small, because every process caches the objects and Postgres is rarely read. Durability is left as it is.
const TUNING: [&str; 14] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=100",
    // However many sessions the SQL logins open, the store gets its own.
    "superuser_reserved_connections=20",
    "shared_buffers=16MB",
    "maintenance_work_mem=16MB",
    "autovacuum_max_workers=2",
    "max_logical_replication_workers=0",
    "max_parallel_workers_per_gather=0",
    "wal_buffers=2MB",
    // A burst outruns the recycled segments, and every commit would wait while each new one is filled with zeros.
    "wal_init_zero=off",
    // Otherwise the kernel gathers the tables' pages, and commits wait behind them all when it writes them out at once.
    "backend_flush_after=256kB",
    "jit=off",
    "log_checkpoints=off",
];

const ACCESS_FILE: &str = "hba.conf";
/// Every role may write large objects in `template1`, so the SQL login is kept to the one database.
const ACCESS_RULES: &str = "host all troupe 127.0.0.1/32 scram-sha-256\nhost postgres all 127.0.0.1/32 scram-sha-256\n";
/// A query that needs more of one process fails. Without this the kernel would kill it, and Postgres then ends every session.
const MAX_PROCESS_BYTES: u64 = 512 << 20;

#[derive(Clone)]
pub struct Postgres {
    binaries: PathBuf,
    /// Ours, with the database in `data` inside it.
    home: PathBuf,
    /// The user and group that it runs as when we are root, which it refuses to be.
    account: Option<(u32, u32)>,
    port: u16,
    password: String,
}

impl Postgres {
    /// Checks that it can run, and starts nothing.
    pub fn prepare(directory: &DataDirectory, port: u16) -> Result<Self> {
        let home = directory.subdirectory(HOME)?;
        let binaries = binaries(made_by(&home)?)?;
        host::check_port((Ipv4Addr::LOCALHOST, port).into(), "TROUPE_POSTGRES_PORT")?;
        let account = host::is_root().then(|| account(&home.join(DATA))).transpose()?;
        fs::set_permissions(&home, Permissions::from_mode(0o711)).map_err(Error::file("open up", &home))?;
        Ok(Self { binaries, home, account, port, password: directory.password("postgres")? })
    }

    /// Makes the database if there is none, and gives its URL once it serves.
    pub async fn start(self, servers: &Servers) -> Result<String> {
        if !self.home.join(DATA).exists() {
            self.make_draft(servers).await?;
            self.publish_draft().await?;
        }
        servers.keep(self.server(DATA)).await?;
        Ok(format!("postgres://troupe:{}@127.0.0.1:{}/postgres?sslmode=disable", self.password, self.port))
    }

    /// The server for the database in the directory `data`.
    fn server(&self, data: &'static str) -> ChildServer {
        let postgres = self.clone();
        let command = Box::new(move || {
            let (mut command, home) = postgres.command("postgres")?;
            let rules = postgres.home.join(ACCESS_FILE);
            directory::write_private(&rules, ACCESS_RULES)?;
            let (user, group) = postgres.account.unzip();
            chown(&rules, user, group).map_err(Error::file("hand over", &rules))?;
            command.args(["-c", &format!("hba_file={home}/{ACCESS_FILE}")]);
            command.args(["-D", &format!("{home}/{data}"), "-p", &postgres.port.to_string()]);
            command.args(TUNING.iter().flat_map(|setting| ["-c", setting]));
            let disk = Disk::at(&postgres.home).map_err(Error::file("measure", &postgres.home))?;
            let taken = troupe_kubelet::disk_usage(&postgres.home.join(data).join("pg_wal"));
            let wal = (disk.share(taken) >> 20).clamp(WAL_SIZE.0, WAL_SIZE.1);
            command.args([
                "-c",
                &format!("max_wal_size={wal}MB"),
                "-c",
                &format!("min_wal_size={}MB", (wal / 4).min(80)),
            ]);
            Ok(command)
        });
        ChildServer {
            name: "postgres".into(),
            ready_line: Some("database system is ready to accept connections"),
            command,
        }
    }

    /// An empty database, in the directory [`DRAFT`].
    async fn make_draft(&self, servers: &Servers) -> Result<()> {
        let draft = self.home.join(DRAFT);
        let password = self.home.join("password");
        directory::remove(&draft)?;
        fs::create_dir(&draft).map_err(Error::file("make", &draft))?;
        directory::write_private(&password, &self.password)?;
        for path in [&draft, &password] {
            let (user, group) = self.account.unzip();
            chown(path, user, group).map_err(Error::file("hand over", path))?;
        }
        let postgres = self.clone();
        let command = Box::new(move || {
            let (mut command, home) = postgres.command("initdb")?;
            command.args([format!("--pgdata={home}/{DRAFT}"), format!("--pwfile={home}/password")]);
            command.args(["--username=troupe", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]);
            // The first segment is written whole, and the start waits for it to be flushed.
            command.arg("--wal-segsize=4");
            Ok(command)
        });
        servers.run_to_end(ChildServer { name: "initdb".into(), ready_line: None, command }).await?;
        directory::remove(&password)
    }

    /// The database gets its name only when it is whole and on disk, so a crash at any point leaves it as it was.
    /// One that had the name becomes the draft.
    async fn publish_draft(&self) -> Result<()> {
        let draft = self.home.join(DRAFT);
        let data = self.home.join(DATA);
        let publish = async {
            flush(directory::tree(&draft)?).await?;
            if data.exists() {
                rustix::fs::renameat_with(CWD, &draft, CWD, &data, RenameFlags::EXCHANGE)?;
            } else {
                fs::rename(&draft, &data)?;
            }
            flush(self.home.ancestors().take(2).map(PathBuf::from).collect()).await
        };
        publish.await.map_err(Error::file("save", &draft))
    }

    /// A command for one of its binaries, and the path by which that binary finds `home`.
    ///
    /// Its user may have no right to enter the directories above `home`. An inherited descriptor leads straight there,
    /// so they stay private.
    fn command(&self, binary: &str) -> Result<(Command, String)> {
        let home = OwnedFd::from(File::open(&self.home).map_err(Error::file("open", &self.home))?);
        let path = format!("/proc/self/fd/{}", home.as_raw_fd());
        let mut command = self.as_its_user(&host::find_binary("prlimit", "util-linux", &host::binary_directories())?);
        command.arg(format!("--data={MAX_PROCESS_BYTES}")).arg(self.binaries.join(binary));
        command.env_clear().envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C"), ("TZ", "UTC")]).preserved_fds(vec![home]);
        Ok((command, path))
    }

    /// Containers and their logs can fill the blocks that a file system keeps for root. With the capability to use them
    /// too, Postgres gets the room that is freed next, and goes on answering.
    fn as_its_user(&self, binary: &Path) -> Command {
        let setpriv = host::find_binary("setpriv", "util-linux", &host::binary_directories()).ok();
        let mut command = Command::new(binary);
        match (self.account, setpriv.filter(|_| troupe_kubelet::may_exceed_limits())) {
            (Some((user, group)), Some(setpriv)) => {
                command = Command::new(setpriv);
                command.args([format!("--reuid={user}"), format!("--regid={group}")]);
                command.args(["--clear-groups", "--inh-caps=+sys_resource", "--ambient-caps=+sys_resource"]).arg(binary)
            }
            (Some((user, group)), None) => command.uid(user).gid(group),
            (None, _) => &mut command,
        };
        command
    }
}

/// The major version that made the database in `home`, if there is one.
fn made_by(home: &Path) -> Result<Option<u32>> {
    Ok(directory::read(&home.join(DATA).join("PG_VERSION"))?.and_then(|version| version.parse().ok()))
}

/// The major versions that the distribution's packages have installed, each with its binaries' directory. The newest is last.
fn packaged() -> Result<BTreeMap<u32, PathBuf>> {
    let versions = directory::names_in(Path::new(VERSIONS))?.into_iter().filter_map(|name| name.to_str()?.parse().ok());
    let directories = versions.map(|version: u32| (version, PathBuf::from(format!("{VERSIONS}/{version}/bin"))));
    Ok(directories
        .filter(|(_, directory)| host::find_binary("postgres", "", std::slice::from_ref(directory)).is_ok())
        .collect())
}

/// The directory of Postgres's binaries: those of the version that `made` the database, or else the newest.
fn binaries(made: Option<u32>) -> Result<PathBuf> {
    let mut packaged = packaged()?;
    if let Some(directory) = made.map_or(packaged.values().next_back().cloned(), |version| packaged.remove(&version)) {
        return Ok(directory);
    }
    let server = host::find_binary("postgres", "postgresql", &host::binary_directories());
    if let Some(made) = made {
        let says = server.as_ref().ok().and_then(|_| host::run("postgres", "postgresql", &["--version"], "").ok());
        if !says.is_some_and(|line| line.contains(&format!(") {made}."))) {
            return Err(Error::OldPostgres(made));
        }
    }
    let server = server?;
    let mut directory = server.canonicalize().map_err(Error::file("find", &server))?;
    directory.pop();
    Ok(directory)
}

/// Whoever owns the database, or else an account to give it to.
fn account(data: &Path) -> Result<(u32, u32)> {
    let owner = fs::metadata(data).ok().map(|found| (found.uid(), found.gid())).filter(|(user, _)| *user != 0);
    let named = |name| User::from_name(name).ok()?.map(|user| (user.uid.as_raw(), user.gid.as_raw()));
    let missing = || Error::system("run Postgres")("it refuses to be root: run `useradd --system postgres`");
    owner.or_else(|| named("postgres")).ok_or_else(missing)
}

/// What `initdb` would do one file at a time, for a thousand files.
async fn flush(paths: Vec<PathBuf>) -> io::Result<()> {
    let flush = async |path| tokio::task::spawn_blocking(|| File::open(path)?.sync_all()).await?;
    stream::iter(paths).map(flush).buffer_unordered(FLUSHES_AT_ONCE).try_collect().await
}
