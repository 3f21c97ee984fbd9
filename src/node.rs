//! What a node leaves running when Troupe stops, and the ways to end that. The caller holds the directory's lock.

use std::path::{Path, PathBuf};

use troupe_kubelet::containerd::{RUN_DIR, state_dir};
use troupe_kubelet::mounts;

use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::machines::LocalMachine;
use crate::servers::{self, containerd};
use crate::settings::Settings;
use crate::{host, roles, terminal};

/// The socket of the runtime that this directory's kubelet used last, if one ever ran.
pub fn runtime(directory: &DataDirectory) -> Result<Option<PathBuf>> {
    Ok(directory::read(&directory.join(directory::CRI_SOCKET))?.filter(|path| !path.is_empty()).map(PathBuf::from))
}

fn had_proxy(directory: &DataDirectory) -> bool {
    directory.join(directory::PROXY).exists()
}

/// Whether a kubelet has run for this directory, on the host or in one of its machines.
pub fn has_pods(directory: &DataDirectory) -> Result<bool> {
    Ok(runtime(directory)?.is_some() || !LocalMachine::all(directory)?.is_empty())
}

/// Whether this directory has put links and rules on the host.
pub fn has_network(directory: &DataDirectory) -> Result<bool> {
    Ok(had_proxy(directory) || !LocalMachine::all(directory)?.is_empty())
}

/// The data directories of the nodes that this directory may have: its machines', and its own.
pub fn data_dirs(directory: &DataDirectory) -> Result<Vec<PathBuf>> {
    Ok(LocalMachine::all(directory)?.iter().map(LocalMachine::data_dir).chain([directory.path().into()]).collect())
}

/// The directory in `/run` of the containerd at `socket`, if that is this directory's own.
fn run_dir<'a>(directory: &DataDirectory, socket: &'a Path) -> Option<&'a Path> {
    socket.parent().filter(|parent| parent.starts_with(RUN_DIR) && directory.join(containerd::NAME).exists())
}

pub fn require_root(directory: &DataDirectory, action: &'static str) -> Result<()> {
    let is_node = has_pods(directory)? || had_proxy(directory);
    if is_node && !host::is_root() { Err(Error::NeedsRoot(action, "")) } else { Ok(()) }
}

/// Records which runtime the kubelet is to use. The pods of a private one that it used before are stopped, or they would
/// run twice. That is also the case of a data directory that has been moved, since its path names the runtime's socket.
pub async fn choose_runtime(settings: &Settings, directory: &DataDirectory) -> Result<()> {
    let socket = roles::cri_socket(settings);
    match runtime(directory)? {
        Some(earlier) if earlier == socket => return Ok(()),
        Some(earlier) if run_dir(directory, &earlier).is_some_and(Path::exists) => {
            terminal::note("The data directory or the runtime has changed, so the pods are stopped and started again.");
            stop(settings, directory).await?;
        }
        _ => {}
    }
    directory::write_durably(&directory.join(directory::CRI_SOCKET), &socket.to_string_lossy())
}

/// Stops the pods gracefully, and then the daemons.
pub async fn stop(settings: &Settings, directory: &DataDirectory) -> Result<()> {
    // With its directory in /run gone, as after a reboot, a private containerd has no pod running.
    if let Some(socket) = runtime(directory)?.filter(|socket| run_dir(directory, socket).is_none_or(Path::exists)) {
        let kubelet = with_runtime(settings, directory, socket).await?;
        troupe_kubelet::stop_pods(&kubelet).await.map_err(Error::system("stop the pods"))?;
    }
    stop_daemons(directory).await
}

/// Removes what this directory's kubelet and proxy made outside it. If neither ever ran, it touches nothing.
pub async fn remove(settings: &Settings, directory: &DataDirectory) -> Result<()> {
    if let Some(socket) = runtime(directory)? {
        let kubelet = with_runtime(settings, directory, socket).await?;
        troupe_kubelet::reset(&kubelet).await.map_err(Error::system("remove the pods"))?;
    }
    stop_daemons(directory).await?;
    disconnect(directory).await
}

/// Removes the rules, routes and addresses of Services and DNS.
pub async fn disconnect(directory: &DataDirectory) -> Result<()> {
    if had_proxy(directory) {
        troupe_proxy::reset().await.map_err(Error::system("remove the network rules"))
    } else {
        Ok(())
    }
}

/// Starts the runtime at `socket` if it is ours, and gives the settings with which to reach it.
async fn with_runtime(
    settings: &Settings,
    directory: &DataDirectory,
    socket: PathBuf,
) -> Result<troupe_kubelet::Settings> {
    if run_dir(directory, &socket).is_some() {
        let is_moved = socket != troupe_kubelet::containerd::socket(directory.path());
        // This command may lack the settings that it runs with, so one that is up is left as it is.
        if is_moved || tokio::net::UnixStream::connect(&socket).await.is_err() {
            containerd::prepare(settings, socket.clone())?.ensure(directory).await?;
        }
    }
    roles::kubelet_settings(settings, socket)
}

async fn stop_daemons(directory: &DataDirectory) -> Result<()> {
    servers::stop_daemons(directory).await?;
    let earlier = runtime(directory)?.and_then(|socket| run_dir(directory, &socket).map(PathBuf::from));
    let mut run_dirs = earlier.into_iter().chain([state_dir(directory.path())]).filter(|path| path.exists());
    run_dirs.try_for_each(|path| mounts::remove_tree(&path)).map_err(Error::system("clear /run"))
}
