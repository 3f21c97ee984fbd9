//! Colour, for a terminal that wants it. All that is painted is first made safe: it is other people's text.

use std::io::{IsTerminal, stdout};

use clap::ColorChoice;
use clap::builder::styling::{AnsiColor, Style};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const ADDED: Style = AnsiColor::Green.on_default();
pub const REMOVED: Style = AnsiColor::Red.on_default();
pub const AUTHOR: Style = AnsiColor::Cyan.on_default();

#[derive(Clone, Copy)]
pub struct Brush {
    colours: bool,
}

impl Brush {
    pub fn new(choice: ColorChoice) -> Self {
        let is_wanted = || stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { colours: choice == ColorChoice::Always || (choice == ColorChoice::Auto && is_wanted()) }
    }

    pub fn paint(self, style: Style, text: impl ToString) -> String {
        let style = if self.colours { style } else { PLAIN };
        let text = text.to_string().replace(char::is_control, " ");
        format!("{style}{text}{style:#}")
    }
}
