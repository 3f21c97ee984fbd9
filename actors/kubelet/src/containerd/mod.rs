//! The node's private containerd: its configuration, its network and its sandbox image.

mod handlers;
mod image;
mod network;

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use serde_json::json;

pub(crate) use self::handlers::Handler;
pub use self::image::import_image;
pub(crate) use self::image::provide_sandbox_image;
pub(crate) use self::network::{BRIDGE, configure_network};
#[cfg(test)]
pub(crate) use self::network::{bridge_configuration, find_plugins};
use crate::Settings;
use crate::error::{At, Error, Result};
use crate::runtime::{self, Containerd};

/// No registry answers to this name: the image is made on the node.
pub(crate) const SANDBOX_IMAGE: &str = "troupe.invalid/sandbox:1";

const CRI: &str = "plugins.\"io.containerd.grpc.v1.cri\"";
const TO_START: Duration = Duration::from_secs(30);
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];
const UNUSED_PLUGINS: [&str; 8] = [
    "io.containerd.internal.v1.opt",
    "io.containerd.internal.v1.restart",
    "io.containerd.internal.v1.tracing",
    "io.containerd.snapshotter.v1.aufs",
    "io.containerd.snapshotter.v1.btrfs",
    "io.containerd.snapshotter.v1.devmapper",
    "io.containerd.snapshotter.v1.zfs",
    "io.containerd.tracing.processor.v1.otlp",
];

/// How to run the private containerd. Containers outlive it, and its next run adopts them.
#[derive(Clone, Debug)]
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub socket: PathBuf,
}

/// Checks that the host has what containers need, and writes the configuration.
///
/// `registry_config` is a `hosts.toml` tree. `cni_config` is a folder of CNI files to use in place of Troupe's.
pub fn prepare(data_dir: &Path, registry_config: Option<&Path>, cni_config: Option<&Path>) -> Result<Launch> {
    let program = find_program("containerd", "run `apt-get install containerd`")?;
    find_ctr()?;
    let runc = find_program("runc", "run `apt-get install runc`")?;

    let absolute = |path: &Path| std::path::absolute(path).at(path);
    let (home, state, socket) = (absolute(&data_dir.join("containerd"))?, state_dir(data_dir), socket(data_dir));
    let networks = absolute(cni_config.unwrap_or(&data_dir.join(network::FOLDER)))?;
    let unmapped = cni_config.is_none().then(|| networks.join(network::UNMAPPED));
    for folder in [&home, &state, &networks].into_iter().chain(&unmapped) {
        fs::DirBuilder::new().recursive(true).mode(0o711).create(folder).at(folder)?;
    }
    let plugins = match cni_config {
        Some(_) => network::find_plugins(&["loopback"])?.into(),
        None => network::provide_plugins(&state)?,
    };
    let registries = absolute(registry_config.unwrap_or(&home.join("certs.d")))?;
    // Overlays do not stack, so a node that is itself in a container copies layers instead.
    let stacked = statfs(&home).at(&home)?.filesystem_type() == OVERLAYFS_SUPER_MAGIC;

    // Version 2 is read by containerd 1.6 and all later ones.
    let configuration = format!(
        "# Written by Troupe at every start.
version = 2
root = {root}
state = {state}
disabled_plugins = {unused}
[grpc]
address = {socket}
[{CRI}]
sandbox_image = \"{SANDBOX_IMAGE}\"
restrict_oom_score_adj = {restricted}
netns_mounts_under_state_dir = true
stats_collect_period = 30
cni.bin_dir = {plugins}
cni.conf_dir = {networks}
registry.config_path = {registries}
[{CRI}.containerd]
snapshotter = \"{snapshotter}\"
{handlers}",
        handlers = Handler::configure_all(&runc, unmapped.as_deref()),
        root = quoted(&home.join("root")),
        state = quoted(&state.join("state")),
        unused = json!(UNUSED_PLUGINS),
        socket = quoted(&socket),
        restricted = !may_lower_oom_scores(),
        plugins = quoted(&plugins),
        networks = quoted(&networks),
        registries = quoted(&registries),
        snapshotter = if stacked { "native" } else { "overlayfs" },
    );
    let file = home.join("config.toml");
    fs::write(&file, configuration).at(&file)?;
    Ok(Launch { program, arguments: vec!["--config".into(), file.into(), "--log-level=warn".into()], socket })
}

/// A JSON string is a TOML one too.
fn quoted(path: &Path) -> String {
    json!(path.to_string_lossy()).to_string()
}

/// Waits for the runtime at `socket`, which is starting, to answer.
pub async fn await_start(socket: &Path) -> Result<()> {
    runtime::answering(&Containerd(runtime::connect(socket)), TO_START).await?;
    Ok(())
}

/// Where the private containerd of `data_dir` listens.
pub fn socket(data_dir: &Path) -> PathBuf {
    state_dir(data_dir).join("containerd.sock")
}

/// For what must not survive a reboot. It is short whatever `data_dir` is: a socket's path has room for 107 bytes.
pub(crate) fn state_dir(data_dir: &Path) -> PathBuf {
    let data_dir: PathBuf = std::path::absolute(data_dir).as_deref().unwrap_or(data_dir).components().collect();
    Path::new("/run/troupe").join(&sha256(data_dir.as_os_str().as_bytes())[..12])
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether the runtime is the one that [`prepare`] configures.
pub(crate) fn is_private(settings: &Settings) -> bool {
    settings.cri_socket == socket(&settings.data_dir)
}

fn find_ctr() -> Result<PathBuf> {
    find_program("ctr", "it comes with containerd; run `apt-get install containerd`")
}

fn find_program(name: &str, remedy: &'static str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    (std::env::split_paths(&path).chain(SYSTEM_FOLDERS.map(PathBuf::from)))
        .map(|folder| folder.join(name))
        .find(|program| program.is_absolute() && program.is_file())
        .ok_or_else(|| Error::Missing { what: name.into(), remedy })
}

/// Without CAP_SYS_RESOURCE, as in many virtual machines and containers, asking for a lower score fails every sandbox.
fn may_lower_oom_scores() -> bool {
    const CAP_SYS_RESOURCE: u64 = 1 << 24;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    held.is_some_and(|held| held & CAP_SYS_RESOURCE != 0)
}
