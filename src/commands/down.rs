//! `troupe down`, and the stop of everything that `--all` and the host's shutdown ask for.

use std::time::Duration;

use crate::error::Result;
use crate::folder::DataFolder;
use crate::servers::Servers;
use crate::settings::Settings;
use crate::systemd::{self, Units};
use crate::{machines, node, terminal};

/// Longer than Troupe gives its own actors and servers.
const TIME_TO_STOP: Duration = Duration::from_secs(40);

pub async fn down(settings: &Settings, all: bool) -> Result<()> {
    let Some(folder) = DataFolder::find(&settings.data_dir)? else {
        terminal::answer("Troupe is down.");
        return Ok(());
    };
    if all {
        node::require_root(&folder, "stopping pods")?;
    }
    let servers = stop_for_good(settings, &folder).await?;
    if all {
        node::stop(settings, &folder).await?;
        node::disconnect(&folder).await?;
        machines::dissolve(settings, &folder, &servers, &["down", "--all"]).await?;
        terminal::answer("Troupe is down, and so are its pods.");
    } else if node::has_pods(&folder)? {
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
    let Some(folder) = DataFolder::find(&settings.data_dir)? else { return Ok(()) };
    let servers = stop(&folder).await?;
    node::stop(settings, &folder).await?;
    machines::dissolve(settings, &folder, &servers, &["shutdown"]).await
}

/// Stops Troupe in such a way that systemd does not start it again, now or at the next boot.
pub async fn stop_for_good(settings: &Settings, folder: &DataFolder) -> Result<Servers> {
    if systemd::is_available() {
        folder
            .holder()?
            .as_ref()
            .and_then(systemd::service_of)
            .iter()
            .try_for_each(|service| systemd::disable(service))?;
        Units::of(settings).disable()?;
    }
    stop(folder).await
}

async fn stop(folder: &DataFolder) -> Result<Servers> {
    if let Some(troupe) = folder.holder()? {
        troupe.stop("troupe", TIME_TO_STOP).await?;
    }
    Servers::take_over(folder).await
}
