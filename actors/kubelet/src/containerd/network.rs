//! The pods' network on this node: one bridge, with addresses from the Node's ranges.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde_json::{Value, json};
use troupe_model::network::{BRIDGE, pod_mtu};

use crate::error::{At, Error, Result};
use crate::host::mounts;
use crate::{Settings, cni, host};

const PLUGIN_FOLDERS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
pub(super) const FOLDER: &str = "cni";
/// Inside [`FOLDER`]: the same network, for pods that have no host port.
pub(super) const UNMAPPED: &str = "unmapped";

/// Writes the CNI configuration, unless it is there already. containerd watches the folder.
pub fn configure_network(settings: &Settings, ranges: &[IpNet]) -> Result<()> {
    let leases = super::state_dir(&settings.data_dir).join("leases");
    let bridge = bridge_configuration(ranges, pod_mtu(mtu_at(settings.address)), &leases);
    let portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    let folder = settings.data_dir.join(FOLDER);
    // The default network goes last, since containerd says that it is ready as soon as it has that one.
    for (folder, plugins) in [(folder.join(UNMAPPED), json!([bridge])), (folder, json!([bridge, portmap]))] {
        let network = json!({"cniVersion": cni::VERSION, "name": "troupe", "plugins": plugins});
        fs::create_dir_all(&folder).at(&folder)?;
        host::replace_file(&folder.join("10-troupe.conflist"), format!("{network:#}\n").as_bytes())?;
    }
    Ok(())
}

/// The standard plugin reads this as ours does, for a runtime that is not the private one.
pub fn bridge_configuration(ranges: &[IpNet], mtu: u32, leases: &Path) -> Value {
    let subnets: Vec<Value> = ranges.iter().map(|range| json!([{"subnet": range}])).collect();
    // Masquerading and routes to other nodes are the proxy's work.
    json!({
        "type": "bridge", "bridge": BRIDGE, "isDefaultGateway": true, "hairpinMode": true, "mtu": mtu,
        "ipam": {"type": "host-local", "ranges": subnets, "dataDir": leases},
    })
}

/// Makes a folder in `state` with the plugins for Troupe's own network: this program, and the standard `portmap`.
pub(super) fn provide_plugins(state: &Path) -> Result<PathBuf> {
    let portmap = ("portmap", find_plugins(&["portmap"])?.join("portmap"));
    let (folder, program) = (state.join("plugins"), state.join("troupe"));
    fs::create_dir_all(&folder).at(&folder)?;
    // A mount, because containerd outlives this process, and an upgrade may move or replace the file meanwhile.
    mounts::remove_tree(&program)?;
    fs::File::create(&program).at(&program)?;
    mounts::bind(&std::env::current_exe().at("this program")?, &program)?;
    for (name, target) in cni::Plugin::ALL.map(|plugin| (plugin.name(), program.clone())).into_iter().chain([portmap]) {
        let link = folder.join(name);
        host::unless_absent(fs::remove_file(&link)).and_then(|()| symlink(target, &link)).at(&link)?;
    }
    Ok(folder)
}

/// The folder of the standard plugins.
pub fn find_plugins(needed: &[&str]) -> Result<&'static Path> {
    let complete = |folder: &&Path| needed.iter().all(|plugin| folder.join(plugin).is_file());
    PLUGIN_FOLDERS.map(Path::new).into_iter().find(complete).ok_or_else(|| Error::Missing {
        what: format!("the CNI plugin {}", needed.join(" or ")),
        remedy: "run `apt-get install containernetworking-plugins`, or unpack them into /opt/cni/bin",
    })
}

/// Pods' packets leave by the link that has the node's address, so they must fit it.
fn mtu_at(address: IpAddr) -> Option<u32> {
    let link = nix::ifaddrs::getifaddrs().ok()?.find(|link| {
        link.address.is_some_and(|held| match address {
            IpAddr::V4(address) => held.as_sockaddr_in().is_some_and(|held| held.ip() == address),
            IpAddr::V6(address) => held.as_sockaddr_in6().is_some_and(|held| held.ip() == address),
        })
    })?;
    let mtu = fs::read_to_string(format!("/sys/class/net/{}/mtu", link.interface_name)).ok()?;
    mtu.trim().parse().ok().filter(|mtu| *mtu <= 9216)
}
