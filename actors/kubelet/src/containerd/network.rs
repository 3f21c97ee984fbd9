//! The pods' network on this node: one bridge, with addresses from the Node's CIDRs.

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

const PLUGIN_DIRECTORIES: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
pub(super) const DIRECTORY: &str = "cni";
/// Inside [`DIRECTORY`]: the same network, for pods that have no host port.
pub(super) const UNMAPPED: &str = "unmapped";

/// Writes the CNI configuration, unless it is there already. containerd watches the directory.
pub fn configure_network(settings: &Settings, cidrs: &[IpNet]) -> Result<()> {
    let leases = super::state_dir(&settings.data_dir).join("leases");
    let bridge = bridge_configuration(cidrs, pod_mtu(mtu_at(settings.address)), &leases);
    let portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    let directory = settings.data_dir.join(DIRECTORY);
    // The default network goes last, since containerd says that it is ready as soon as it has that one.
    for (directory, plugins) in [(directory.join(UNMAPPED), json!([bridge])), (directory, json!([bridge, portmap]))] {
        let network = json!({"cniVersion": cni::VERSION, "name": "troupe", "plugins": plugins});
        fs::create_dir_all(&directory).at(&directory)?;
        host::replace_file(&directory.join("10-troupe.conflist"), format!("{network:#}\n").as_bytes())?;
    }
    Ok(())
}

/// The standard plugin reads this as ours does, for a runtime that is not the private one.
pub fn bridge_configuration(cidrs: &[IpNet], mtu: u32, leases: &Path) -> Value {
    let subnets: Vec<Value> = cidrs.iter().map(|cidr| json!([{"subnet": cidr}])).collect();
    // Masquerading and routes to other nodes are the proxy's work.
    json!({
        "type": "bridge", "bridge": BRIDGE, "isDefaultGateway": true, "hairpinMode": true, "mtu": mtu,
        "ipam": {"type": "host-local", "ranges": subnets, "dataDir": leases},
    })
}

/// Makes a directory in `state` with the plugins for Troupe's own network: this binary, and the standard `portmap`.
pub(super) fn provide_plugins(state: &Path) -> Result<PathBuf> {
    let portmap = ("portmap", find_plugins(&["portmap"])?.join("portmap"));
    let directory = state.join("plugins");
    let binary = state.join("troupe");
    fs::create_dir_all(&directory).at(&directory)?;
    // A mount, because containerd outlives this process, and an upgrade may move or replace the file meanwhile.
    mounts::remove_tree(&binary)?;
    fs::File::create(&binary).at(&binary)?;
    mounts::bind(&std::env::current_exe().at("this binary")?, &binary)?;
    for (name, target) in cni::CniPlugin::ALL.map(|plugin| (plugin.name(), binary.clone())).into_iter().chain([portmap])
    {
        let link = directory.join(name);
        host::unless_absent(fs::remove_file(&link)).and_then(|()| symlink(target, &link)).at(&link)?;
    }
    Ok(directory)
}

/// The directory of the standard plugins.
pub fn find_plugins(needed: &[&str]) -> Result<&'static Path> {
    let complete = |directory: &&Path| needed.iter().all(|plugin| directory.join(plugin).is_file());
    PLUGIN_DIRECTORIES.map(Path::new).into_iter().find(complete).ok_or_else(|| Error::Missing {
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
