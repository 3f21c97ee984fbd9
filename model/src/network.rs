//! What the kubelet, which plugs pods in, the proxy, which carries their packets, and the control plane must agree on.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Service;

use crate::Key;

/// The label by which an EndpointSlice names its Service.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// The bridge that a node's pods are on.
pub const BRIDGE: &str = "troupe0";
/// The VXLAN device that leads to nodes on other subnets.
pub const TUNNEL: &str = "troupe-vxlan";
pub const TUNNEL_PORT: u16 = 4789;
/// The bridge that the nodes of `troupe up --nodes N` are on.
pub const MACHINES_BRIDGE: &str = "troupe-nodes";
pub const LINKS: [&str; 3] = [BRIDGE, TUNNEL, MACHINES_BRIDGE];

/// How the name of a pod's port on the bridge begins. Network managers leave names alone that begin with `veth`.
pub const PORT_PREFIX: &str = "vethtr";

const VXLAN_OVERHEAD: u32 = 50;
const USUAL_MTU: u32 = 1500;

/// The Service that has the address of cluster DNS.
pub fn dns_service() -> Key {
    Key::of::<Service>("kube-system", "kube-dns")
}

/// The MTU of the tunnel, and so of pods: any node may come to need the tunnel, and a pod's MTU is fixed when it starts.
pub fn pod_mtu(uplink_mtu: Option<u32>) -> u32 {
    uplink_mtu.unwrap_or(USUAL_MTU).saturating_sub(VXLAN_OVERHEAD)
}

/// The bridge's port for the pod at `address`. The name says what the port may send, so no pod can pose as another.
pub fn port_of(address: Ipv4Addr) -> String {
    format!("{PORT_PREFIX}{:08x}", address.to_bits())
}

/// An address always comes with the same MAC, so its neighbours' caches are right even when it changes hands.
pub fn mac_of(address: Ipv4Addr) -> [u8; 6] {
    let [first, second, third, fourth] = address.octets();
    [0x02, 4, first, second, third, fourth]
}

pub const ROUTE_TABLE: &str = "/proc/net/route";

pub struct KernelRoute<'a> {
    pub link: &'a str,
    pub destination: Ipv4Net,
    pub metric: u32,
}

/// Reads the text of [`ROUTE_TABLE`].
pub fn kernel_routes(table: &str) -> impl Iterator<Item = KernelRoute<'_>> {
    let address = |column| u32::from_str_radix(column, 16).ok().map(|bits| Ipv4Addr::from(bits.to_ne_bytes()));
    table.lines().filter_map(move |line| {
        let [link, network, _, _, _, _, metric, mask, ..] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let destination = Ipv4Net::with_netmask(address(network)?, address(mask)?).ok()?;
        Some(KernelRoute { link, destination, metric: metric.parse().ok()? })
    })
}
