//! The other programs that Troupe runs: each is logged, recorded, and started again when it dies.
//!
//! They are stopped by their records alone, so stopping our own and stopping those of a killed Troupe are one thing.
//! A [`daemon`] is not stopped with the others.

pub mod containerd;
pub mod daemon;
pub mod dataplane;
pub mod nats;
pub mod postgres;

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::{oneshot, watch};
use tokio_util::task::TaskTracker;
use troupe_bus::Supervisor;

use crate::directory::{self, DataDirectory, Lock};
use crate::error::{Error, Result};
use crate::logs::LogFile;
use crate::process::Process;

const RECORDS: &str = "processes";
/// A start can fail for a moment, as while the helpers of a killed Postgres have yet to notice.
const ATTEMPTS: u32 = 9;
const TIME_TO_STOP: Duration = Duration::from_secs(20);
const MAX_LINE_BYTES: u64 = 16 << 10;
/// A helper that outlives a server may hold its output open.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(200);

pub struct ChildServer {
    pub name: String,
    /// What it prints once it serves. Without this, starting it is enough.
    pub ready_line: Option<&'static str>,
    /// Called for every start.
    pub command: Box<dyn Fn() -> Result<Command> + Send + Sync>,
}

#[derive(Clone, Default)]
struct StartHistory {
    served: bool,
    failures: u32,
    cause: String,
}

pub struct Servers {
    directory: DataDirectory,
    supervisor: Supervisor,
    lives: TaskTracker,
    lock: Lock,
}

impl Servers {
    /// Locks the directory, and stops the servers that an earlier Troupe left running in it.
    pub async fn take_over(directory: &DataDirectory) -> Result<Self> {
        let lock = directory.lock()?;
        stop_recorded(directory, is_server).await?;
        Ok(Self { directory: directory.clone(), supervisor: Supervisor::default(), lives: TaskTracker::new(), lock })
    }

    /// Returns once `server` serves, and keeps it running from then on.
    pub async fn keep(&self, server: ChildServer) -> Result<()> {
        let name = server.name.clone();
        let (starts, mut seen) = watch::channel(StartHistory::default());
        let state = (self.directory.clone(), Arc::new(server), starts, self.lives.clone());
        self.supervisor.spawn(name.clone(), state, |(directory, server, starts, lives)| async move {
            let ending = lives.track_future(run(&directory, &server, &starts)).await;
            let cause = ending.map_or_else(|error| error.to_string(), ServerExit::cause);
            starts.send_modify(|starts| (starts.failures, starts.cause) = (starts.failures + 1, cause.clone()));
            Err::<(), _>(cause)
        });
        let settled = seen.wait_for(|starts| starts.served || starts.failures >= ATTEMPTS).await;
        match settled.map(|starts| starts.clone()).unwrap_or_default() {
            StartHistory { served: true, .. } => Ok(()),
            StartHistory { cause, .. } => Err(self.failure(name, cause)?),
        }
    }

    /// Runs a binary that is meant to end.
    pub async fn run_to_end(&self, binary: ChildServer) -> Result<()> {
        match run(&self.directory, &binary, &watch::Sender::default()).await? {
            ending if ending.status.success() => Ok(()),
            ending => Err(self.failure(binary.name, ending.cause())?),
        }
    }

    /// Runs `server` for just as long as `work` takes.
    pub async fn during<T>(&self, server: ChildServer, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (starts, mut seen) = watch::channel(StartHistory::default());
        let work = async {
            seen.wait_for(|starts| starts.served).await.map(drop).map_err(Error::system("wait for a server"))?;
            work.await
        };
        let done = tokio::select! {
            ending = run(&self.directory, &server, &starts) => Err(self.failure(server.name.clone(), ending?.cause())?),
            done = work => done,
        };
        stop_recorded(&self.directory, |name| name == server.name).await.and(done)
    }

    fn failure(&self, server: String, cause: String) -> Result<Error> {
        Ok(Error::ServerFailed { log: self.directory.log(&server)?, server, cause })
    }

    /// Stops every server. The directory stays locked for as long as the caller keeps the lock.
    pub async fn stop(self) -> Result<Lock> {
        self.supervisor.stop().await;
        // A server that is being started at this moment has yet to be recorded.
        self.lives.close();
        self.lives.wait().await;
        stop_recorded(&self.directory, is_server).await.map(|()| self.lock)
    }
}

/// The servers that were started and not stopped, each with its process if that still runs.
pub fn recorded(directory: &DataDirectory) -> Result<Vec<(String, Option<Process>)>> {
    let records = directory.join(RECORDS);
    let names = directory::names_in(&records)?.into_iter().filter_map(|name| name.into_string().ok());
    let recall = |name: String| {
        let process = directory::read(&records.join(&name))?.and_then(|record| Process::recall(&record));
        Ok((name, process))
    };
    names.filter(|name| !name.starts_with('.')).map(recall).collect()
}

fn is_server(name: &str) -> bool {
    !daemon::is_daemon(name)
}

pub async fn stop_daemons(directory: &DataDirectory) -> Result<()> {
    stop_recorded(directory, daemon::is_daemon).await
}

/// Stops those whose names are `chosen`, and forgets every daemon that has been replaced and has ended.
async fn stop_recorded(directory: &DataDirectory, chosen: impl Fn(&str) -> bool) -> Result<()> {
    let stop = async |(name, process): (String, Option<Process>)| {
        if let Some(process) = process {
            process.stop(&name, TIME_TO_STOP).await?;
        }
        directory::remove(&directory.join(RECORDS).join(name))
    };
    let is_due =
        |(name, process): &(String, Option<Process>)| chosen(name) || daemon::has_retired(name, process.as_ref());
    try_join_all(recorded(directory)?.into_iter().filter(is_due).map(stop)).await.map(drop)
}

struct ServerExit {
    status: ExitStatus,
    last_words: Option<String>,
}

impl ServerExit {
    fn cause(self) -> String {
        self.last_words.filter(|_| self.status.code().is_some()).unwrap_or_else(|| self.status.to_string())
    }
}

/// One life of a server. Dropping this future leaves the process running, and recorded.
async fn run(
    directory: &DataDirectory,
    server: &ChildServer,
    starts: &watch::Sender<StartHistory>,
) -> Result<ServerExit> {
    let log = LogFile::open(&directory.log(&server.name)?)?;
    let record = directory.subdirectory(RECORDS)?.join(&server.name);
    let command = (server.command)()?;
    let binary = std::path::PathBuf::from(command.get_program());
    let (mut child, output) = spawn(command).map_err(Error::file("run", &binary))?;
    if let Some(process) = child.id().and_then(Process::find)
        && let Err(error) = directory::write_private(&record, &process.to_string())
    {
        // Nothing could stop it later.
        child.kill().await.map_err(Error::file("stop", &binary))?;
        return Err(error);
    }
    let ready_line = server.ready_line;
    let starts = starts.clone();
    let (spoken, last_words) = oneshot::channel();
    let served = move || starts.send_modify(|starts| starts.served = true);
    if ready_line.is_none() {
        served();
    }
    let relay = std::thread::Builder::new().spawn(move || spoken.send(relay(output, log, ready_line, served)));
    relay.map_err(Error::system("start a thread"))?;
    let status = child.wait().await.map_err(Error::file("wait for", &binary))?;
    if status.success() {
        directory::remove(&record)?;
    }
    let last_words = tokio::time::timeout(LAST_WORDS_WAIT, last_words).await.ok().and_then(Result::ok).flatten();
    Ok(ServerExit { status, last_words })
}

fn spawn(mut command: Command) -> io::Result<(tokio::process::Child, PipeReader)> {
    let (output, input) = io::pipe()?;
    // In a group of its own, so that a Ctrl-C reaches Troupe alone, which then stops things in order.
    command.process_group(0).current_dir("/").stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
    Ok((tokio::process::Command::from(command).spawn()?, output))
}

/// Copies a server's output to its log, and gives the line that best says why it ended.
fn relay(output: impl Read, mut log: impl Write, ready_line: Option<&str>, served: impl Fn()) -> Option<String> {
    let mut output = BufReader::new(output);
    let mut bytes = Vec::new();
    let mut complaint = None;
    let mut last = None;
    while output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).is_ok_and(|length| length > 0) {
        // With a full disk the output is still read, or the server would block.
        let _ = log.write_all(&bytes);
        let line = String::from_utf8_lossy(&bytes).trim().to_owned();
        bytes.clear();
        if ready_line.is_some_and(|ready| line.contains(ready)) {
            served();
        } else if ["FATAL", "PANIC", "[FTL]", "error:"].iter().any(|word| line.contains(word)) {
            complaint = Some(line);
        } else if !line.is_empty() {
            last = Some(line);
        }
    }
    complaint.or(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(text: &'static str) -> ChildServer {
        let command = move || {
            let mut command = Command::new("sh");
            command.args(["-c", text]);
            Ok(command)
        };
        ChildServer { name: "script".into(), ready_line: Some("serving"), command: Box::new(command) }
    }

    #[tokio::test]
    async fn a_server_that_cannot_start_is_quoted() {
        let scratch = tempfile::tempdir().unwrap();
        let servers = Servers::take_over(&DataDirectory::find_or_make(scratch.path()).unwrap()).await.unwrap();
        let error = servers.keep(script("echo hello; echo 'FATAL: no disk' >&2; echo bye; exit 1")).await.unwrap_err();
        assert!(error.to_string().starts_with("script does not start: FATAL: no disk (see "), "{error}");
        servers.stop().await.unwrap();
    }

    #[tokio::test]
    async fn stopping_ends_the_process_and_its_record() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = DataDirectory::find_or_make(scratch.path()).unwrap();
        let servers = Servers::take_over(&directory).await.unwrap();
        servers.keep(script("echo serving; exec sleep 600")).await.unwrap();
        let process = recorded(&directory).unwrap().remove(0).1.unwrap();
        servers.stop().await.unwrap();
        assert!(!process.is_running() && recorded(&directory).unwrap().is_empty());
    }
}
