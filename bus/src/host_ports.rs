//! Whether a program of this host is served on a port, which Services and pods must then leave alone.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use troupe_model::pod::HostPort;

/// The kernel is asked by binding. That fails in another way for an address that is not this host's.
pub fn is_listened_on(port: &HostPort) -> bool {
    let Ok(number) = u16::try_from(port.port) else { return false };
    let address = (port.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), number);
    let bound = match port.protocol.as_str() {
        "TCP" => TcpListener::bind(address).map(drop),
        "UDP" => UdpSocket::bind(address).map(drop),
        _ => Ok(()),
    };
    bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}
