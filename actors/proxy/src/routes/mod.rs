//! Routes to the other nodes' pods: straight to a node on the same link, and through VXLAN to any other.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::libc::{RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE};
use serde::Deserialize;
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_model::network::{TUNNEL, TUNNEL_PORT, pod_mtu};
use troupe_model::{Delta, Object, Resource, Snapshot};

use crate::binary::{BRIDGE, IP};
use crate::catalog::pod_cidr_of;
use crate::error::{Error, cannot};
use crate::netlink::Notifications;
use crate::{ProxyContext, Settings};

/// With the value `always` on a Node, for networks that drop packets from addresses that they did not hand out.
const TUNNEL_LABEL: &str = "troupe.io/tunnel";
const TUNNEL_ID: u32 = 7477;
/// Tells our routes from all others.
const ROUTE_PROTOCOL: &str = "116";
/// High, so that another network plugin's route to the same pods wins.
const METRIC: u32 = 2000;
const MONITORING: &str = "follow changes to routes";

/// As `ip -json address` prints it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Link {
    ifname: String,
    mtu: u32,
    /// Its MAC address.
    address: String,
    addr_info: Vec<LinkAddress>,
}

#[derive(Deserialize)]
struct LinkAddress {
    local: IpAddr,
    prefixlen: u8,
}

/// As `ip -json route` prints it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct KernelRoute {
    dst: String,
    gateway: Option<Ipv4Addr>,
    dev: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Hop {
    node: Ipv4Addr,
    tunnelled: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Whereabouts {
    pods: Ipv4Net,
    address: Ipv4Addr,
    always_tunnels: bool,
}

fn whereabouts(object: &Object) -> Option<Whereabouts> {
    let node = object.decoded::<Node>().ok()?;
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    let of_type = |wanted| addresses.iter().filter(|it| it.type_ == wanted).find_map(|it| it.address.parse().ok());
    Some(Whereabouts {
        pods: pod_cidr_of(object)?,
        address: of_type("InternalIP").or_else(|| of_type("ExternalIP"))?,
        always_tunnels: object.meta.labels.get(TUNNEL_LABEL) == Some("always"),
    })
}

/// The address at which a node is reached, once it has pods' addresses too.
pub fn address_of(node: &Object) -> Option<Ipv4Addr> {
    whereabouts(node).map(|found| found.address)
}

/// A node's end of the tunnel has its address in its MAC address, so nodes need tell each other nothing more.
fn tunnel_mac(node: Ipv4Addr) -> String {
    let [a, b, c, d] = node.octets();
    format!("02:74:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

/// Commands for `ip` and for `bridge`.
#[derive(Debug, Default, PartialEq)]
struct Scripts {
    ip: String,
    bridge: String,
}

/// The commands that bring the kernel's `links` and `routes` in line with the cluster's nodes.
fn plan(cluster: &Snapshot, settings: &Settings, links: &[Link], routes: &[KernelRoute]) -> Scripts {
    let own = cluster.find::<Node>("", &settings.node_name).and_then(|node| whereabouts(node));
    let (Some(own), IpAddr::V4(own_address)) = (own, settings.address) else { return Scripts::default() };
    let uplink = links.iter().find_map(|link| {
        let address = link.addr_info.iter().find(|address| address.local == settings.address)?;
        Some((Ipv4Net::new(own_address, address.prefixlen).ok()?, link.mtu))
    });
    let peers = cluster.all::<Node>(None).filter_map(|node| whereabouts(node));
    let wanted: BTreeMap<_, _> = peers
        .filter(|it| {
            settings.pod_cidr.contains(&it.pods) && !it.pods.contains(&own.pods) && !own.pods.contains(&it.pods)
        })
        .filter(|it| it.address != own_address && !it.address.is_loopback() && !settings.pod_cidr.contains(&it.address))
        .map(|peer| {
            let shares_link = uplink.is_some_and(|(subnet, _)| subnet.contains(&peer.address));
            (
                peer.pods,
                Hop { node: peer.address, tunnelled: !shares_link || own.always_tunnels || peer.always_tunnels },
            )
        })
        .collect();
    let present: BTreeMap<Ipv4Net, _> = (routes.iter())
        .filter_map(|it| Some((it.dst.parse().ok()?, Hop { node: it.gateway?, tunnelled: it.dev == TUNNEL })))
        .collect();

    let mut scripts = Scripts::default();
    let has_tunnel = links.iter().any(|it| it.ifname == TUNNEL);
    let needs_tunnel = wanted.values().any(|it| it.tunnelled);
    for (cidr, hop) in present.iter().filter(|(cidr, hop)| wanted.get(cidr) != Some(hop)) {
        scripts.ip += &format!("route delete {cidr} proto {ROUTE_PROTOCOL} metric {METRIC}\n");
        if hop.tunnelled && needs_tunnel && !wanted.values().any(|other| other == hop) {
            scripts.ip += &format!("neighbour delete {} dev {TUNNEL}\n", hop.node);
            scripts.bridge += &format!("fdb delete {} dev {TUNNEL} self\n", tunnel_mac(hop.node));
        }
    }
    // The node's address, or the link that has it, may have changed since the tunnel was made.
    let mac = tunnel_mac(own_address);
    let mtu = pod_mtu(uplink.map(|(_, mtu)| mtu));
    let is_outdated =
        needs_tunnel && links.iter().any(|it| it.ifname == TUNNEL && (it.address != mac || it.mtu != mtu));
    if is_outdated {
        scripts.ip += &format!("link set {TUNNEL} address {mac} mtu {mtu}\n");
    }
    // A new MAC address empties the link's table of neighbours.
    let is_missing = |cidr, hop: &Hop| present.get(cidr) != Some(hop) || is_outdated && hop.tunnelled;
    let missing = || wanted.iter().filter(|(cidr, hop)| is_missing(*cidr, hop));
    if has_tunnel && !needs_tunnel {
        scripts.ip += &format!("link delete {TUNNEL}\n");
    } else if missing().any(|(_, hop)| hop.tunnelled) {
        if !has_tunnel {
            scripts.ip += &format!(
                "link add {TUNNEL} address {mac} mtu {mtu} type vxlan id {TUNNEL_ID} dstport {TUNNEL_PORT} nolearning\n"
            );
        }
        // With an address in the pod CIDR, what the node itself sends is answered through the tunnel too.
        scripts.ip += &format!("address replace {}/32 dev {TUNNEL}\nlink set {TUNNEL} up\n", own.pods.network());
    }
    for (cidr, Hop { node, tunnelled }) in missing() {
        let mut route = format!("route replace {cidr} via {node} proto {ROUTE_PROTOCOL} metric {METRIC}");
        if *tunnelled {
            let mac = tunnel_mac(*node);
            scripts.ip += &format!("neighbour replace {node} lladdr {mac} dev {TUNNEL} nud permanent\n");
            scripts.bridge += &format!("fdb replace {mac} dev {TUNNEL} dst {node} self permanent\n");
            route += &format!(" dev {TUNNEL} onlink");
        }
        scripts.ip += &format!("{route}\n");
    }
    scripts
}

pub async fn sync(cluster: &Snapshot, settings: &Settings) -> Result<(), Error> {
    let links: Vec<Link> = IP.query(&["-json", "address"]).await?;
    let routes: Vec<KernelRoute> = IP.query(&["-json", "-4", "route", "show", "proto", ROUTE_PROTOCOL]).await?;
    let scripts = plan(cluster, settings, &links, &routes);
    // One node's bad route must not cost the others their tunnel entries.
    let routed = IP.apply(&scripts.ip).await;
    BRIDGE.apply(&scripts.bridge).await.and(routed)
}

struct Routes {
    settings: Arc<Settings>,
    notifications: Notifications,
}

impl Reconciler for Routes {
    type Key = ();
    type Error = Error;

    fn name(&self) -> &'static str {
        "proxy_routes"
    }

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Node>()
    }

    fn wakes(&self, delta: &Delta, _: &Snapshot) -> Vec<()> {
        let [before, after] = [&delta.before, &delta.after].map(|side| side.as_deref().and_then(whereabouts));
        if before == after { Vec::new() } else { vec![()] }
    }

    async fn reconcile(&self, request: ReconcileRequest<()>) -> Result<Option<Duration>, Error> {
        self.notifications.drain(|_| ()).map_err(cannot(MONITORING))?;
        sync(&request.cluster, &self.settings).await.map(|()| None)
    }
}

pub(crate) async fn run(ProxyContext { runtime, settings, .. }: ProxyContext) -> Result<(), Error> {
    let groups = [RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_IFADDR];
    let notifications = Notifications::subscribe(NETLINK_ROUTE, &groups).map_err(cannot(MONITORING))?;
    let wakes = notifications.arrivals();
    Err(runner::run(&runtime, Arc::new(Routes { settings, notifications }), wakes).await.into())
}

pub async fn remove() -> Result<(), Error> {
    let routes: Vec<KernelRoute> =
        IP.query(&["-json", "-4", "route", "show", "table", "all", "proto", ROUTE_PROTOCOL]).await?;
    if !routes.is_empty() {
        IP.apply(&format!("route flush proto {ROUTE_PROTOCOL}\n")).await?;
    }
    if nix::net::if_::if_nametoindex(TUNNEL).is_ok() {
        IP.apply(&format!("link delete {TUNNEL}\n")).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
