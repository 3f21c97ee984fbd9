//! The pods' network on this node: one bridge, with addresses from the Node's ranges.

use std::fs;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::error::{At, Result};
use crate::{Settings, host};

pub const BRIDGE: &str = "troupe0";
pub(super) const FOLDER: &str = "cni";
/// Inside [`FOLDER`]: the same network, for pods that have no host port.
pub(super) const UNMAPPED: &str = "unmapped";

/// Writes the CNI configuration, unless it is there already. containerd watches the folder.
pub fn configure_network(settings: &Settings, ranges: &[IpNet]) -> Result<()> {
    let subnets: Vec<Value> = ranges.iter().map(|range| json!([{"subnet": range}])).collect();
    // Masquerading and routes to other nodes are the proxy's work.
    let bridge = json!({
        "type": "bridge", "bridge": BRIDGE, "isDefaultGateway": true, "hairpinMode": true,
        "mtu": mtu_at(settings.address).unwrap_or(1500),
        "ipam": {"type": "host-local", "ranges": subnets, "dataDir": super::state_dir(&settings.data_dir).join("leases")},
    });
    let portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    let folder = settings.data_dir.join(FOLDER);
    // The default network goes last, since containerd says that it is ready as soon as it has that one.
    for (folder, plugins) in [(folder.join(UNMAPPED), json!([bridge])), (folder, json!([bridge, portmap]))] {
        let network = json!({"cniVersion": "1.0.0", "name": "troupe", "plugins": plugins});
        fs::create_dir_all(&folder).at(&folder)?;
        host::replace_file(&folder.join("10-troupe.conflist"), format!("{network:#}\n").as_bytes())?;
    }
    Ok(())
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
