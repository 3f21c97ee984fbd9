//! What a node leaves running when Troupe stops, and the ways to end that. The caller holds the folder's lock.

use std::path::{Path, PathBuf};

use troupe_kubelet::containerd::{RUN_DIR, state_dir};
use troupe_kubelet::mounts;

use crate::error::{Error, Result};
use crate::folder::{self, DataFolder};
use crate::machines::Machine;
use crate::servers::{self, containerd};
use crate::settings::Settings;
use crate::{host, roles, terminal};

/// The socket of the runtime that this folder's kubelet used last, if one ever ran.
pub fn runtime(folder: &DataFolder) -> Result<Option<PathBuf>> {
    Ok(folder::read(&folder.join(folder::CRI_SOCKET))?.filter(|path| !path.is_empty()).map(PathBuf::from))
}

fn had_proxy(folder: &DataFolder) -> bool {
    folder.join(folder::PROXY).exists()
}

/// Whether a kubelet has run for this folder, on the host or in one of its machines.
pub fn has_pods(folder: &DataFolder) -> Result<bool> {
    Ok(runtime(folder)?.is_some() || !Machine::all(folder)?.is_empty())
}

/// Whether this folder has put links and rules on the host.
pub fn has_network(folder: &DataFolder) -> Result<bool> {
    Ok(had_proxy(folder) || !Machine::all(folder)?.is_empty())
}

/// The data directories of the nodes that this folder may have: its machines', and its own.
pub fn data_dirs(folder: &DataFolder) -> Result<Vec<PathBuf>> {
    Ok(Machine::all(folder)?.iter().map(Machine::data_dir).chain([folder.path().into()]).collect())
}

/// The folder in `/run` of the containerd at `socket`, if that is this folder's own.
fn run_dir<'a>(folder: &DataFolder, socket: &'a Path) -> Option<&'a Path> {
    socket.parent().filter(|parent| parent.starts_with(RUN_DIR) && folder.join(containerd::NAME).exists())
}

pub fn require_root(folder: &DataFolder, action: &'static str) -> Result<()> {
    let is_node = has_pods(folder)? || had_proxy(folder);
    if is_node && !host::is_root() { Err(Error::NeedsRoot(action, "")) } else { Ok(()) }
}

/// Records which runtime the kubelet is to use. The pods of a private one that it used before are stopped, or they would
/// run twice. That is also the case of a data folder that has been moved, since its path names the runtime's socket.
pub async fn choose_runtime(settings: &Settings, folder: &DataFolder) -> Result<()> {
    let socket = roles::cri_socket(settings);
    match runtime(folder)? {
        Some(earlier) if earlier == socket => return Ok(()),
        Some(earlier) if run_dir(folder, &earlier).is_some_and(Path::exists) => {
            terminal::note("The data folder or the runtime has changed, so the pods are stopped and started again.");
            stop(settings, folder).await?;
        }
        _ => {}
    }
    folder::write_durably(&folder.join(folder::CRI_SOCKET), &socket.to_string_lossy())
}

/// Stops the pods gracefully, and then the daemons.
pub async fn stop(settings: &Settings, folder: &DataFolder) -> Result<()> {
    // With its folder in /run gone, as after a reboot, a private containerd has no pod running.
    if let Some(socket) = runtime(folder)?.filter(|socket| run_dir(folder, socket).is_none_or(Path::exists)) {
        let kubelet = with_runtime(settings, folder, socket).await?;
        troupe_kubelet::stop_pods(&kubelet).await.map_err(Error::system("stop the pods"))?;
    }
    stop_daemons(folder).await
}

/// Removes what this folder's kubelet and proxy made outside it. If neither ever ran, it touches nothing.
pub async fn remove(settings: &Settings, folder: &DataFolder) -> Result<()> {
    if let Some(socket) = runtime(folder)? {
        let kubelet = with_runtime(settings, folder, socket).await?;
        troupe_kubelet::reset(&kubelet).await.map_err(Error::system("remove the pods"))?;
    }
    stop_daemons(folder).await?;
    disconnect(folder).await
}

/// Removes the rules, routes and addresses of Services and DNS.
pub async fn disconnect(folder: &DataFolder) -> Result<()> {
    if had_proxy(folder) {
        troupe_proxy::reset().await.map_err(Error::system("remove the network rules"))
    } else {
        Ok(())
    }
}

/// Starts the runtime at `socket` if it is ours, and gives the settings with which to reach it.
async fn with_runtime(settings: &Settings, folder: &DataFolder, socket: PathBuf) -> Result<troupe_kubelet::Settings> {
    if run_dir(folder, &socket).is_some() {
        let is_moved = socket != troupe_kubelet::containerd::socket(folder.path());
        // This command may lack the settings that it runs with, so one that is up is left as it is.
        if is_moved || tokio::net::UnixStream::connect(&socket).await.is_err() {
            containerd::prepare(settings, socket.clone())?.ensure(folder).await?;
        }
    }
    roles::kubelet_settings(settings, socket)
}

async fn stop_daemons(folder: &DataFolder) -> Result<()> {
    servers::stop_daemons(folder).await?;
    let earlier = runtime(folder)?.and_then(|socket| run_dir(folder, &socket).map(PathBuf::from));
    let mut run_dirs = earlier.into_iter().chain([state_dir(folder.path())]).filter(|path| path.exists());
    run_dirs.try_for_each(|path| mounts::remove_tree(&path)).map_err(Error::system("clear /run"))
}
