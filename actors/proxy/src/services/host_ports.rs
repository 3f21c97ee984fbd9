//! Whether a program of this host is served on a port, which a Service must then leave alone.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};

use super::frontend::{Frontend, Protocol};

/// The kernel is asked by binding. That fails in another way for an address that is not this host's.
pub fn is_listened_on(Frontend { address, protocol, port }: Frontend) -> bool {
    let bound = match protocol {
        Protocol::Tcp => TcpListener::bind((address, port)).map(drop),
        Protocol::Udp => UdpSocket::bind((address, port)).map(drop),
        Protocol::Sctp => Ok(()),
    };
    bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}
