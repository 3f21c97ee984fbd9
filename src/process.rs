//! A process that can be found again by a later run of Troupe, and never mistaken for another with its id.

use std::fmt;
use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::time::sleep;

use crate::error::{Error, Result};

/// Only a parent is told when a process ends; anyone else has to look.
const LOOK_EVERY: Duration = Duration::from_millis(5);
const TIME_TO_DIE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub id: u32,
    /// The boot, and the tick since then, at which it began.
    began: String,
}

impl Process {
    /// The process that has this id now. A zombie has ended, unless some of its threads still hold its files.
    pub fn find(id: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        // The name comes before these fields, and may hold spaces and brackets.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let state = *fields.first()?;
        let threads = *fields.get(17)?;
        let tick = fields.get(19)?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let ended = matches!((state, threads), ("Z", "1") | ("X", _));
        (!ended).then(|| Self { id, began: format!("{}/{tick}", boot.trim()) })
    }

    /// The process that the first line of `record` was written for, if it still runs.
    pub fn recall(record: &str) -> Option<Self> {
        let (id, began) = record.lines().next()?.split_once(' ')?;
        Some(Self { id: id.parse().ok()?, began: began.trim().into() }).filter(Self::is_running)
    }

    pub fn is_running(&self) -> bool {
        Self::find(self.id).as_ref() == Some(self)
    }

    /// Asks the process to end, and kills it when `timeout` runs out.
    pub async fn stop(&self, name: &str, timeout: Duration) -> Result<()> {
        // Every server takes SIGINT as "stop cleanly, now". After SIGTERM, Postgres would wait for its clients.
        for (signal, timeout) in [(Signal::SIGINT, timeout), (Signal::SIGKILL, TIME_TO_DIE)] {
            self.send(signal)?;
            let ended = async {
                while self.is_running() {
                    sleep(LOOK_EVERY).await;
                }
            };
            if tokio::time::timeout(timeout, ended).await.is_ok() {
                return Ok(());
            }
        }
        Err(Error::Unstoppable { name: name.into(), id: self.id })
    }

    /// A server leads a process group, and its helpers get the signal too.
    pub fn send(&self, signal: Signal) -> Result<()> {
        let Some(id) = i32::try_from(self.id).ok().filter(|_| self.is_running()).map(Pid::from_raw) else {
            return Ok(());
        };
        match killpg(id, signal).or_else(|_| kill(id, signal)) {
            Ok(()) | Err(nix::Error::ESRCH) => Ok(()),
            Err(nix::Error::EPERM) => Err(Error::NeedsRoot("stopping another user's process", "")),
            Err(error) => Err(Error::system("signal a process")(error)),
        }
    }
}

/// The record that [`Process::recall`] reads.
impl fmt::Display for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.id, self.began)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_reused_id_is_another_process() {
        let own = Process::find(std::process::id()).unwrap();
        assert_eq!(Process::recall(&format!("{own}\n")), Some(own.clone()));
        for record in [format!("{own}1"), format!("{}", own.id), "0 x".into(), "-1 x".into(), String::new()] {
            assert_eq!(Process::recall(&record), None, "{record}");
        }
    }

    #[tokio::test]
    async fn a_process_that_ignores_the_request_is_killed() {
        let mut command = Command::new("sh");
        command.args(["-c", "trap '' INT; echo; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // The line says that the trap is set.
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let process = Process::find(child.id()).unwrap();
        process.stop("cat", Duration::ZERO).await.unwrap();
        assert!(!process.is_running());
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGKILL as i32));
    }
}
