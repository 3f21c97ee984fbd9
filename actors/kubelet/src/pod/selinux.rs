//! A runtime that does not label containers drops their `seLinuxOptions` without a word.

use k8s_openapi::api::core::v1::SELinuxOptions;

use super::worker::SyncPass;
use crate::desired::DesiredPod;
use crate::error::{Error, Result};

/// The type of a container that asks not to be confined at all.
const UNCONFINED: &str = "spc_t";

impl SyncPass<'_> {
    /// Without SELinux a host has no policy that could give a label a meaning, so there the pod is only told.
    pub fn require_selinux(&self) -> Result<()> {
        if !asks_for_confinement(self.desired) {
            Ok(())
        } else if !self.context.host.machine.has_selinux {
            self.warn("SELinuxDisabled", "seLinuxOptions have no effect, since this node does not run SELinux");
            Ok(())
        } else if self.context.findings.read().ignores_selinux {
            Err(Error::refused("seLinuxOptions need enable_selinux = true in containerd's configuration"))
        } else {
            Ok(())
        }
    }
}

fn asks_for_confinement(desired: &DesiredPod) -> bool {
    let of_pod = desired.spec.security_context.as_ref().and_then(|context| context.se_linux_options.as_ref());
    let mut of_containers = desired.containers.iter().filter_map(|container_spec| {
        let context = container_spec.container.security_context.as_ref();
        context.and_then(|context| context.se_linux_options.as_ref()).or(of_pod)
    });
    of_containers.any(|options| *options != SELinuxOptions::default() && options.type_.as_deref() != Some(UNCONFINED))
}
