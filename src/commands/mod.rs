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

use crate::arguments::{Arguments, Command, Rotation};
use crate::error::Result;
use crate::folder::DataFolder;
use crate::logs;
use crate::machines::Machine;
use crate::servers::dataplane;
use crate::settings::Settings;

pub async fn carry_out(arguments: Arguments) -> Result<ExitCode> {
    let settings = Settings::load(&arguments.flags, arguments.config.as_deref())?;
    if !matches!(arguments.command, Command::Up { detached: true, .. } | Command::Join { detached: true, .. }) {
        logs::to_terminal(&settings)?;
    }
    match arguments.command {
        Command::Up { detach: true, detached: false, nodes } => {
            return detach::up(&settings, &arguments.flags, nodes).await;
        }
        Command::Up { detached, nodes, .. } => up::up(&settings, nodes, detached).await?,
        Command::Down { all } => down::down(&settings, all).await?,
        Command::Shutdown => down::shutdown(&settings).await?,
        Command::Status { verbose } => return status::status(&settings, verbose).await,
        Command::Reset { yes } => reset::reset(&settings, yes).await?,
        Command::Open(command) => client::carry_out(&settings, command).await?,
        Command::Token { lifetime } => join::token(&settings, lifetime).await?,
        Command::Join { token, detach: true, detached: false } => {
            return detach::join(&settings, &arguments.flags, token).await;
        }
        Command::Join { token, detached, .. } => join::join(&settings, token.as_deref(), detached).await?,
        Command::Dataplane { socket, settings } => dataplane::serve(&socket, &settings).await?,
        Command::Machine { number, arguments } => {
            match Machine::new(&DataFolder::in_use(&settings.data_dir)?, number).run(&settings, &arguments)? {}
        }
        Command::NatsConfig { into, hosts } => nats_config::write(&settings, &into, &hosts)?,
        Command::Backup { file } => backup::backup(&settings, &file).await?,
        Command::Restore { file } => backup::restore(&settings, &file).await?,
        Command::Rotate(Rotation::RootKey) => rotate::root_key(&settings).await?,
        Command::Rotate(Rotation::Certificates) => rotate::certificates(&settings).await?,
        Command::Run { roles } => run::run(&settings, roles.into_iter().collect()).await?,
        Command::Image(command) => image::carry_out(&settings, command).await?,
    }
    Ok(ExitCode::SUCCESS)
}
