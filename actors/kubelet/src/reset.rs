//! Takes everything of the kubelet's off the host.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::process::Command;
use troupe_model::meta::Uid;

use crate::csi::Csi;
use crate::error::Result;
use crate::host::{self, Cgroups, Layout, mounts};
use crate::runtime::{self, Containerd, Runtime, label};
use crate::{Settings, containerd, devices};

const SANDBOXES_AT_ONCE: usize = 16;
const TO_ANSWER: Duration = Duration::from_secs(30);

/// Removes every sandbox and container of ours, with their mounts, cgroups, links and addresses.
///
/// The runtime must be running, and the kubelet must not. It does all that it can before it reports a failure.
pub async fn reset(settings: &Settings) -> Result<()> {
    let runtime = Containerd(runtime::connect(&settings.cri_socket));
    let (layout, cgroups) = (Layout::new(settings), Cgroups::of_host(settings.tuning.cgroup_driver));
    runtime::answering(&runtime, TO_ANSWER).await?;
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
    outcomes.push(Csi::load(&layout).and_then(|csi| csi.unmount_all()));
    let socket = layout.device_plugins().join(devices::SOCKET);
    if tokio::net::UnixStream::connect(&socket).await.is_err() {
        let _ = std::fs::remove_file(socket);
        // What a plugin has left in them is not ours to remove.
        layout.plugin_folders().into_iter().for_each(|folder| drop(std::fs::remove_dir(folder)));
    }
    if Path::new("/sys/class/net").join(containerd::BRIDGE).exists() {
        outcomes.push(host::run(Command::new("ip").args(["link", "delete", containerd::BRIDGE])).await);
    }
    outcomes.push(mounts::remove_tree(&containerd::state_dir(&settings.data_dir).join("leases")));
    outcomes.into_iter().collect()
}

async fn remove(runtime: &dyn Runtime, sandbox: &str) -> Result<()> {
    runtime.stop_sandbox(sandbox).await?;
    Ok(runtime.remove_sandbox(sandbox).await?)
}
