//! `troupe down` and `troupe reset`, which is `down` and then the removal of all that is left.

use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::folder::{self, DataFolder, Lock};
use crate::machines::{self, Machine};
use crate::servers::{Servers, containerd};
use crate::settings::Settings;
use crate::{host, roles, terminal};

/// Longer than Troupe gives its own actors and servers.
const TIME_TO_STOP: Duration = Duration::from_secs(40);

pub async fn down(settings: &Settings) -> Result<()> {
    if let Some(folder) = DataFolder::find(&settings.data_dir)? {
        stop(&folder).await?;
    }
    terminal::answer("Troupe is down.");
    Ok(())
}

pub async fn reset(settings: &Settings) -> Result<()> {
    let Some(folder) = DataFolder::find(&settings.data_dir)? else {
        terminal::answer(format_args!("There is nothing to remove in {}.", settings.data_dir.display()));
        return Ok(());
    };
    let lock = remove_pods(settings, &folder).await?;
    folder.remove(lock)?;
    terminal::answer(format_args!("Removed the cluster in {}.", settings.data_dir.display()));
    Ok(())
}

/// Stops Troupe, and removes all but its data.
pub async fn remove_pods(settings: &Settings, folder: &DataFolder) -> Result<Lock> {
    let servers = stop(folder).await?;
    let cleared = clear_node(settings, folder, &servers).await;
    let lock = servers.stop().await?;
    cleared.map(|()| lock)
}

async fn stop(folder: &DataFolder) -> Result<Servers> {
    if let Some(troupe) = folder.holder()?.filter(|holder| holder.id != std::process::id()) {
        troupe.stop("troupe", TIME_TO_STOP).await?;
    }
    Servers::take_over(folder).await
}

/// Removes what this folder's kubelet and proxy made outside it. If neither ever ran, it touches nothing.
async fn clear_node(settings: &Settings, folder: &DataFolder, servers: &Servers) -> Result<()> {
    let socket = folder::read(&folder.join(folder::CRI_SOCKET))?.map(PathBuf::from);
    let had_proxy = folder.join(folder::PROXY).exists();
    if (socket.is_some() || had_proxy || !Machine::all(folder)?.is_empty()) && !host::is_root() {
        return Err(Error::NeedsRoot("removing a node", ""));
    }
    if let Some(socket) = socket {
        if socket == troupe_kubelet::containerd::socket(folder.path()) {
            servers.keep(containerd::prepare(settings)?).await?;
        }
        let kubelet = roles::kubelet_settings(settings, socket)?;
        troupe_kubelet::reset(&kubelet).await.map_err(Error::system("remove the pods"))?;
    }
    if had_proxy {
        troupe_proxy::reset().await.map_err(Error::system("remove the network rules"))?;
    }
    machines::remove(settings, folder, servers).await
}
