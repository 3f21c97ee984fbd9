//! The programs that pods depend on. They outlive Troupe, and its next run adopts them unless they are out of date.

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};
use troupe_kubelet::sha256;

use super::{RECORDS, TIME_TO_STOP, containerd, dataplane};
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::logs::{self, MAX_FILE_BYTES};
use crate::process::Process;

/// Only a parent is told when a process ends, and an adopted one has another.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const WHILE_STARTING: Duration = Duration::from_millis(5);
/// After this long Troupe goes on without it, and says so in the Node's status.
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Daemon {
    pub name: &'static str,
    /// From [`fingerprint`]. One that runs with another is replaced.
    pub fingerprint: String,
    /// A new one takes over from the one that runs, which then ends by itself. Otherwise that is stopped first.
    pub takes_over: bool,
    /// It is up once it listens here.
    pub socket: PathBuf,
    /// Called for every start.
    pub command: Box<dyn Fn() -> Command + Send + Sync>,
}

/// Whether the record called `name` is a daemon's. That of one which is being replaced has its process id after a dot.
pub fn is_daemon(name: &str) -> bool {
    name.split('.').next().is_some_and(|name| [containerd::NAME, dataplane::NAME].contains(&name))
}

/// Whether the record is of a daemon that was replaced and has ended, as it was meant to.
pub fn has_retired(name: &str, process: Option<&Process>) -> bool {
    name.contains('.') && process.is_none()
}

/// Changes when `binary` is upgraded, or is to be run with other `settings`.
pub fn fingerprint(binary: &Path, settings: &str) -> Result<String> {
    let file = fs::metadata(binary).map_err(Error::file("read", binary))?;
    Ok(sha256(format!("{} {}.{} {settings}", file.len(), file.mtime(), file.mtime_nsec()).as_bytes())[..16].into())
}

impl Daemon {
    /// Adopts, replaces or starts it, and returns once it is up.
    pub async fn ensure(&self, directory: &DataDirectory) -> Result<Process> {
        let path = directory.subdirectory(RECORDS)?.join(self.name);
        let record = directory::read(&path)?.unwrap_or_default();
        let process = match Process::recall(&record) {
            Some(process) if record.lines().nth(1) == Some(&self.fingerprint) && self.socket.exists() => Some(process),
            outdated => {
                match outdated {
                    Some(process) if self.takes_over => {
                        fs::rename(&path, path.with_added_extension(process.id.to_string()))
                            .map_err(Error::file("move", &path))?;
                    }
                    Some(process) => process.stop(self.name, TIME_TO_STOP).await?,
                    None => {}
                }
                self.spawn(directory, &path)?
            }
        };
        let began = Instant::now();
        while let Some(process) = process.as_ref().filter(|process| process.is_running()) {
            if UnixStream::connect(&self.socket).await.is_ok() || began.elapsed() > START_TIMEOUT {
                return Ok(process.clone());
            }
            sleep(WHILE_STARTING + began.elapsed() / 32).await;
        }
        let log = directory.log(self.name)?;
        let said = fs::read_to_string(&log).unwrap_or_default();
        let cause = said.lines().rfind(|line| !line.is_empty()).unwrap_or("it ended at once").into();
        Err(Error::ServerFailed { server: self.name.into(), cause, log })
    }

    /// `None` if it has ended already.
    fn spawn(&self, directory: &DataDirectory, record: &Path) -> Result<Option<Process>> {
        let mut command = (self.command)();
        let log = directory.log(self.name)?;
        let binary = PathBuf::from(command.get_program());
        // Straight to its file: a pipe would have no reader while Troupe is away.
        let output = || logs::append_to(&log).map_err(Error::file("write", &log));
        command.process_group(0).current_dir("/").stdin(Stdio::null()).stdout(output()?).stderr(output()?);
        let mut child = tokio::process::Command::from(command).spawn().map_err(Error::file("run", &binary))?;
        let Some(process) = child.id().and_then(Process::find) else { return Ok(None) };
        // Without its record nothing could stop it later.
        directory::write_private(record, &format!("{process}\n{}\n", self.fingerprint))
            .inspect_err(|_| drop(child.start_kill()))?;
        Ok(Some(process))
    }

    /// Keeps its log short for as long as it runs, and fails when it has ended.
    pub async fn watch(&self, directory: &DataDirectory) -> Result<Infallible> {
        let process = self.ensure(directory).await?;
        let log = directory.log(self.name)?;
        while process.is_running() {
            sleep(POLL_INTERVAL).await;
            if fs::metadata(&log).is_ok_and(|found| found.len() >= MAX_FILE_BYTES) {
                // It holds the file open, so that is emptied rather than replaced, even if there is no room for a copy.
                let _ = fs::copy(&log, log.with_added_extension("old"));
                fs::write(&log, "").map_err(Error::file("empty", &log))?;
            }
        }
        Err(Error::ServerFailed { server: self.name.into(), cause: "it ended".into(), log })
    }
}
