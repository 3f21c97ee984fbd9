//! Policies in the language of nftables. No name here is made of a user's text.
//!
//! An isolated pod has a chain for each direction. That jumps to the chain of each of its policies, and drops what none
//! of them accepts. The two directions have a base chain each, since a packet must be accepted by both.

use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use troupe_model::network::BRIDGE;
use troupe_model::network_policy::{Direction, Party, Peer, Ports, Protocol, Rule};

use super::groups::Group;
use crate::nftables::{TABLE, TableItem, element};

/// Bits of a packet's mark, one for each [`Sender`]. All else from a pod's own node is let in.
const FROM_INGRESS: u32 = 0x1000;
const FROM_STRANGER: u32 = 0x0800;
/// The first address of each node's CIDR. Between nodes, only the built-in Ingress sends from there.
const GATEWAYS: &str = "gateways";

/// Whom policies take a connection of the built-in Ingress to be from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sender {
    Ingress,
    /// A host outside. A pod that admits the Ingress does so for its own namespace's Ingresses, and not for every other's.
    Stranger,
}

impl Sender {
    pub fn mark(self) -> u32 {
        match self {
            Self::Ingress => FROM_INGRESS,
            Self::Stranger => FROM_STRANGER,
        }
    }
}

pub fn skeleton() -> String {
    let judge = |hook: &str, only: &str, look_up: &str| {
        format!(
            "type filter hook {hook} priority -10; policy accept;
            ct state established,related accept
            {only} {look_up}"
        )
    };
    let ingress = "ip daddr vmap @ingress-pods";
    let egress = "ip saddr vmap @egress-pods";
    let from_ingress = format!("meta mark & {FROM_INGRESS} != 0");
    format!(
        "table {TABLE} {{
            map ingress-pods {{ type ipv4_addr : verdict; }}
            map egress-pods {{ type ipv4_addr : verdict; }}
            set {GATEWAYS} {{ type ipv4_addr; }}
            map ingress-sources {{ type ipv4_addr : verdict; }}
            chain from-ingress-to-nodes {{
                type nat hook postrouting priority 99; policy accept;
                {from_ingress} ip daddr & 0.0.0.0 vmap @ingress-sources
            }}
            chain to-pods {{ {}; }}
            chain from-pods {{ {}; }}
            chain from-pods-to-node {{ {}; }}
            chain from-ingress-to-pods {{ {}; }}
        }}\n",
        judge("forward", "", ingress),
        judge("forward", "", egress),
        judge("input", "", egress),
        judge("output", &format!("meta mark & {} != 0", FROM_INGRESS | FROM_STRANGER), ingress),
    )
}

/// For a node whose pods are in `cidr`. On that node itself, this gives Ingress the address that others know it by.
pub fn gateway(cidr: Ipv4Net, cluster_cidr: Ipv4Net, is_own: bool) -> Vec<TableItem> {
    let Some(address) = cidr.hosts().next() else { return Vec::new() };
    let rule = format!("ip daddr {cluster_cidr} oifname != {BRIDGE} snat to {address}");
    let source = is_own.then(|| {
        let name = "ingress-source".to_owned();
        [
            element("ingress-sources", Ipv4Addr::UNSPECIFIED, Some(format!("goto {name}"))),
            TableItem::Chain { name, rules: vec![rule] },
        ]
    });
    source.into_iter().flatten().chain([element(GATEWAYS, address, None)]).collect()
}

fn other_end(direction: Direction) -> &'static str {
    if direction == Direction::Ingress { "ip saddr" } else { "ip daddr" }
}

/// `first` are the rules that come before those of its policies, whose `chains` these are.
pub fn pod(address: Ipv4Addr, direction: Direction, first: Vec<String>, chains: &[String]) -> [TableItem; 2] {
    let name = format!("{direction}-{address}");
    let to_itself = format!("{} {address} accept", other_end(direction));
    let jumps = chains.iter().map(|chain| format!("jump {chain}"));
    let rules = [to_itself].into_iter().chain(first).chain(jumps).chain(["drop".into()]).collect();
    [element(&format!("{direction}-pods"), address, Some(format!("goto {name}"))), TableItem::Chain { name, rules }]
}

/// By now the port of cluster DNS has been translated, so no policy's own rule could say this.
pub fn dns(address: Ipv4Addr, allowed: impl Iterator<Item = Protocol>) -> Vec<String> {
    let port = crate::dns::SERVER_PORT;
    let accepts = allowed.map(|protocol| format!("ip daddr {address} meta l4proto {protocol} th dport {port} accept"));
    accepts.chain([format!("ip daddr {address} drop")]).collect()
}

/// One direction of one policy.
pub struct Compiler<'a, F> {
    /// Chains are named by their rules, so that equal ones are shared. The key is secret, so no user can make two collide.
    pub names: &'a RandomState,
    pub ingress: &'a Party,
    pub set_of: F,
    pub items: Vec<TableItem>,
}

impl<F: FnMut(Group) -> String> Compiler<'_, F> {
    /// Returns the name of the chain that accepts what `rules` allow.
    pub fn policy(&mut self, direction: Direction, rules: &[Rule]) -> String {
        let mut lines = Vec::new();
        for Rule { peers, ports } in rules {
            let verdict = if ports.is_empty() { "accept".into() } else { format!("jump {}", self.ports(ports)) };
            for peer in peers {
                lines.extend(self.conditions(direction, peer).into_iter().map(|it| format!("{it} {verdict}")));
            }
        }
        self.chain("policy", lines)
    }

    /// A packet to or from `peer` meets one of these.
    fn conditions(&mut self, direction: Direction, peer: &Peer) -> Vec<String> {
        let end = other_end(direction);
        match peer {
            Peer::Anyone => vec![String::new()],
            Peer::Pods(pods) => {
                let has_ingress = direction == Direction::Ingress && pods.has(self.ingress);
                let members = format!("{end} @{}", (self.set_of)(Group::Pods(pods.clone())));
                let ingress = has_ingress.then(|| format!("{end} @{GATEWAYS} meta mark & {FROM_STRANGER} == 0"));
                [members].into_iter().chain(ingress).collect()
            }
            Peer::Block { cidr, except } => {
                let spans = cidr.iter().flat_map(|cidr| remainder(*cidr, except));
                spans.map(|(first, last)| format!("{end} >= {first} {end} <= {last}")).collect()
            }
        }
    }

    fn ports(&mut self, ports: &[(Protocol, Ports)]) -> String {
        let rules = ports.iter().map(|(protocol, ports)| {
            let port = match ports {
                Ports::Numbered(range) => format!("th dport >= {} th dport <= {}", range.start(), range.end()),
                Ports::Named(name) => {
                    format!("ip daddr . th dport @{}", (self.set_of)(Group::Port(name.clone(), *protocol)))
                }
            };
            format!("meta l4proto {protocol} {port} accept")
        });
        let rules = rules.collect();
        self.chain("ports", rules)
    }

    fn chain(&mut self, purpose: &str, rules: Vec<String>) -> String {
        let name = format!("{purpose}-{:016x}", self.names.hash_one(&rules));
        self.items.push(TableItem::Chain { name: name.clone(), rules });
        name
    }
}

/// The first and the last address of each stretch of `cidr` that is in no exception. A rule can hold only so many tests.
fn remainder(cidr: Ipv4Net, except: &[Ipv4Net]) -> Vec<(Ipv4Addr, Ipv4Addr)> {
    let mut holes: Vec<_> = except.iter().filter(|hole| cidr.contains(*hole)).collect();
    holes.sort();
    let mut spans = Vec::new();
    let mut next = Some(cidr.network());
    for hole in holes {
        let Some(first) = next.filter(|first| *first <= hole.broadcast()) else { continue };
        if first < hole.network() {
            spans.push((first, Ipv4Addr::from_bits(hole.network().to_bits() - 1)));
        }
        next = hole.broadcast().to_bits().checked_add(1).map(Ipv4Addr::from_bits);
    }
    spans.extend(next.filter(|first| *first <= cidr.broadcast()).map(|first| (first, cidr.broadcast())));
    spans
}
