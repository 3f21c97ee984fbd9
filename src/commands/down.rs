//! `troupe down`, and the stop of everything that `--all` and the host's shutdown ask for.

use std::time::Duration;

use crate::directory::DataDirectory;
use crate::error::Result;
use crate::servers::Servers;
use crate::settings::Settings;
use crate::systemd::{self, Units};
use crate::{machines, node, terminal};

/// Longer than Troupe gives its own actors and servers.
const TIME_TO_STOP: Duration = Duration::from_secs(40);

pub async fn down(settings: &Settings, all: bool) -> Result<()> {
    let Some(directory) = DataDirectory::find(&settings.data_dir)? else {
        terminal::answer("Troupe is down.");
        return Ok(());
    };
    if all {
        node::require_root(&directory, "stopping pods")?;
    }
    let servers = stop_for_good(settings, &directory).await?;
    if all {
        node::stop(settings, &directory).await?;
        node::disconnect(&directory).await?;
        machines::dissolve(settings, &directory, &servers, &["down", "--all"]).await?;
        terminal::answer("Troupe is down, and so are its pods.");
    } else if node::has_pods(&directory)? {
        terminal::answer(
            "Troupe is down. Its pods run on, with Services, DNS and Ingress: `troupe down --all` stops those too.",
        );
    } else {
        terminal::answer("Troupe is down.");
    }
    Ok(())
}

/// Leaves the service enabled, so that the next boot brings everything back.
pub async fn shutdown(settings: &Settings) -> Result<()> {
    let Some(directory) = DataDirectory::find(&settings.data_dir)? else { return Ok(()) };
    let servers = stop(&directory).await?;
    node::stop(settings, &directory).await?;
    machines::dissolve(settings, &directory, &servers, &["shutdown"]).await
}

/// Stops Troupe in such a way that systemd does not start it again, now or at the next boot.
pub async fn stop_for_good(settings: &Settings, directory: &DataDirectory) -> Result<Servers> {
    if systemd::is_available() {
        directory
            .holder()?
            .as_ref()
            .and_then(systemd::service_of)
            .iter()
            .try_for_each(|service| systemd::disable(service))?;
        Units::of(settings).disable()?;
    }
    stop(directory).await
}

async fn stop(directory: &DataDirectory) -> Result<Servers> {
    if let Some(troupe) = directory.holder()? {
        troupe.stop("troupe", TIME_TO_STOP).await?;
    }
    Servers::take_over(directory).await
}
