//! Moves the database to a newer major version of Postgres, while the one that made it is still there to read it.
//!
//! It is a dump and a load, since `pg_upgrade` cannot pass through the private directories above the database. Roles,
//! revisions and the log come along, so no watch or login notices.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use troupe_store::Disk;

use super::{DATA, DRAFT, Postgres, made_by, packaged};
use crate::error::{Error, Result};
use crate::servers::{ChildServer, Servers};
use crate::{directory, logs, terminal};

const DUMP: &str = "dump.sql";
/// The dump is not compressed, and the copy is written to its WAL too.
const ROOM_FOR_EACH_BYTE: i64 = 4;

impl Postgres {
    /// The server to run from now on. If the move fails that is this one, with its database untouched.
    pub async fn upgrade(self, servers: &Servers) -> Result<Self> {
        let (Some(from), Some((to, binaries))) = (made_by(&self.home)?, packaged()?.pop_last()) else {
            return Ok(self);
        };
        if to <= from {
            return Ok(self);
        }
        let newer = Self { binaries, ..self.clone() };
        terminal::note(format_args!("  Moving the database from Postgres {from} to {to}"));
        let copied = self.copy_to(&newer, servers).await;
        directory::remove(&self.home.join(DUMP))?;
        if let Err(error) = copied {
            tracing::warn!(target: logs::FILE_ONLY, %error, from, to, "the database stays on the older Postgres");
            terminal::note(format_args!("troupe: warning: the database stays on Postgres {from}: {error}"));
            return directory::remove(&self.home.join(DRAFT)).map(|()| self);
        }
        let kept = self.home.join(format!("{DATA}-{from}"));
        directory::remove(&kept)?;
        newer.publish_draft().await?;
        fs::rename(self.home.join(DRAFT), &kept).map_err(Error::file("make", &kept))?;
        terminal::note(format_args!("  The old files are in {}, and can be deleted", kept.display()));
        Ok(newer)
    }

    async fn copy_to(&self, newer: &Self, servers: &Servers) -> Result<()> {
        let needed = ROOM_FOR_EACH_BYTE * troupe_kubelet::disk_usage(&self.home.join(DATA).join("base"));
        if Disk::at(&self.home).map_err(Error::file("measure", &self.home))?.free < needed {
            return Err(Error::system("copy it")(format!("that needs {} free", terminal::size(needed))));
        }
        let dump = self.home.join(DUMP);
        directory::write_private(&dump, "")?;
        // Only with `--clean` does it keep who may do what in the database `postgres`.
        let save = newer.client("pg_dumpall", &["--clean", "--if-exists", "--no-sync"]);
        servers.during(self.server(DATA), servers.run_to_end(save)).await?;
        adapt(&dump).map_err(Error::file("edit", &dump))?;
        newer.make_draft(servers).await?;
        let load = newer.client("psql", &["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--dbname=postgres"]);
        servers.during(newer.server(DRAFT), servers.run_to_end(load)).await
    }

    /// A client that writes or reads the dump.
    fn client(&self, binary: &'static str, arguments: &'static [&'static str]) -> ChildServer {
        let Self { binaries, home, port, password, .. } = self.clone();
        let command = Box::new(move || {
            let mut command = Command::new(binaries.join(binary));
            command.args(arguments).arg("--file").arg(home.join(DUMP)).env_clear();
            command.envs([
                ("PGHOST", "127.0.0.1"),
                ("PGPORT", &port.to_string()),
                ("PGUSER", "troupe"),
                ("PGPASSWORD", &password),
            ]);
            Ok(command)
        });
        ChildServer { name: binary.into(), ready_line: None, command }
    }
}

/// Turns the statements that cannot be loaded into comments, in place:
///
/// - those that would replace the role which does the loading;
/// - those that take built-in functions away from the SQL login. Their arguments change between versions, so they are
///   taken away by name at the end.
fn adapt(dump: &Path) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(dump)?;
    let mut offset = 0;
    let mut revoked = Vec::new();
    for bytes in BufReader::new(&file).split(b'\n') {
        let bytes = bytes?;
        let line = str::from_utf8(&bytes).unwrap_or_default();
        let function = line.strip_prefix("REVOKE ALL ON FUNCTION pg_catalog.").and_then(|rest| rest.split_once('('));
        revoked.extend(function.map(|(name, _)| name.to_owned()));
        if function.is_some() || ["DROP ROLE IF EXISTS troupe;", "CREATE ROLE troupe;"].contains(&line) {
            file.write_all_at(b"--", offset)?;
        }
        offset += bytes.len() as u64 + 1;
    }
    let by_name = format!(
        "\\connect postgres
         SELECT format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', oid::regprocedure) FROM pg_proc
         WHERE pronamespace = 'pg_catalog'::regnamespace AND proname = ANY ('{{{}}}') \\gexec\n",
        revoked.join(",")
    );
    file.write_all_at(by_name.as_bytes(), offset)
}
