//! Going to the background: the command starts itself again, and returns when the copy lets go of its output.
//!
//! The copy shows its progress and errors on the standard error that it inherits. On standard output it prints only
//! that it is ready, so output that ends empty means that it failed.

use std::fs::File;
use std::process::{ExitCode, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, dup2_stderr, dup2_stdout, setsid};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::session::listen_for_stop;
use crate::error::{Error, Result};
use crate::{host, terminal};

const ACTION: &str = "go to the background";

pub async fn start_again() -> Result<ExitCode> {
    let asked_to_stop = listen_for_stop()?;
    let mut command = Command::new(host::this_program()?);
    command.args(std::env::args_os().skip(1)).arg("--detached").stdin(Stdio::null()).stdout(Stdio::piped());
    let mut copy = command.spawn().map_err(Error::system(ACTION))?;
    let mut output = copy.stdout.take().ok_or_else(|| Error::system(ACTION)("there is no pipe"))?;
    let mut ready = String::new();
    tokio::select! {
        read = output.read_to_string(&mut ready) => drop(read.map_err(Error::system(ACTION))?),
        () = asked_to_stop => if let Some(id) = copy.id() {
            kill(Pid::from_raw(id.cast_signed()), Signal::SIGTERM).map_err(Error::system("stop the start"))?;
        },
    }
    if !ready.is_empty() {
        terminal::answer(ready.trim_end());
        return Ok(ExitCode::SUCCESS);
    }
    match copy.wait().await.map_err(Error::system(ACTION))? {
        status if status.code() == Some(1) => Ok(ExitCode::FAILURE),
        status => Err(Error::NotReady(format!("it was stopped while it started ({status})"))),
    }
}

/// Out of the terminal's reach, and out of the working folder, which could otherwise not be unmounted.
pub fn leave_session() -> Result<()> {
    setsid().map_err(Error::system(ACTION))?;
    std::env::set_current_dir("/").map_err(Error::system(ACTION))
}

pub fn let_go() -> Result<()> {
    let nowhere = File::options().write(true).open("/dev/null").map_err(Error::system(ACTION))?;
    dup2_stderr(&nowhere).and_then(|()| dup2_stdout(&nowhere)).map_err(Error::system(ACTION))
}
