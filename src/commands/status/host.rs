//! What `troupe status` sees on this host: the programs, the service, the disk, the kernel and the firewall.

use std::path::Path;

use troupe_store::Disk;

use super::StatusReport;
use crate::directory::DataDirectory;
use crate::error::{Error, Result};
use crate::host::{self, address, limits};
use crate::process::Process;
use crate::servers::{self, daemon, dataplane, postgres};
use crate::settings::Settings;
use crate::terminal::{size, table};
use crate::{node, systemd};

/// Fewer run out under a few thousand watches and the connections of an Ingress.
const ENOUGH_OPEN_FILES: u64 = 16_384;

pub async fn examine(
    settings: &Settings,
    directory: &DataDirectory,
    holder: Option<&Process>,
    findings: &mut StatusReport,
) -> Result<()> {
    examine_binaries(directory, holder, findings)?;
    let disk = Disk::at(directory.path()).map_err(Error::file("measure", directory.path()))?;
    findings
        .facts
        .push(("Disk", format!("{} of {} free, at {}", size(disk.free), size(disk.total), directory.path().display())));
    if disk.is_full() && directory.join(postgres::HOME).exists() {
        let cure = format!("Make {} of it free. Writes are then taken again, with no restart.", size(disk.reserve()));
        findings.trouble("The disk is full, so the cluster takes only reads and deletions", cure);
    }
    if let Some(holder) = holder {
        findings.facts.push(("Runs as", how_it_runs(holder)));
        if let Some(files) = limits::open_files_of(holder.id).filter(|files| *files < ENOUGH_OPEN_FILES) {
            let cure = "Raise the hard limit (`ulimit -Hn`, or LimitNOFILE in its unit), and start Troupe again.";
            findings.trouble(format_args!("Troupe may open only {files} files"), cure);
        }
    }
    if let Some(address) = settings.listening_address().filter(|address| !address::is_held(*address)) {
        findings.trouble(
            format_args!("The API listens at {address}, which this host no longer has"),
            "Change the setting `listen`.",
        );
    }
    if host::is_root() && node::has_network(directory)? {
        examine_network(directory, findings).await;
    }
    Ok(())
}

fn examine_binaries(directory: &DataDirectory, holder: Option<&Process>, findings: &mut StatusReport) -> Result<()> {
    let mut binaries = servers::recorded(directory)?;
    binaries.retain(|(name, process)| !daemon::has_retired(name, process.as_ref()));
    for (name, _) in binaries.iter().filter(|(_, process)| process.is_none()) {
        findings.trouble(
            format_args!("{name} is not running"),
            format_args!("{} says why.", directory.log(name)?.display()),
        );
    }
    if holder.is_some() || !binaries.is_empty() {
        let binaries = [("troupe".into(), holder.cloned())].into_iter().chain(binaries);
        let rows = binaries.map(|(name, process)| [name, process.map_or("ended".into(), |found| found.id.to_string())]);
        findings.tables.insert(0, table(["PROGRAM", "PID"], rows));
    }
    Ok(())
}

fn how_it_runs(holder: &Process) -> String {
    match systemd::service_of(holder) {
        Some(service) if systemd::is_enabled(&service) => format!("{service}, which starts at boot"),
        Some(service) => format!("{service}, which does not start at boot: `systemctl enable {service}` has it do so"),
        None if systemd::is_available() => {
            format!("process {}, until a logout or reboot: `--detach` makes it a service", holder.id)
        }
        None => format!("process {}", holder.id),
    }
}

async fn examine_network(directory: &DataDirectory, findings: &mut StatusReport) {
    match troupe_proxy::firewall::closed().await {
        Ok(closed) if closed.is_empty() => {}
        Ok(closed) => findings.trouble(
            format_args!("A firewall drops pods' traffic: {}", closed.join(", ")),
            "Troupe opens it by itself within moments. If this stays, its log says why it cannot.",
        ),
        Err(error) => {
            findings.trouble(format_args!("The firewall cannot be read: {error}"), "Pods may have no network.")
        }
    }
    if !Path::new("/proc/sys/net/bridge").exists() {
        findings.trouble(
            "The kernel module br_netfilter is not loaded, so a pod behind a Service cannot see who calls it",
            "Install this kernel's modules, run `modprobe br_netfilter`, and start Troupe again.",
        );
    }
    for failure in troupe_proxy::dataplane::failures(&dataplane::home(directory.path())) {
        findings.trouble(
            format_args!("DNS or Ingress {failure}"),
            "Stop the program that has the port: `ss -lntup` names it.",
        );
    }
}
