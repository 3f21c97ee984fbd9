//! Which connections the cluster needs, as an nftables table that marks them ahead of any firewall.

use troupe_model::network::{LINKS, TUNNEL_PORT};

use super::{NEEDED, Peers};
use crate::Settings;
use crate::services::MASQUERADE;

pub const TABLE: &str = "troupe-firewall";

/// Adding first makes the deletion succeed whether or not the table was there.
pub fn removal() -> String {
    format!("add table ip {TABLE}\ndelete table ip {TABLE}\n")
}

/// From outside, only node ports, balancers and host ports are marked. Each is translated, or bound for masquerading.
pub fn table(Settings { pod_cidr, kubelet_port, .. }: &Settings, peers: &Peers) -> String {
    let pods = pod_cidr.trunc();
    let links = LINKS.map(|link| format!("{link:?}")).join(", ");
    let mark = format!("ct mark set ct mark | {NEEDED}");
    let elements = peers.iter().map(|peer| format!("add element ip {TABLE} peers {{ {peer} }}\n"));
    format!(
        "{removal}table ip {TABLE} {{
            set peers {{ type ipv4_addr; }}
            chain input {{
                type filter hook input priority -140; policy accept;
                iifname {{ {links} }} {mark}
                ct status dnat meta mark & {MASQUERADE} != 0 {mark}
                ip saddr @peers udp dport {TUNNEL_PORT} {mark}
                ip saddr @peers tcp dport {kubelet_port} {mark}
            }}
            chain forward {{
                type filter hook forward priority -140; policy accept;
                iifname {{ {links} }} {mark}
                ct status dnat meta mark & {MASQUERADE} != 0 {mark}
                ct status dnat ip daddr {pods} {mark}
                oifname {{ {links} }} ip saddr {pods} {mark}
                oifname {{ {links} }} ip saddr @peers {mark}
            }}
        }}\n{elements}",
        removal = removal(),
        elements = elements.collect::<String>(),
    )
}
