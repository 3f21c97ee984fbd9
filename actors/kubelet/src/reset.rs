//! Stops the node's pods, or takes everything of the kubelet's off the host.
//!
//! For both the runtime must be running, and the kubelet must not. Each does all that it can before it reports a failure.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::process::Command;
use troupe_model::meta::Uid;
use troupe_model::network::BRIDGE;

use crate::csi::Csi;
use crate::error::Result;
use crate::host::{self, Cgroups, Layout, mounts};
use crate::runtime::{self, ContainerRuntime, Containerd, label};
use crate::volumes::kept;
use crate::{Settings, cni, containerd, devices, prober};

const SANDBOXES_AT_ONCE: usize = 16;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

async fn connect(settings: &Settings) -> Result<Containerd> {
    cni::discard_damaged_results()?;
    let runtime = Containerd(runtime::connect(&settings.cri_socket));
    runtime::answering(&runtime, ANSWER_TIMEOUT).await?;
    Ok(runtime)
}

/// Stops every pod gracefully. The next kubelet finds them as it would after a reboot.
pub async fn stop_pods(settings: &Settings) -> Result<()> {
    let runtime: Arc<dyn ContainerRuntime> = Arc::new(connect(settings).await?);
    let host = settings.address.to_string();
    let max = Duration::from_secs(settings.tuning.shutdown_grace_seconds);
    let sandboxes = runtime.sandboxes(None).await?;
    let stopped = join_all(sandboxes.iter().map(|sandbox| prober::shut_down(&runtime, sandbox, &host, max))).await;
    stopped.into_iter().collect::<Result<(), _>>()?;
    mounts::unmount_below(&Layout::new(settings).home.join("pods"))
}

/// Removes every sandbox and container of ours, with their mounts, cgroups, links and addresses.
pub async fn reset(settings: &Settings) -> Result<()> {
    let runtime = connect(settings).await?;
    let told = if containerd::is_private(settings) { None } else { runtime.cgroup_driver().await? };
    let layout = Layout::new(settings);
    let cgroups = Cgroups::of_host(told.unwrap_or(settings.tuning.cgroup_driver));
    let sandboxes = runtime.sandboxes(None).await?;
    let mut pods: BTreeSet<Uid> =
        sandboxes.iter().filter_map(|it| it.labels.get(label::POD_UID)).map(Uid::from).collect();
    pods.extend(layout.pods()?);
    let removals: Vec<_> = sandboxes.iter().map(|sandbox| remove(&runtime, &sandbox.id)).collect();
    let mut outcomes: Vec<_> = stream::iter(removals).buffer_unordered(SANDBOXES_AT_ONCE).collect().await;
    for uid in pods {
        outcomes.extend([cgroups.remove_pod(&uid).await, layout.remove_pod(&uid)]);
    }
    // These stay if another kubelet on this host is using them.
    let _ = cgroups.remove_classes().await;
    outcomes.push(Csi::load(&layout, Default::default()).and_then(|csi| csi.unmount_all()));
    // Some lie outside the data directory.
    outcomes.push(kept::erase(settings, |_| true).map(drop));
    let socket = layout.device_plugins().join(devices::SOCKET);
    if tokio::net::UnixStream::connect(&socket).await.is_err() {
        let _ = std::fs::remove_file(socket);
        // What a plugin has left in them is not ours to remove.
        layout.plugin_directories().into_iter().for_each(|directory| drop(std::fs::remove_dir(directory)));
    }
    if Path::new("/sys/class/net").join(BRIDGE).exists() {
        outcomes.push(host::run(Command::new("ip").args(["link", "delete", BRIDGE])).await);
    }
    outcomes.into_iter().collect()
}

async fn remove(runtime: &dyn ContainerRuntime, sandbox: &str) -> Result<()> {
    runtime.stop_sandbox(sandbox).await?;
    Ok(runtime.remove_sandbox(sandbox).await?)
}
