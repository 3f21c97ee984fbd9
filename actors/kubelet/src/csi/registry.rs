//! Finds drivers: each puts a socket in one directory, and is registered for as long as that socket is there.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tonic::transport::Channel;
use troupe_bus::Backoff;
use troupe_model::names;

use super::protocol::{CAPABILITIES, GET_INFO, NODE_INFO, NOTIFY, NodeInfo, PluginInfo, RegistrationStatus};
use super::{Csi, Driver, ask};
use crate::error::{At, Error, Result};
use crate::host::{DirectoryWatch, Host};
use crate::runtime;

const REGISTER_TIMEOUT: Duration = Duration::from_secs(15);
/// A socket shows a moment before anything listens at it, and stays when its plugin has crashed.
const WHILE_SILENT: Backoff = Backoff { first: Duration::from_millis(20), max: Duration::from_secs(60) };

/// A socket's path, inode and time of birth: a plugin that starts again makes a new one under the same name.
type SocketIdentity = (PathBuf, u64, i64);

/// `on_change` is called when a driver has come or gone.
pub async fn watch(host: Arc<Host>, csi: Arc<Csi>, on_change: impl Fn()) -> Result<()> {
    // Drivers' manifests mount these from the host, and expect them to be there.
    host.layout
        .plugin_directories()
        .iter()
        .try_for_each(|directory| std::fs::create_dir_all(directory).at(directory))?;
    let mut directory = DirectoryWatch::new(host.layout.plugin_registry())?;
    let mut registered = BTreeMap::<SocketIdentity, Arc<Driver>>::new();
    let mut failures = 0;
    loop {
        let sockets: Vec<SocketIdentity> = directory.entries()?.into_iter().filter_map(identify).collect();
        registered.retain(|socket, _| sockets.contains(socket));
        let new: Vec<_> = sockets.into_iter().filter(|socket| !registered.contains_key(socket)).collect();
        let outcomes =
            join_all(new.iter().map(|socket| tokio::time::timeout(REGISTER_TIMEOUT, register(&socket.0)))).await;
        let mut all_answered = true;
        for (socket, outcome) in new.into_iter().zip(outcomes) {
            match outcome.at(&socket.0).and_then(|outcome| outcome) {
                Ok(driver) => drop(registered.insert(socket, driver.into())),
                Err(error) => {
                    all_answered = false;
                    tracing::debug!(%error, socket = ?socket.0, "a plugin is not registered");
                }
            }
        }
        if offer(&csi, registered.values().map(|driver| (driver.name.clone(), driver.clone())).collect()) {
            csi.node_wakes.wake(());
            on_change();
        }
        failures = if all_answered { 0 } else { failures + 1 };
        if directory.changes_within(if all_answered { WHILE_SILENT.max } else { WHILE_SILENT.after(failures) }).await? {
            failures = 0;
        }
    }
}

fn identify(path: PathBuf) -> Option<SocketIdentity> {
    let found = std::fs::metadata(&path).ok().filter(|found| found.file_type().is_socket())?;
    Some((path, found.ino(), found.mtime_nsec()))
}

/// Says whether that changed anything.
fn offer(csi: &Csi, drivers: BTreeMap<String, Arc<Driver>>) -> bool {
    let addresses = |drivers: &BTreeMap<String, Arc<Driver>>| Vec::from_iter(drivers.values().map(Arc::as_ptr));
    let before = csi.drivers.lock().replace(drivers.clone());
    before.as_ref().map(addresses) != Some(addresses(&drivers))
}

/// The plugin is told the outcome, and shows it in its own log.
async fn register(socket: &Path) -> Result<Driver> {
    let registrar = runtime::connect(socket);
    let driver = greet(ask(&registrar, GET_INFO, ()).await?, &registrar).await;
    let error = driver.as_ref().err().map(Error::to_string).unwrap_or_default();
    ask::<_, ()>(&registrar, NOTIFY, RegistrationStatus { registered: driver.is_ok(), error }).await?;
    driver
}

async fn greet(PluginInfo { kind, name, endpoint, versions }: PluginInfo, registrar: &Channel) -> Result<Driver> {
    if kind != "CSIPlugin" {
        return Err(Error::refused(format!("plugins of the type {kind:?} are not supported")));
    } else if !versions.iter().any(|version| version.trim_start_matches('v').starts_with("1.")) {
        return Err(Error::refused(format!("none of the versions {versions:?} is CSI 1.x")));
    }
    // The name becomes part of a path.
    names::dns_subdomain(&name.to_lowercase()).map_err(|why| Error::refused(format!("the name {name:?}: {why}")))?;
    let channel = match endpoint.trim_start_matches("unix://") {
        "" => registrar.clone(),
        path => runtime::connect(Path::new(path)),
    };
    let node: NodeInfo = ask(&channel, NODE_INFO, ()).await?;
    if node.node_id.is_empty() {
        return Err(Error::refused("NodeGetInfo gave no node id"));
    }
    Ok(Driver { capabilities: ask(&channel, CAPABILITIES, ()).await?, name, channel, node })
}
