//! One module for each thing that the command line can ask for.

mod backup;
pub mod client;
mod detach;
mod down;
mod image;
mod join;
mod nats_config;
mod readiness;
mod reset;
mod rotate;
mod run;
mod session;
mod status;
mod up;

use std::process::ExitCode;

use crate::arguments::{Arguments, Subcommands};
use crate::directory::DataDirectory;
use crate::error::Result;
use crate::logs;
use crate::machines::LocalMachine;
use crate::servers::dataplane;
use crate::settings::Settings;

pub async fn carry_out(arguments: Arguments) -> Result<ExitCode> {
    let settings = Settings::load(&arguments.flags, arguments.config.as_deref())?;
    if !matches!(arguments.command, Subcommands::Up { detached: true, .. } | Subcommands::Join { detached: true, .. }) {
        logs::to_terminal(&settings)?;
    }
    match arguments.command {
        Subcommands::Up { detach: true, detached: false, nodes } => {
            return detach::up(&settings, &arguments.flags, nodes).await;
        }
        Subcommands::Up { detached, nodes, .. } => up::up(&settings, nodes, detached).await?,
        Subcommands::Down { all } => down::down(&settings, all).await?,
        Subcommands::Shutdown => down::shutdown(&settings).await?,
        Subcommands::Status { verbose } => return status::status(&settings, verbose).await,
        Subcommands::Reset { yes } => reset::reset(&settings, yes).await?,
        Subcommands::Open(command) => return client::carry_out(&settings, command).await,
        Subcommands::Token { lifetime } => join::token(&settings, lifetime).await?,
        Subcommands::Join { token, detach: true, detached: false } => {
            return detach::join(&settings, &arguments.flags, token).await;
        }
        Subcommands::Join { token, detached, .. } => join::join(&settings, token.as_deref(), detached).await?,
        Subcommands::Dataplane { socket, settings } => dataplane::serve(&socket, &settings).await?,
        Subcommands::Machine { number, arguments } => {
            match LocalMachine::new(&DataDirectory::in_use(&settings.data_dir)?, number).run(&settings, &arguments)? {}
        }
        Subcommands::NatsConfig { into, hosts } => nats_config::write(&settings, &into, &hosts)?,
        Subcommands::Backup { file } => backup::backup(&settings, &file).await?,
        Subcommands::Restore { file } => backup::restore(&settings, &file).await?,
        Subcommands::Rotate(rotation) => rotate::rotate(&settings, rotation).await?,
        Subcommands::Run { roles } => run::run(&settings, roles.into_iter().collect()).await?,
        Subcommands::Image(command) => image::carry_out(&settings, command).await?,
    }
    Ok(ExitCode::SUCCESS)
}
