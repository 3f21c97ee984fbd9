//! The address at which others reach this host, and noticing that it has another.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use nix::net::if_::InterfaceFlags;
use troupe_model::network::{LINKS, ROUTE_TABLE, kernel_routes};

/// An address must be gone at two looks in a row, so that the renewal of a lease is not taken for a move.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    DefaultRoute,
    OtherLink,
    /// Pods can reach it, which serves a laptop that is offline.
    OwnLink,
    Loopback,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostAddress {
    pub ip: IpAddr,
    reach: Reach,
}

pub fn best() -> HostAddress {
    best_of(&held())
}

pub fn is_held(ip: IpAddr) -> bool {
    ip.is_loopback() || !ip.is_ipv4() || held().iter().any(|address| address.ip == ip)
}

/// Waits until the host should be known by another address than `own`, and gives that.
pub async fn moved(own: HostAddress) -> IpAddr {
    let mut candidate = None;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        // Listing every link costs more with each pod, and this much says that all is as it was.
        let is_settled = own.reach == Reach::DefaultRoute && std::net::UdpSocket::bind((own.ip, 0)).is_ok();
        match (if is_settled { None } else { successor(own, &held()) }, candidate) {
            (Some(now), Some(before)) if now == before => return now,
            (now, _) => candidate = now,
        }
    }
}

/// An address that is still there is left only if it was a stopgap: a VPN that takes the default route moves nothing.
fn successor(own: HostAddress, held: &[HostAddress]) -> Option<IpAddr> {
    let best = best_of(held);
    let is_held = held.iter().any(|address| address.ip == own.ip);
    (best.ip != own.ip && (!is_held || best.reach < own.reach)).then_some(best.ip)
}

fn best_of(held: &[HostAddress]) -> HostAddress {
    let loopback = HostAddress { ip: Ipv4Addr::LOCALHOST.into(), reach: Reach::Loopback };
    held.iter().copied().min_by_key(|address| address.reach).unwrap_or(loopback)
}

fn held() -> Vec<HostAddress> {
    let routes = std::fs::read_to_string(ROUTE_TABLE).unwrap_or_default();
    let default = default_link(&routes);
    let address = |entry: nix::ifaddrs::InterfaceAddress| {
        let ip = entry.address?.as_sockaddr_in()?.ip();
        let link = entry.interface_name.as_str();
        let reach = match link {
            _ if entry.flags.contains(InterfaceFlags::IFF_LOOPBACK) || ip.is_link_local() => return None,
            link if Some(link) == default => Reach::DefaultRoute,
            link if LINKS.contains(&link) => Reach::OwnLink,
            _ => Reach::OtherLink,
        };
        Some(HostAddress { ip: ip.into(), reach })
    };
    nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(address).collect()
}

fn default_link(routes: &str) -> Option<&str> {
    let defaults = kernel_routes(routes).filter(|route| route.destination.prefix_len() == 0);
    defaults.min_by_key(|route| (route.metric, route.link)).map(|route| route.link)
}

#[cfg(test)]
mod tests {
    use super::Reach::*;
    use super::*;

    #[test]
    fn the_default_route_with_the_lowest_metric_wins() {
        let routes = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
            tun0 00000000 0100080A 0003 0 0 0 00000080 0 0 0\n\
            wlan0 00000000 0101A8C0 0003 0 0 600 00000000 0 0 0\n\
            eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0\n\
            eth1 0000000A 00000000 0001 0 0 0 00FFFFFF 0 0 0\n";
        assert_eq!(default_link(routes), Some("eth0"));
        assert_eq!(default_link(""), None);
    }

    #[test]
    fn an_address_is_left_when_it_is_gone_or_was_a_stopgap() {
        let at = |last: u8, reach| HostAddress { ip: [192, 0, 2, last].into(), reach };
        for (case, own, held, next) in [
            ("a new lease", at(1, DefaultRoute), vec![at(9, OwnLink), at(2, DefaultRoute)], Some(2)),
            ("a VPN", at(1, DefaultRoute), vec![at(1, OtherLink), at(2, DefaultRoute)], None),
            ("offline", at(1, DefaultRoute), vec![at(9, OwnLink)], Some(9)),
            ("online again", at(9, OwnLink), vec![at(9, OwnLink), at(1, DefaultRoute)], Some(1)),
            ("the route comes late", at(1, OtherLink), vec![at(1, DefaultRoute)], None),
        ] {
            assert_eq!(successor(own, &held), next.map(|last| at(last, Loopback).ip), "{case}");
        }
        assert_eq!(successor(best_of(&[]), &[]), None);
    }
}
