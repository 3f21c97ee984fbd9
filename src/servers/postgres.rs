//! The Postgres that Troupe runs when it is given none.

use std::cmp::Reverse;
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

use super::{Server, Servers};
use crate::error::{Error, Result};
use crate::folder::{self, DataFolder};
use crate::host;

/// Debian keeps each major version's programs here, and off `PATH`.
const VERSIONS: &str = "/usr/lib/postgresql";
/// A journalling file system commits waiting flushes together.
const FLUSHES_AT_ONCE: usize = 16;

/// Small, because every process caches the objects and Postgres is rarely read. Durability is left as it is.
const TUNING: [&str; 14] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=60",
    "shared_buffers=32MB",
    "maintenance_work_mem=16MB",
    "autovacuum_max_workers=2",
    "max_logical_replication_workers=0",
    "max_parallel_workers_per_gather=0",
    "max_wal_size=512MB",
    "wal_buffers=2MB",
    // A burst outruns the recycled segments, and every commit would wait while each new one is filled with zeros.
    "wal_init_zero=off",
    // Otherwise the kernel gathers the tables' pages, and commits wait behind them all when it writes them out at once.
    "backend_flush_after=256kB",
    "jit=off",
    "log_checkpoints=off",
];

#[derive(Clone)]
pub struct Postgres {
    programs: PathBuf,
    /// Ours, with the database in `data` inside it.
    home: PathBuf,
    /// The user and group that it runs as when we are root, which it refuses to be.
    account: Option<(u32, u32)>,
    port: u16,
    password: String,
}

impl Postgres {
    /// Checks that it can run, and starts nothing.
    pub fn prepare(folder: &DataFolder, port: u16) -> Result<Self> {
        let home = folder.subfolder("postgres")?;
        let programs = programs(folder::read(&home.join("data/PG_VERSION"))?)?;
        host::check_port((Ipv4Addr::LOCALHOST, port).into(), "TROUPE_POSTGRES_PORT")?;
        let account = host::is_root().then(|| account(&home.join("data"))).transpose()?;
        fs::set_permissions(&home, Permissions::from_mode(0o711)).map_err(Error::file("open up", &home))?;
        Ok(Self { programs, home, account, port, password: folder.password("postgres")? })
    }

    /// Makes the database if there is none, and gives its URL once it serves.
    pub async fn start(self, servers: &Servers) -> Result<String> {
        if !self.home.join("data").exists() {
            self.make_database(servers).await?;
        }
        let url = format!("postgres://troupe:{}@127.0.0.1:{}/postgres?sslmode=disable", self.password, self.port);
        let command = Box::new(move || {
            let (mut command, home) = self.command("postgres")?;
            command.args(["-D", &format!("{home}/data"), "-p", &self.port.to_string()]);
            command.args(TUNING.iter().flat_map(|setting| ["-c", setting]));
            Ok(command)
        });
        let ready_line = Some("database system is ready to accept connections");
        servers.keep(Server { name: "postgres".into(), ready_line, command }).await?;
        Ok(url)
    }

    /// The database gets its name only when it is whole and on disk, so a crash at any point leaves none.
    async fn make_database(&self, servers: &Servers) -> Result<()> {
        let (draft, password) = (self.home.join("draft"), self.home.join("password"));
        folder::remove(&draft)?;
        fs::create_dir(&draft).map_err(Error::file("make", &draft))?;
        folder::write_private(&password, &self.password)?;
        for path in [&draft, &password] {
            let (user, group) = self.account.unzip();
            chown(path, user, group).map_err(Error::file("hand over", path))?;
        }
        let postgres = self.clone();
        let command = Box::new(move || {
            let (mut command, home) = postgres.command("initdb")?;
            command.args([format!("--pgdata={home}/draft"), format!("--pwfile={home}/password")]);
            command.args(["--username=troupe", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]);
            // The first segment is written whole, and the start waits for it to be flushed.
            command.arg("--wal-segsize=4");
            Ok(command)
        });
        servers.run_to_end(Server { name: "initdb".into(), ready_line: None, command }).await?;
        folder::remove(&password)?;
        let publish = async {
            flush(folder::tree(&draft)?).await?;
            fs::rename(&draft, self.home.join("data"))?;
            flush(self.home.ancestors().take(2).map(PathBuf::from).collect()).await
        };
        publish.await.map_err(Error::file("save", &draft))
    }

    /// A command for one of its programs, and the path by which that program finds `home`.
    ///
    /// Its user may have no right to enter the folders above `home`. An inherited descriptor leads straight there,
    /// so they stay private.
    fn command(&self, program: &str) -> Result<(Command, String)> {
        let home = OwnedFd::from(File::open(&self.home).map_err(Error::file("open", &self.home))?);
        let path = format!("/proc/self/fd/{}", home.as_raw_fd());
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C"), ("TZ", "UTC")]).preserved_fds(vec![home]);
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        Ok((command, path))
    }
}

/// The folder of Postgres's programs: those of the version that `made` the database, or else the newest.
fn programs(made: Option<String>) -> Result<PathBuf> {
    let installed = folder::names_in(Path::new(VERSIONS))?;
    let mut versions: Vec<u32> = installed.iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
    versions.retain(|version| made.as_ref().is_none_or(|made| *made == version.to_string()));
    versions.sort_by_key(|version| Reverse(*version));
    let packaged = versions.iter().map(|version| PathBuf::from(format!("{VERSIONS}/{version}/bin")));
    let folders: Vec<_> = packaged.chain(host::program_folders()).collect();
    let package = made.map_or("postgresql".into(), |version| format!("postgresql-{version}"));
    let server = host::find_program("postgres", &package, &folders)?;
    let mut folder = server.canonicalize().map_err(Error::file("find", &server))?;
    folder.pop();
    Ok(folder)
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
