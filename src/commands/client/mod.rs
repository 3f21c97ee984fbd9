//! The commands that look into a cluster. All go through its API with the user's kubeconfig.

mod api;
mod arguments;
mod feed;
mod history;
mod kubeconfig;
mod paint;
mod sql;
mod why;

use clap::CommandFactory;

pub use self::arguments::Command;
use crate::arguments::Arguments;
use crate::error::Result;
use crate::settings::Settings;
use crate::terminal;

pub async fn carry_out(settings: &Settings, command: Command) -> Result<()> {
    match command {
        Command::Why(asked) => why::why(settings, asked).await,
        Command::History(asked) => history::history(settings, asked).await,
        Command::Sql(asked) => sql::sql(settings, asked).await,
        Command::Feed(asked) => feed::feed(settings, asked).await,
        Command::Completions { shell } => {
            // The generator panics if it cannot write, so it is not given the terminal.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "troupe", &mut script);
            terminal::answer(String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
    }
}
