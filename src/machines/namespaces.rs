//! A machine's namespaces. A sleeping process holds them, so that they outlast Troupe as the containers in them do.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};

use super::{LocalMachine, cgroups, network};
use crate::directory;
use crate::error::{Error, Result};
use crate::process::Process;

const HOLDER: &str = "holder";
/// Device plugins and storage drivers expect their sockets here, on each machine.
const PLUGIN_DIRECTORY: &str = "/var/lib/kubelet";
/// The servers behind systemd's resolver, which listens only on the host's own loopback.
const RESOLVERS: &str = "/run/systemd/resolve/resolv.conf";
const NONE: Option<&str> = None;

fn holder(machine: &LocalMachine) -> Result<Option<Process>> {
    Ok(directory::read(&machine.home.join(HOLDER))?.and_then(|record| Process::recall(&record)))
}

/// Moves this thread into the machine, which is made if need be. Only an `exec` from it takes the whole process there.
pub fn enter(machine: &LocalMachine) -> Result<()> {
    let open = |path: &Path| File::open(path).map_err(Error::file("open", path));
    let join = |file: File| setns(file, CloneFlags::empty()).map_err(Error::system("enter a machine"));
    let Some(holder) = holder(machine)? else {
        join(open(&network::namespace(machine))?)?;
        return make(machine);
    };
    cgroups::rejoin(machine)?;
    // Threads share their root directory, and a mount namespace can be entered only by one that does not.
    unshare(CloneFlags::CLONE_FS).map_err(Error::system("enter a machine"))?;
    let kinds = ["net", "uts", "cgroup", "mnt"];
    kinds.into_iter().try_for_each(|kind| join(open(Path::new(&format!("/proc/{}/ns/{kind}", holder.id)))?))
}

fn make(machine: &LocalMachine) -> Result<()> {
    let hierarchies = cgroups::make(machine)?;
    let plugins = machine.home.join("plugins");
    directory::make_private_directory(&plugins)?;
    fs::create_dir_all(PLUGIN_DIRECTORY).map_err(Error::file("make", Path::new(PLUGIN_DIRECTORY)))?;
    let separate = || {
        unshare(CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWCGROUP | CloneFlags::CLONE_NEWNS)?;
        nix::unistd::sethostname(machine.name())?;
        // The host's later mounts show here, and none of these shows there.
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
        umount2("/sys", MntFlags::MNT_DETACH)?;
        mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE)?;
        mount(Some(&plugins), PLUGIN_DIRECTORY, NONE, MsFlags::MS_BIND, NONE)?;
        if Path::new(RESOLVERS).exists() {
            mount(Some(RESOLVERS), "/etc/resolv.conf", NONE, MsFlags::MS_BIND, NONE)?;
        }
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SHARED, NONE)
    };
    separate().map_err(Error::system("make a machine's namespaces"))?;
    cgroups::mount_all(&hierarchies).map_err(Error::system("mount a machine's cgroups"))?;

    let mut sleeper = Command::new("sleep");
    sleeper.arg("infinity").env_clear().process_group(0);
    let sleeper = sleeper.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let holder = Process::find(sleeper.map_err(Error::system("hold a machine's namespaces"))?.id());
    directory::write_private(&machine.home.join(HOLDER), &holder.map(|holder| holder.to_string()).unwrap_or_default())
}

/// Ends a machine in which nothing else runs any longer.
pub async fn dissolve(machine: &LocalMachine) -> Result<()> {
    if let Some(holder) = holder(machine)? {
        holder.stop(&machine.name(), Duration::ZERO).await?;
    }
    // It stays if a kubelet of the host's own has put anything there.
    let _ = fs::remove_dir(PLUGIN_DIRECTORY);
    cgroups::remove(machine).await
}
