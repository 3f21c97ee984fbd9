//! The containerd that a node runs when it is given no runtime. It writes containers' logs and keeps their exit codes.

use std::path::PathBuf;
use std::process::Command;

use troupe_kubelet::containerd::{self, Additions};

use super::daemon::{Daemon, fingerprint};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::{roles, systemd};

pub const NAME: &str = "containerd";

/// Checks that it can run, and starts nothing.
pub fn prepare(settings: &Settings, socket: PathBuf) -> Result<Daemon> {
    let additions = Additions {
        registries: settings.registry_config.as_deref(),
        networks: settings.cni_config.as_deref(),
        drop_ins: &settings.containerd_config,
    };
    let kubelet = roles::kubelet_settings(settings, socket.clone())?;
    let launch = containerd::prepare(&kubelet, additions).map_err(Error::role("kubelet"))?;
    let mut proxies =
        Vec::from_iter(std::env::vars_os().filter(|(name, _)| systemd::is_proxy_variable(&name.to_string_lossy())));
    proxies.sort();
    let fingerprint = fingerprint(&launch.binary, &format!("{}{proxies:?}", launch.configuration))?;
    let command = Box::new(move || {
        let mut command = Command::new(&launch.binary);
        command.args(&launch.arguments).env_remove(systemd::NOTIFY_SOCKET);
        // It needs PATH and the proxy variables. Ours may hold passwords, and every shim would inherit them.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TROUPE_")) {
            command.env_remove(name);
        }
        command
    });
    Ok(Daemon { name: NAME, fingerprint, takes_over: false, socket, command })
}
