//! Holds a pod's containers back until its NetworkPolicies are in the kernel, so that it is never open for a moment.
//!
//! The proxy learns the pod's address from its status, and lists the pods that it has dealt with in a file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use troupe_model::network_policy::{Policy, enforced_line};

use super::worker::SyncPass;
use crate::containerd;
use crate::lifecycle::{Observed, Why};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// After this the worker says why the pod waits, and makes way for others.
const WAIT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub fn enforced_policies(data_dir: &Path) -> PathBuf {
    containerd::state_dir(data_dir).join("enforced-policies")
}

impl SyncPass<'_> {
    pub fn has_policies(&self) -> bool {
        let pod = self.desired.object;
        !self.desired.on_host_network()
            && Policy::all(self.cluster, &pod.key.namespace).iter().any(|it| it.selects(pod))
    }

    /// False if they are not in force yet.
    pub async fn await_policies(&mut self, observed: &Observed) -> bool {
        let file = enforced_policies(&self.context.host.settings.data_dir);
        let line = enforced_line(&self.desired.object.key, self.addresses(observed).first().map_or("", String::as_str));
        let listed = async {
            while !tokio::fs::read_to_string(&file).await.is_ok_and(|text| text.lines().any(|it| it == line)) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        if tokio::time::timeout(WAIT_TIMEOUT, listed).await.is_ok() {
            return true;
        }
        let message = "The pod's NetworkPolicies are not in force yet. That needs the control plane, this node's \
                       proxy, and the kernel module br_netfilter";
        self.warn("NetworkNotReady", message);
        self.obstacle = Some(Why::new("NetworkNotReady", message));
        self.again_in(RETRY_AFTER);
        false
    }
}
