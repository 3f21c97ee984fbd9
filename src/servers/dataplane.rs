//! The process that answers a node's DNS and Ingress: this same binary, as `troupe dataplane`.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::daemon::{Daemon, fingerprint};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::{directory, host, roles};

pub const NAME: &str = "dataplane";

/// Holds its sockets.
pub fn home(data_dir: &Path) -> PathBuf {
    troupe_kubelet::containerd::state_dir(data_dir).join(NAME)
}

/// Starts nothing.
pub fn prepare(settings: &Settings) -> Result<Daemon> {
    let binary = host::this_binary()?;
    let log = settings.log.clone();
    let proxy = serde_json::to_string(&roles::proxy_settings(settings)?).map_err(Error::role("proxy"))?;
    let fingerprint = fingerprint(&binary, &format!("{proxy}{log}"))?;
    // A socket for each build, so that a proxy never tells anything to one that would misread it.
    let socket = home(&settings.data_dir).join(format!("{fingerprint}.sock"));
    directory::make_private_directory(&home(&settings.data_dir))?;
    let listen = socket.clone();
    let command = Box::new(move || {
        let mut command = Command::new(&binary);
        command.arg(NAME).arg(&listen).arg(&proxy).env_clear();
        command
            .envs([("TROUPE_CONFIG", "/dev/null"), ("TROUPE_LOG", &log)])
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    });
    Ok(Daemon { name: NAME, fingerprint, takes_over: true, socket, command })
}

pub async fn serve(socket: &Path, settings: &str) -> Result<()> {
    let settings = serde_json::from_str(settings).map_err(Error::role(NAME))?;
    troupe_proxy::dataplane::serve(settings, socket).await.map_err(Error::role(NAME))
}
