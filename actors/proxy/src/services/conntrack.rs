//! Forgets UDP flows that lead to the wrong place.
//!
//! The kernel translates a flow once, and UDP has no end: a client that keeps sending would go to a dead pod for ever.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use netlink_packet_core::{DefaultNla, Emitable, NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP};
use nix::libc::{IPPROTO_UDP, NFNL_SUBSYS_CTNETLINK};

use super::frontend::{Frontend, Protocol};
use crate::netlink::{Netfilter, attribute, own_addresses};

// The numbers of the kernel's `nfnetlink_conntrack.h`.
const GET: u16 = (NFNL_SUBSYS_CTNETLINK as u16) << 8 | 1;
const DELETE: u16 = (NFNL_SUBSYS_CTNETLINK as u16) << 8 | 2;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const ZONE: u16 = 18;
const PROTOCOL: [u16; 2] = [2, 1];
/// The paths to an address and a port within a direction's tuple.
type TupleEnd = [[u16; 2]; 2];
const SOURCE: TupleEnd = [[1, 1], [2, 2]];
const DESTINATION: TupleEnd = [[1, 2], [2, 3]];

/// Forgets the flows to each of `changed` that do not end at one of its backends.
///
/// If `changed` has every frontend there is, pass the service CIDR as `all_of`: other flows into it are stale too.
pub fn forget_stale(changed: &HashMap<Frontend, BTreeSet<SocketAddrV4>>, all_of: Option<Ipv4Net>) -> io::Result<()> {
    let own = own_addresses()?;
    let is_stale = |flow: &[u8]| {
        let original = attribute(flow, &[ORIGINAL])?;
        attribute(original, &PROTOCOL).filter(|protocol| *protocol == [IPPROTO_UDP as u8])?;
        let asked = end(original, DESTINATION)?;
        let reached = end(attribute(flow, &[REPLY])?, SOURCE)?;
        let backends = |address| changed.get(&Frontend { address, protocol: Protocol::Udp, port: asked.port() });
        match backends(*asked.ip()).or_else(|| backends(Frontend::NODE).filter(|_| own.contains(asked.ip()))) {
            Some(backends) => Some(!backends.contains(&reached)),
            None => all_of.map(|range| range.contains(asked.ip())),
        }
    };
    let netfilter = Netfilter::open()?;
    let mut stale = Vec::new();
    netfilter.ask(GET, NLM_F_DUMP, &[], |flow| {
        if is_stale(flow) == Some(true) {
            stale.push(identity(flow));
        }
    })?;
    for flow in stale {
        match netfilter.ask(DELETE, NLM_F_ACK, &flow, |_| ()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn end(tuple: &[u8], [address, port]: TupleEnd) -> Option<SocketAddrV4> {
    let address = attribute(tuple, &address)?.first_chunk::<4>()?;
    let port = attribute(tuple, &port)?.first_chunk()?;
    Some(SocketAddrV4::new(Ipv4Addr::from(*address), u16::from_be_bytes(*port)))
}

/// The attributes that name a flow in a request.
fn identity(flow: &[u8]) -> Vec<u8> {
    let copy = |(kind, flags): (u16, u16)| Some(DefaultNla::new(kind | flags, attribute(flow, &[kind])?.to_vec()));
    let attributes: Vec<_> = [(ORIGINAL, NLA_F_NESTED), (ZONE, 0)].into_iter().filter_map(copy).collect();
    let mut bytes = vec![0; attributes.as_slice().buffer_len()];
    attributes.as_slice().emit(&mut bytes);
    bytes
}
