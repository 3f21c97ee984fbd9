//! The private containerd's runtime handlers. All are runc: they differ in who makes cgroups, and in their CNI plugins.

use std::path::Path;

use super::{CRI, quoted};

#[derive(Clone, Copy)]
pub struct Handler {
    pub by_systemd: bool,
    /// The `portmap` plugin is a process to start even for a pod that has no host port, so most pods go without.
    pub maps_ports: bool,
}

impl Handler {
    /// A sandbox is stopped by the handler that it was started with, so these names must stay.
    pub fn name(self) -> String {
        format!(
            "runc{}{}",
            if self.by_systemd { "-systemd" } else { "" },
            if self.maps_ports { "" } else { "-unmapped" }
        )
    }

    /// `unmapped` is the folder of the network without `portmap`, if there is one.
    pub(super) fn configure_all(runc: &Path, unmapped: Option<&Path>) -> String {
        let all = [false, true].map(|by_systemd| [true, false].map(|maps_ports| Self { by_systemd, maps_ports }));
        let configure = |handler: &Self| {
            let network = unmapped.filter(|_| !handler.maps_ports);
            format!(
                "[{CRI}.containerd.runtimes.{name}]
runtime_type = \"io.containerd.runc.v2\"
options = {{ BinaryName = {runc}, SystemdCgroup = {by_systemd} }}
{network}",
                name = handler.name(),
                runc = quoted(runc),
                by_systemd = handler.by_systemd,
                network = network.map(|folder| format!("cni_conf_dir = {}\n", quoted(folder))).unwrap_or_default(),
            )
        };
        all.as_flattened().iter().map(configure).collect()
    }
}
