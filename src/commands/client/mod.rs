//! The commands that look into a cluster. All go through its API with the user's kubeconfig.

mod api;
mod arguments;
mod console;
mod feed;
mod history;
mod kubeconfig;
mod logins;
mod manifests;
mod paint;
mod plan;
mod rewind;
mod sql;
mod user;
mod why;

use std::process::ExitCode;

use clap::CommandFactory;

pub use self::arguments::ClientCommand;
use crate::arguments::Arguments;
use crate::error::Result;
use crate::settings::Settings;
use crate::terminal;

pub async fn carry_out(settings: &Settings, command: ClientCommand) -> Result<ExitCode> {
    let done = match command {
        ClientCommand::Plan(asked) => return plan::plan(settings, asked).await,
        ClientCommand::Why(asked) => why::why(settings, asked).await,
        ClientCommand::History(asked) => history::history(settings, asked).await,
        ClientCommand::Rewind(asked) => rewind::rewind(settings, asked).await,
        ClientCommand::Forget(asked) => rewind::forget(settings, asked).await,
        ClientCommand::Console(asked) => console::console(settings, asked).await,
        ClientCommand::Sql(asked) => sql::sql(settings, asked).await,
        ClientCommand::Feed(asked) => feed::feed(settings, asked).await,
        ClientCommand::User(asked) => user::user(settings, asked).await,
        ClientCommand::Completions { shell } => {
            // The generator panics if it cannot write, so it is not given the terminal.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "troupe", &mut script);
            terminal::answer(String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}
