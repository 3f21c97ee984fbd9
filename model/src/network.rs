//! What the kubelet, which plugs pods in, and the proxy, which carries their packets, must agree on.

/// The bridge that a node's pods are on.
pub const BRIDGE: &str = "troupe0";
/// The VXLAN device that leads to nodes on other subnets.
pub const TUNNEL: &str = "troupe-vxlan";
/// The bridge that the nodes of `troupe up --nodes N` are on.
pub const MACHINES_BRIDGE: &str = "troupe-nodes";
pub const LINKS: [&str; 3] = [BRIDGE, TUNNEL, MACHINES_BRIDGE];

const VXLAN_OVERHEAD: u32 = 50;
const USUAL_MTU: u32 = 1500;

/// The MTU of the tunnel, and so of pods: any node may come to need the tunnel, and a pod's MTU is fixed when it starts.
pub fn pod_mtu(uplink_mtu: Option<u32>) -> u32 {
    uplink_mtu.unwrap_or(USUAL_MTU).saturating_sub(VXLAN_OVERHEAD)
}
