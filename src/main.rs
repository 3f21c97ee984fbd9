//! The `troupe` program: reads the command line and the settings, starts the servers, and puts the actors on stage.

mod arguments;
mod bus;
mod commands;
mod error;
mod folder;
mod health;
mod host;
mod logs;
mod machines;
mod membership;
mod mounts;
mod process;
mod roles;
mod servers;
mod settings;
mod telemetry;
mod terminal;
mod web;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    commands::carry_out(arguments::Arguments::parse()).await.unwrap_or_else(|error| {
        tracing::error!(target: logs::FILE_ONLY, %error, "giving up");
        terminal::note(format_args!("troupe: {error}"));
        ExitCode::FAILURE
    })
}
