//! Running as a system service, on a host that has systemd.

mod units;

use std::fs;
use std::path::Path;

use sd_notify::NotifyState;

pub use self::units::{UnitKind, Units, is_proxy_variable};
use crate::error::{Error, Result};
use crate::process::Process;
use crate::{host, terminal};

/// No child may have it: containerd would report itself ready in our name, and runc would hand it to containers.
pub const NOTIFY_SOCKET: &str = "NOTIFY_SOCKET";

/// Whether systemd runs this host, and this process may tell it what to do. A service would not share the network of a
/// process that has been given one of its own, so such a process stays as it is.
pub fn is_available() -> bool {
    let network = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let is_first = fs::read_to_string("/proc/1/comm").is_ok_and(|name| name.trim() == "systemd");
    host::is_root() && is_first && Path::new("/run/systemd/system").is_dir() && network("1") == network("self")
}

pub fn notify_ready() {
    notify(NotifyState::Ready);
}

/// For the command that started the service, which then prints it.
pub fn notify_failure(error: &Error) {
    notify(NotifyState::Status(&terminal::plain(&error.to_string())));
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "systemd was not told how the start went");
    }
}

fn systemctl(arguments: &[&str]) -> Result<String> {
    host::run("systemctl", "systemd", arguments, "")
}

fn property(unit: &str, name: &str) -> Result<String> {
    systemctl(&["show", "--value", "--property", name, "--", unit])
}

/// The service whose main process is `process`, whatever it is called and whoever wrote it.
pub fn service_of(process: &Process) -> Option<String> {
    let groups = fs::read_to_string(format!("/proc/{}/cgroup", process.id)).ok().filter(|_| is_available())?;
    let service = groups.split(['/', '\n']).rfind(|name| name.ends_with(".service"))?;
    (property(service, "MainPID").ok()? == process.id.to_string()).then(|| service.into())
}

pub fn is_enabled(service: &str) -> bool {
    property(service, "UnitFileState").is_ok_and(|state| state == "enabled")
}

/// Stops `service`, and keeps it from starting at boot.
pub fn disable(service: &str) -> Result<()> {
    // One that was never installed, or was started by `systemd-run`, cannot be disabled.
    if is_enabled(service) {
        systemctl(&["disable", "--quiet", "--", service])?;
    }
    if !matches!(property(service, "ActiveState")?.as_str(), "inactive" | "failed") {
        systemctl(&["stop", "--", service])?;
    }
    Ok(())
}
