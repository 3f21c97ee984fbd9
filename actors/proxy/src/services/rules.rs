//! Frontends in the language of nftables.
//!
//! A Service adds map elements and no chain: all frontends with the same number of backends share one chain that picks
//! among them. `nft` reads every chain and set before any change but no elements, so the cost of a change does not
//! grow with the number of Services. Only session affinity and source ranges need chains of their own.

use troupe_model::network::{BRIDGE, TUNNEL};

use super::frontend::{Affinity, Frontend, Handling, Route};
use crate::Settings;
use crate::nftables::{TABLE, TableItem, element};

const DESTINATION: &str = "ip daddr . meta l4proto . th dport";
/// The address becomes [`Frontend::NODE`].
const NODE_DESTINATION: &str = "ip daddr & 0.0.0.0 . meta l4proto . th dport";
const REST_OF_LOOPBACK: &str = "127.0.0.2-127.255.255.255";
/// The bit of a packet's mark that asks for masquerading. CNI plugins leave it alone by convention.
pub const MASQUERADE: u32 = 0x4000;
/// Just ahead of `portmap`, which takes a port at every local address, that of cluster DNS included. A frontend that
/// must give way to a pod is left out of the table.
const BEFORE_HOST_PORTS: i32 = -101;

/// The fixed parts.
///
/// Unless `bridges_filtered`, an answer from one pod to another on the same bridge would miss the reverse translation,
/// so such connections are masqueraded.
pub fn skeleton(settings: &Settings, bridges_filtered: bool) -> String {
    let Settings { pod_cidr: pods, service_cidr: services, cluster_dns, .. } = settings;
    let pods = pods.trunc();
    let services = services.trunc();
    let frontend_map = "type ipv4_addr . inet_proto . inet_service : verdict";
    let look_up = |map| {
        format!(
            "{DESTINATION} vmap @{map}\nfib daddr type local ip daddr != {REST_OF_LOOPBACK} {NODE_DESTINATION} vmap @{map}"
        )
    };
    let inside = look_up("inside-frontends");
    let everyone = look_up("frontends");
    let guards = look_up("guards");
    let loopback = loopback(settings);
    let same_bridge = if bridges_filtered { "" } else { "ct status dnat iifname troupe0 oifname troupe0 masquerade" };
    format!(
        "table {TABLE} {{
            map frontends {{ {frontend_map}; }}
            map inside-frontends {{ {frontend_map}; }}
            map guards {{ {frontend_map}; }}
            set cluster-ips {{ type ipv4_addr; }}
            set hairpins {{ type ipv4_addr . ipv4_addr; }}
            {loopback}
            chain refuse {{
                meta l4proto tcp reject with tcp reset
                reject
            }}
            chain inside {{
                {inside}
            }}
            chain services {{
                {guards}
                ip saddr {pods} jump inside
                fib saddr type local jump inside
                {everyone}
                ip daddr @cluster-ips goto refuse
                ip daddr {services} fib daddr type != local drop
            }}
            chain prerouting {{
                type nat hook prerouting priority {BEFORE_HOST_PORTS}; policy accept;
                jump services
            }}
            chain output {{
                type nat hook output priority {BEFORE_HOST_PORTS}; policy accept;
                jump services
            }}
            chain postrouting {{
                type nat hook postrouting priority 100; policy accept;
                meta mark & {MASQUERADE} != 0 meta mark set meta mark ^ {MASQUERADE} masquerade fully-random
                ct status dnat ip saddr . ip daddr @hairpins masquerade
                {same_bridge}
                ip saddr {pods} ip daddr != {pods} ip daddr != 224.0.0.0/4 masquerade fully-random
            }}
            chain input {{
                type filter hook input priority -20; policy accept;
                ip daddr {cluster_dns} iifname != lo ip saddr != {pods} drop
            }}
            chain forward {{
                type filter hook forward priority 0; policy accept;
                oifname {TUNNEL} tcp flags syn tcp option maxseg size set rt mtu
            }}
        }}\n"
    )
}

/// Node ports on 127.0.0.1.
///
/// The kernel routes no packet between that address and a link, unless `route_localnet` opens the loopback network to
/// the neighbours, and it would stay open if this table were flushed. So the client's packets bear the node's address
/// just while they are routed. The guard is for `portmap`, which does set that switch on the bridge.
fn loopback(Settings { address, .. }: &Settings) -> String {
    const ON_LOOPBACK: &str = "ct original ip saddr 127.0.0.1 ct original ip daddr 127.0.0.1";
    let translation = address.is_ipv4().then(|| {
        format!(
            "chain from-loopback {{
                type filter hook output priority -150; policy accept;
                ct direction original {ON_LOOPBACK} meta l4proto . th dport @node-ports ip saddr set {address}
            }}
            chain toward-loopback {{
                type filter hook prerouting priority -50; policy accept;
                iifname != lo ct direction reply {ON_LOOPBACK} ip daddr set {address}
            }}
            chain to-loopback {{
                type filter hook input priority 300; policy accept;
                ip daddr {address} ct direction reply {ON_LOOPBACK} ip daddr set 127.0.0.1
            }}"
        )
    });
    format!(
        "set node-ports {{ type inet_proto . inet_service; }}
        chain guard-loopback {{
            type filter hook prerouting priority -300; policy accept;
            iifname {BRIDGE} ip daddr 127.0.0.0/8 drop
        }}
        {}",
        translation.unwrap_or_default()
    )
}

/// All that the table must hold for `frontend` to be handled so.
pub fn items(frontend: Frontend, handling: &Handling, settings: &Settings) -> Vec<TableItem> {
    let mut builder = Builder { frontend, settings, affinity: handling.affinity, items: Vec::new() };
    builder.route("frontends", &handling.route);
    if let Some(route) = &handling.inside {
        builder.route("inside-frontends", route);
    }
    if let Some(sources) = &handling.sources {
        let rules = sources.iter().map(|range| format!("ip saddr {range} return")).chain(["drop".into()]).collect();
        let name = format!("guard-{}", label(frontend));
        builder.items.push(element("guards", key(frontend), Some(format!("jump {name}"))));
        builder.items.push(TableItem::Chain { name, rules });
    }
    if frontend.address == Frontend::NODE {
        builder.items.push(element("node-ports", format_args!("{} . {}", frontend.protocol, frontend.port), None));
    }
    if settings.service_cidr.contains(&frontend.address) && frontend.address != settings.cluster_dns {
        builder.items.push(element("cluster-ips", frontend.address, None));
    }
    builder.items
}

fn key(Frontend { address, protocol, port }: Frontend) -> String {
    format!("{address} . {protocol} . {port}")
}

fn label(Frontend { address, protocol, port }: Frontend) -> String {
    format!("{address}-{protocol}-{port}")
}

struct Builder<'a> {
    frontend: Frontend,
    settings: &'a Settings,
    affinity: Option<Affinity>,
    items: Vec<TableItem>,
}

impl Builder<'_> {
    fn route(&mut self, map: &str, route: &Route) {
        let verdict = match (route.backends.is_empty(), self.affinity) {
            (true, _) if route.drops => "drop".into(),
            (true, _) => "goto refuse".into(),
            (false, None) => format!("goto {}", self.picker(route)),
            (false, Some(affinity)) => format!("goto {}", self.sticky(map, route, affinity)),
        };
        self.items.push(element(map, key(self.frontend), Some(verdict)));
        for address in route.backends.iter().filter(|backend| backend.may_be_local).map(|it| it.address.ip()) {
            self.items.push(element("hairpins", format_args!("{address} . {address}"), None));
        }
    }

    /// An outside client is given the node's address, so that the answer comes back this way.
    fn marking(&self, route: &Route) -> Vec<String> {
        let rule = format!("ip saddr != {} meta mark set meta mark | {MASQUERADE}", self.settings.pod_cidr.trunc());
        if route.keeps_source { Vec::new() } else { vec![rule] }
    }

    /// Adds the backends to the shared chain that picks one at random, and returns the chain's name.
    ///
    /// Each such chain has a map of its own, made with it: nft 1.0.6 cannot add a rule for a map that it has read back.
    fn picker(&mut self, route: &Route) -> String {
        let (door, destination) = match self.frontend.address {
            Frontend::NODE => ("node-port", NODE_DESTINATION),
            _ => ("address", DESTINATION),
        };
        let count = route.backends.len();
        let key = key(self.frontend);
        let name = format!("{door}-{}one-of-{count}", if route.keeps_source { "direct-" } else { "" });
        for (slot, backend) in route.backends.iter().enumerate() {
            let value = format!("{} . {}", backend.address.ip(), backend.address.port());
            self.items.push(element(&name, format_args!("{key} . {slot}"), Some(value)));
        }
        let mut rules = self.marking(route);
        rules.push(format!(
            "meta l4proto {{ tcp, udp, sctp }} dnat ip to {destination} . numgen random mod {count} map @{name}"
        ));
        let definition = "typeof ip daddr . meta l4proto . th dport . numgen random mod 1 : ip daddr . th dport";
        self.items.push(TableItem::Set { keyword: "map", name: name.clone(), definition });
        self.items.push(TableItem::Chain { name: name.clone(), rules });
        name
    }

    /// Adds a chain that remembers each backend's clients, and returns its name.
    fn sticky(&mut self, map: &str, route: &Route, Affinity { seconds, cluster_frontend }: Affinity) -> String {
        let mut rules = self.marking(route);
        let mut newcomers = Vec::new();
        for (position, backend) in route.backends.iter().enumerate() {
            let address = backend.address;
            let protocol = self.frontend.protocol;
            let name = format!("clients-{}-{}-{}", label(cluster_frontend), address.ip(), address.port());
            let send =
                format!("update @{name} {{ ip saddr timeout {seconds}s }} meta l4proto {protocol} dnat to {address}");
            rules.push(format!("ip saddr @{name} {send}"));
            newcomers.push(format!("numgen random mod {} 0 {send}", route.backends.len() - position));
            self.items.push(TableItem::Set {
                keyword: "set",
                name,
                definition: "type ipv4_addr; flags dynamic, timeout",
            });
        }
        rules.append(&mut newcomers);
        // A client that finds the sets full is served, and not remembered.
        rules.push(format!("goto {}", self.picker(route)));
        let name = format!("sticky-{map}-{}", label(self.frontend));
        self.items.push(TableItem::Chain { name: name.clone(), rules });
        name
    }
}
