//! The containerd that a node runs when it is given no runtime.

use std::process::Command;

use troupe_kubelet::containerd;

use super::Server;
use crate::error::{Error, Result};
use crate::settings::Settings;

/// Checks that it can run, and starts nothing. The kubelet waits for its socket.
pub fn prepare(settings: &Settings) -> Result<Server> {
    let (registries, networks) = (settings.registry_config.as_deref(), settings.cni_config.as_deref());
    let launch = containerd::prepare(&settings.data_dir, registries, networks).map_err(Error::role("kubelet"))?;
    let command = Box::new(move || {
        let mut command = Command::new(&launch.program);
        command.args(&launch.arguments);
        // It needs PATH and the proxy variables. Ours may hold passwords, and every shim would inherit them.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TROUPE_")) {
            command.env_remove(name);
        }
        Ok(command)
    });
    Ok(Server { name: "containerd".into(), ready_line: None, command })
}
