//! The `troupe` binary: reads the command line and the settings, starts the servers, and starts the actors.

mod arguments;
mod bus;
mod commands;
mod directory;
mod error;
mod health;
mod host;
mod logs;
mod machines;
mod membership;
mod memory;
mod node;
mod process;
mod reserve;
mod roles;
mod servers;
mod settings;
mod systemd;
mod telemetry;
mod terminal;
mod web;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

use crate::arguments::{Arguments, Subcommands};
use crate::error::Error;

/// A node mostly waits for its runtime, and the allocator keeps about 2 MiB for each thread that has been busy.
const NODE_THREADS: usize = 2;
/// A busy thread looks at its sockets, and gives actors' commands their turn, after this many tasks. tokio's own
/// figure is for tasks far shorter than ours.
const TASKS_BETWEEN_POLLS: u32 = 8;

fn main() -> ExitCode {
    if let Some(plugin) = troupe_kubelet::cni::CniPlugin::called() {
        return plugin.run();
    }
    let arguments = Arguments::parse();
    let mut threads = Builder::new_multi_thread();
    if matches!(arguments.command, Subcommands::Join { .. } | Subcommands::Dataplane { .. }) {
        threads.worker_threads(NODE_THREADS);
    }
    threads.on_thread_park(memory::release_now_and_then).thread_keep_alive(memory::IDLE_THREAD_LIFETIME);
    match threads.enable_all().event_interval(TASKS_BETWEEN_POLLS).build() {
        Ok(runtime) => runtime.block_on(commands::carry_out(arguments)).unwrap_or_else(give_up),
        Err(error) => give_up(Error::system("start threads")(error)),
    }
}

fn give_up(error: Error) -> ExitCode {
    tracing::error!(target: logs::FILE_ONLY, %error, "giving up");
    systemd::notify_failure(&error);
    terminal::note(format_args!("troupe: {error}"));
    ExitCode::FAILURE
}
