//! Going to the background: as a system service where that can be, and else as a copy of this process.
//!
//! The command then returns when the copy lets go of its output. The copy shows its progress and errors on the standard
//! error that it inherits. On standard output it prints only that it is ready, so output that ends empty means failure.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::{ExitCode, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, dup2_stderr, dup2_stdout, getsid, setsid};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::session::listen_for_stop;
use super::{join, up};
use crate::arguments::Flags;
use crate::directory::DataDirectory;
use crate::error::{Error, Result};
use crate::membership::Membership;
use crate::settings::Settings;
use crate::systemd::{self, UnitKind, Units};
use crate::{host, terminal};

const ACTION: &str = "go to the background";

pub async fn up(settings: &Settings, flags: &Flags, nodes: u8) -> Result<ExitCode> {
    up::check(settings, nodes)?;
    if !systemd::is_available() {
        return start_again().await;
    }
    start_service(
        settings,
        UnitKind::Cluster,
        &format!("up --detached --nodes {nodes}"),
        Units::variables(settings, flags, None)?,
    )?;
    terminal::answer(up::ready_line(settings));
    Ok(ExitCode::SUCCESS)
}

pub async fn join(settings: &Settings, flags: &Flags, token: Option<String>) -> Result<ExitCode> {
    join::check(settings, token.as_deref())?;
    if !systemd::is_available() {
        return start_again().await;
    }
    start_service(settings, UnitKind::Node, "join --detached", Units::variables(settings, flags, token)?)?;
    Membership::load(&DataDirectory::in_use(&settings.data_dir)?)?
        .iter()
        .map(join::ready_line)
        .for_each(terminal::answer);
    Ok(ExitCode::SUCCESS)
}

fn start_service(
    settings: &Settings,
    kind: UnitKind,
    subcommand: &str,
    variables: BTreeMap<String, String>,
) -> Result<()> {
    let directory = DataDirectory::find_or_make(&settings.data_dir)?;
    let units = Units::of(settings);
    if directory.holder()?.is_some() {
        return Err(Error::AlreadyRunning(directory.path().into()));
    }
    terminal::note(format_args!("Starting Troupe in {}, as {}", directory.path().display(), units.name(kind)));
    units.start(kind, subcommand, variables)
}

async fn start_again() -> Result<ExitCode> {
    let asked_to_stop = listen_for_stop()?;
    let mut command = Command::new(host::this_binary()?);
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

/// Out of the terminal's reach, and out of the working directory, which could otherwise not be unmounted.
pub fn leave_session() -> Result<()> {
    // A service leads a session already, and so does a process that has started over.
    if getsid(None) != Ok(Pid::this()) {
        setsid().map_err(Error::system(ACTION))?;
    }
    std::env::set_current_dir("/").map_err(Error::system(ACTION))
}

pub fn let_go() -> Result<()> {
    let nowhere = File::options().write(true).open("/dev/null").map_err(Error::system(ACTION))?;
    dup2_stderr(&nowhere).and_then(|()| dup2_stdout(&nowhere)).map_err(Error::system(ACTION))
}
