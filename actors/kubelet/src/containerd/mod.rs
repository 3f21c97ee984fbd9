//! The node's private containerd: its configuration, its network and its sandbox image.

mod config;
mod flush;
mod handlers;
mod image;
mod network;
mod shims;

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub use self::config::Additions;
pub(crate) use self::flush::{discard_unflushed, flushed, flushed_import};
pub(crate) use self::handlers::handler;
pub(crate) use self::image::{load, provide_sandbox_image};
pub(crate) use self::network::configure_network;
#[cfg(test)]
pub(crate) use self::network::{bridge_configuration, find_plugins};
pub(crate) use self::shims::StrayShims;
use crate::error::{At, Error, Result};
use crate::runtime::{self, Containerd};
use crate::{Settings, host};

/// No registry answers to this name: the image is made on the node.
pub(crate) const SANDBOX_IMAGE: &str = "troupe.invalid/sandbox:1";

pub const RUN_DIR: &str = "/run/troupe";

const START_TIMEOUT: Duration = Duration::from_secs(30);
const SYSTEM_DIRECTORIES: [&str; 5] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/usr/local/nvidia/toolkit"];

/// How to run the private containerd.
#[derive(Clone, Debug)]
pub struct Launch {
    pub binary: PathBuf,
    pub arguments: Vec<OsString>,
    /// What the file in its arguments holds. A containerd that began with another is out of date.
    pub configuration: String,
}

/// Checks that the host has what containers need, and writes the configuration. Every path given must be absolute.
pub fn prepare(settings: &Settings, additions: Additions) -> Result<Launch> {
    let binary = find_binary("containerd", "run `apt-get install containerd`")?;
    find_ctr()?;
    for directory in [home(&settings.data_dir), state_of(settings).into()] {
        fs::DirBuilder::new().recursive(true).mode(0o711).create(&directory).at(directory)?;
    }
    let file = config::file(&settings.data_dir);
    let configuration = config::compose(settings, additions, version(&binary)?)?;
    host::replace_file(&file, configuration.as_bytes())?;
    Ok(Launch { binary, arguments: vec!["--config".into(), file.into(), "--log-level=warn".into()], configuration })
}

/// The major and the minor number in a line such as `containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7`.
fn version(binary: &Path) -> Result<[u32; 2]> {
    let output = Command::new(binary).arg("--version").output().at(binary)?;
    let line = String::from_utf8_lossy(&output.stdout);
    let mut numbers = line.split_whitespace().nth(2).unwrap_or_default().trim_start_matches('v').split('.');
    Ok([(); 2].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0)))
}

/// Not always the [`state_dir`] of its data directory: one that has been moved still has pods to stop in the old one.
fn state_of(settings: &Settings) -> &Path {
    settings.cri_socket.parent().unwrap_or(&settings.cri_socket)
}

fn home(data_dir: &Path) -> PathBuf {
    data_dir.join("containerd")
}

/// Waits for the runtime at `socket`, which is starting, to answer.
pub async fn await_start(socket: &Path) -> Result<()> {
    runtime::answering(&Containerd(runtime::connect(socket)), START_TIMEOUT).await?;
    Ok(())
}

/// Where the private containerd of `data_dir` listens.
pub fn socket(data_dir: &Path) -> PathBuf {
    state_dir(data_dir).join("containerd.sock")
}

/// For what must not survive a reboot. It is short whatever `data_dir` is: a socket's path has room for 107 bytes.
pub fn state_dir(data_dir: &Path) -> PathBuf {
    let data_dir: PathBuf = std::path::absolute(data_dir).as_deref().unwrap_or(data_dir).components().collect();
    Path::new(RUN_DIR).join(&host::sha256(data_dir.as_os_str().as_bytes())[..12])
}

/// Whether the runtime is the one that [`prepare`] configures.
pub(crate) fn is_private(settings: &Settings) -> bool {
    settings.cri_socket == socket(&settings.data_dir)
}

fn find_ctr() -> Result<PathBuf> {
    find_binary("ctr", "it comes with containerd; run `apt-get install containerd`")
}

fn find_binary(name: &str, remedy: &'static str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    (std::env::split_paths(&path).chain(SYSTEM_DIRECTORIES.map(PathBuf::from)))
        .map(|directory| directory.join(name))
        .find(|binary| binary.is_absolute() && binary.is_file())
        .ok_or_else(|| Error::Missing { what: name.into(), remedy })
}
