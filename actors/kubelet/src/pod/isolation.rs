//! Holds a pod's containers back until its NetworkPolicies are in the kernel, so that it is never open for a moment.
//!
//! The proxy learns the pod's address from its status, and lists the pods that it has dealt with in a file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use parking_lot::Mutex;
use troupe_model::network_policy::enforced_line;
use troupe_model::{Object, Revision, Selector, Snapshot};

use super::worker::SyncPass;
use crate::error::Result;
use crate::host::{self, Layout};
use crate::lifecycle::{Observed, Why};
use crate::{containerd, static_pods};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// After this the worker says why the pod waits, and makes way for others.
const WAIT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub fn enforced_policies(data_dir: &Path) -> PathBuf {
    containerd::state_dir(data_dir).join("enforced-policies")
}

/// The static pods that a policy selected when the control plane was last heard, for a kubelet that starts without it.
pub struct IsolatedStaticPods {
    file: PathBuf,
    keys: Mutex<BTreeSet<String>>,
}

impl IsolatedStaticPods {
    pub fn load(layout: &Layout) -> Result<Self> {
        let file = layout.home.join("isolated-static-pods.json");
        Ok(Self { keys: Mutex::new(host::read_record(&file)?), file })
    }

    fn has(&self, pod: &Object) -> bool {
        self.keys.lock().contains(&pod.key.to_string())
    }

    fn record(&self, pod: &Object, is_isolated: bool) -> Result<()> {
        let mut keys = self.keys.lock();
        let mut changed = keys.clone();
        let key = pod.key.to_string();
        let differs = if is_isolated { changed.insert(key) } else { changed.remove(&key) };
        if differs {
            host::write_record(&self.file, &changed)?;
            *keys = changed;
        }
        Ok(())
    }
}

#[derive(PartialEq)]
pub enum Isolation {
    Open,
    Isolated,
    /// A node is sent a namespace's policies only once the API has a pod of it there, and this one has no mirror yet.
    Unknown,
}

/// An object keeps its decoded form, so a policy is parsed once and not at each start. One that does not parse selects.
fn is_selected(pod: &Object, cluster: &Snapshot) -> bool {
    cluster.all::<NetworkPolicy>(Some(&pod.key.namespace)).any(|policy| {
        let spec = policy.decoded::<NetworkPolicy>().ok().and_then(|policy| policy.spec.as_ref());
        let selector = spec.and_then(|spec| spec.pod_selector.as_ref());
        selector.is_none_or(|selector| Selector::from(selector).matches(&pod.meta.labels))
    })
}

impl SyncPass<'_> {
    pub fn isolation(&self) -> Isolation {
        let pod = self.desired.object;
        let is_isolated = if self.desired.on_host_network() {
            false
        } else if !static_pods::is_static(pod) || self.cluster.get(&pod.key).is_some() {
            is_selected(pod, self.cluster)
        } else if self.cluster.revision() == Revision::default() {
            self.context.isolated_static_pods.has(pod)
        } else {
            return Isolation::Unknown;
        };
        if is_isolated { Isolation::Isolated } else { Isolation::Open }
    }

    /// Follows a policy that comes or goes while the pod is here.
    pub async fn follow_policies(&mut self, observed: &Observed) -> Result<()> {
        let context = self.context;
        let pod = self.desired.object;
        let is_running = self.memory.stop_by.is_none() && observed.running().next().is_some();
        if static_pods::is_static(pod) {
            let isolation = self.isolation();
            if isolation != Isolation::Unknown {
                context.isolated_static_pods.record(pod, isolation == Isolation::Isolated)?;
            }
        }
        if context.host.machine.lacks_bridge_filter
            && is_running
            && self.isolation() == Isolation::Isolated
            && !self.is_enforced(observed).await
        {
            let message = "A NetworkPolicy selects the pod, and this node lacks the kernel module br_netfilter";
            context.workers.condemn(pod, Why { is_disruption: true, ..Why::new("NetworkPolicyNotEnforced", message) });
        }
        Ok(())
    }

    /// False if the pod's policies are not known, or not in force yet.
    pub async fn await_policies(&mut self, isolation: Isolation, observed: &Observed) -> bool {
        let message = match isolation {
            Isolation::Open => return true,
            Isolation::Isolated if self.is_enforced(observed).await => return true,
            Isolation::Isolated => {
                let message = "The pod's NetworkPolicies are not in force yet. That needs the control plane, this \
                               node's proxy, and the kernel module br_netfilter";
                self.warn("NetworkNotReady", message);
                self.again_in(RETRY_AFTER);
                message
            }
            Isolation::Unknown => "The static pod's NetworkPolicies are not known until its mirror pod exists",
        };
        self.obstacle = Some(Why::new("NetworkNotReady", message));
        false
    }

    async fn is_enforced(&self, observed: &Observed) -> bool {
        let file = enforced_policies(&self.context.host.settings.data_dir);
        let line = enforced_line(&self.desired.object.key, self.addresses(observed).first().map_or("", String::as_str));
        let listed = async {
            while !tokio::fs::read_to_string(&file).await.is_ok_and(|text| text.lines().any(|it| it == line)) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::time::timeout(WAIT_TIMEOUT, listed).await.is_ok()
    }
}
