//! Holds each pod to its own address. Policies go by addresses, and a container may usually write any packet it likes.

use std::fmt::Write;

use ipnet::Ipv4Net;
use troupe_model::network::{PORT_PREFIX, mac_of, port_of};

use crate::binary::NFT;

/// It has the name of the proxy's main table, so that the one monitor watches both.
const TABLE: &str = "bridge troupe";
/// The rules name every address of the node's CIDR, which is a /24 unless the Node was made by hand.
const MIN_PREFIX_LENGTH: u8 = 16;

pub async fn can_be_guarded() -> bool {
    let outcome = NFT.would_apply(&format!("add table {TABLE}\n")).await;
    outcome.inspect_err(|error| tracing::warn!(%error, "this kernel cannot keep pods from posing as others")).is_ok()
}

/// Replaces the table, or with no CIDR removes it. Only IPv4 and ARP pass: no policy would see IPv6, or a VLAN's frames.
pub fn table(pod_cidr: Option<Ipv4Net>) -> String {
    let mut script = format!("add table {TABLE}\ndelete table {TABLE}\n");
    let Some(pod_cidr) = pod_cidr.filter(|cidr| cidr.prefix_len() >= MIN_PREFIX_LENGTH) else { return script };
    // Writing to a String cannot fail.
    let _ = writeln!(
        script,
        "table {TABLE} {{
            set macs {{ type ifname . ether_addr; }}
            set addresses {{ type ifname . ipv4_addr; }}
            chain own-address {{
                iifname . ether saddr != @macs drop
                ether type ip iifname . ip saddr @addresses accept
                ether type arp iifname . arp saddr ip @addresses iifname . arp saddr ether @macs accept
                drop
            }}
            chain prerouting {{
                type filter hook prerouting priority -300; policy accept;
                iifname \"{PORT_PREFIX}*\" goto own-address
            }}
        }}"
    );
    let mac = |address| mac_of(address).map(|byte| format!("{byte:02x}")).join(":");
    let macs = pod_cidr.hosts().map(|address| format!("{:?} . {}", port_of(address), mac(address)));
    let addresses = pod_cidr.hosts().map(|address| format!("{:?} . {address}", port_of(address)));
    let _ = writeln!(script, "add element {TABLE} macs {{ {} }}", Vec::from_iter(macs).join(", "));
    let _ = writeln!(script, "add element {TABLE} addresses {{ {} }}", Vec::from_iter(addresses).join(", "));
    script
}
