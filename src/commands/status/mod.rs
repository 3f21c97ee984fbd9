//! `troupe status`: whether the cluster is well, its nodes and its disk, and for each trouble the cure.

mod cluster;
mod host;

use std::process::ExitCode;

use crate::bus;
use crate::directory::DataDirectory;
use crate::error::{Error, Result};
use crate::membership::Membership;
use crate::settings::Settings;
use crate::terminal::{self, answer};

/// With its cure each takes two lines, and all must fit one screen.
const MAX_TROUBLES_SHOWN: usize = 7;

#[derive(Default)]
struct StatusReport {
    /// Each with its heading.
    facts: Vec<(&'static str, String)>,
    /// Each with its cure.
    troubles: Vec<(String, String)>,
    /// For `--verbose`.
    tables: Vec<String>,
}

impl StatusReport {
    fn trouble(&mut self, what: impl ToString, cure: impl ToString) {
        self.troubles.push((what.to_string(), cure.to_string()));
    }

    fn text(&self, verbose: bool) -> String {
        let verdict = match self.troubles.len() {
            0 => "Troupe is well.".into(),
            1 => "Troupe has 1 trouble.".into(),
            count => format!("Troupe has {count} troubles."),
        };
        let facts = self.facts.iter().map(|(heading, fact)| vec![heading.to_string(), fact.clone()]);
        let shown = if verbose { usize::MAX } else { MAX_TROUBLES_SHOWN };
        let line =
            |(what, cure): &(String, String)| format!("! {}\n  {}\n", terminal::plain(what), terminal::plain(cure));
        let mut troubles: String = self.troubles.iter().take(shown).map(line).collect();
        if self.troubles.len() > shown {
            troubles += "`troupe status --verbose` shows the rest.";
        }
        let tables = self.tables.iter().filter(|_| verbose).cloned();
        let parts = [verdict, terminal::columns(facts.collect()), troubles].into_iter().chain(tables);
        Vec::from_iter(parts.filter(|part| !part.is_empty()).map(|part| part.trim_end().to_owned())).join("\n\n")
    }
}

/// Fails unless all is well.
pub async fn status(settings: &Settings, verbose: bool) -> Result<ExitCode> {
    let directory = DataDirectory::in_use(&settings.data_dir)?;
    let holder = directory.holder()?;
    let mut findings = StatusReport::default();
    let not_running = || Error::NotRunning(directory.path().into());
    if let Some(membership) = Membership::load(&directory)? {
        holder.as_ref().ok_or_else(not_running)?;
        cluster::examine_membership(&membership, &mut findings).await;
    } else {
        // Without a holder, the roles may be running in processes of their own.
        match bus::connect(settings, &directory).await {
            Ok(bus) if cluster::examine(settings, &directory, &bus, &mut findings).await? || holder.is_some() => {}
            Ok(_) => return Err(not_running()),
            Err(_) if holder.is_none() && settings.nats_url.is_none() => return Err(not_running()),
            Err(error) => findings.trouble(error, "If Troupe is still starting, wait. Otherwise see NATS's log."),
        }
    }
    host::examine(settings, &directory, holder.as_ref(), &mut findings).await?;
    answer(findings.text(verbose));
    Ok(if findings.troubles.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_troubles_fits_one_screen() {
        let mut findings = StatusReport { facts: vec![("Nodes", "a".into()); 4], ..StatusReport::default() };
        (0..500).for_each(|number| findings.trouble(format!("node\n{number}"), "mend it"));
        assert!(
            findings.text(false).starts_with("Troupe has 500 troubles.") && findings.text(false).lines().count() <= 24
        );
        assert!(findings.text(true).contains("! node 499\n  mend it"));
    }
}
