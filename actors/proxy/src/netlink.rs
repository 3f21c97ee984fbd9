//! The little that is asked of the kernel directly: notifications of changes, and requests to netfilter.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::sync::Arc;

use futures::{Stream, stream};
use netlink_packet_core::{NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlasIterator};
use netlink_sys::protocols::NETLINK_NETFILTER;
use netlink_sys::{Socket, SocketAddr};
use nix::libc::{AF_INET, ENOBUFS, NLM_F_MULTI};
use tokio::io::Interest;
use tokio::net::UnixDatagram;

const HEADER_BYTES: usize = 16;
/// The family, a version and a resource number, which come before a netfilter message's attributes.
const NETFILTER_HEADER: [u8; 4] = [AF_INET as u8, 0, 0, 0];
const MAX_DATAGRAM_BYTES: usize = 64 << 10;

pub type NetlinkMessage<'a> = NetlinkBuffer<&'a [u8]>;

fn messages(mut datagram: &[u8]) -> impl Iterator<Item = NetlinkMessage<'_>> {
    std::iter::from_fn(move || {
        let message = NetlinkBuffer::new_checked(datagram).ok()?;
        datagram = datagram.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

/// The value at a path of attribute numbers.
pub fn attribute<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |attributes, wanted| {
        let found = NlasIterator::new(attributes).map_while(Result::ok).find(|it| it.kind() == *wanted)?;
        let end = found.length().into();
        found.into_inner().get(4..end)
    })
}

pub fn netfilter_attributes<'a>(message: &NetlinkMessage<'a>) -> &'a [u8] {
    message.payload().get(NETFILTER_HEADER.len()..).unwrap_or_default()
}

/// The addresses of all of this host's links.
pub fn own_addresses() -> io::Result<Vec<Ipv4Addr>> {
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(|link| Some(link.address?.as_sockaddr_in()?.ip())).collect())
}

pub struct Netfilter(Socket);

impl Netfilter {
    pub fn open() -> io::Result<Self> {
        Socket::new(NETLINK_NETFILTER).map(Self)
    }

    /// Sends a request, and hands `each` the attributes of every answer. The kernel answers at once.
    pub fn ask(&self, kind: u16, flags: u16, attributes: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        let mut request = [&[0; HEADER_BYTES][..], &NETFILTER_HEADER, attributes].concat();
        let length = request.len() as u32;
        let mut header = NetlinkBuffer::new(&mut request);
        header.set_length(length);
        header.set_message_type(kind);
        header.set_flags(NLM_F_REQUEST | flags);
        self.0.send_to(&request, &SocketAddr::new(0, 0), 0)?;
        let mut datagram = Vec::with_capacity(MAX_DATAGRAM_BYTES);
        loop {
            datagram.clear();
            self.0.recv(&mut datagram, 0)?;
            for message in messages(&datagram) {
                if matches!(message.message_type(), NLMSG_ERROR | NLMSG_DONE) {
                    return match message.payload().first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
                        0 => Ok(()),
                        code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                    };
                }
                each(netfilter_attributes(&message));
                if message.flags() & NLM_F_MULTI as u16 == 0 {
                    return Ok(());
                }
            }
        }
    }
}

/// A subscription to the kernel's notifications.
#[derive(Clone)]
pub struct Notifications {
    socket: Arc<Socket>,
    /// The same socket, in a form that tokio can wait on without unsafe code. Nothing is read from it.
    bell: Arc<UnixDatagram>,
}

impl Notifications {
    pub fn subscribe(protocol: isize, groups: &[u32]) -> io::Result<Self> {
        let mut socket = Socket::new(protocol)?;
        socket.bind_auto()?;
        socket.set_non_blocking(true)?;
        groups.iter().try_for_each(|group| socket.add_membership(*group))?;
        let bell = UnixDatagram::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(Self { socket: Arc::new(socket), bell: Arc::new(bell) })
    }

    /// Yields whenever notifications arrive, and leaves them to be drained.
    pub fn arrivals(&self) -> impl Stream<Item = ()> + Send + use<> {
        stream::unfold(self.bell.clone(), async |bell| {
            bell.readable().await.ok()?;
            // Claiming to have read it all makes tokio wait for the next arrival.
            let _ = bell.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            Some(((), bell))
        })
    }

    /// Hands `each` the notifications that are waiting. False if there were too many, and some are lost.
    pub fn drain(&self, mut each: impl FnMut(NetlinkMessage)) -> io::Result<bool> {
        let mut datagram = Vec::with_capacity(MAX_DATAGRAM_BYTES);
        let mut whole = true;
        loop {
            datagram.clear();
            match self.socket.recv(&mut datagram, 0) {
                Ok(_) => messages(&datagram).for_each(&mut each),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(whole),
                Err(error) if error.raw_os_error() == Some(ENOBUFS) => whole = false,
                Err(error) => return Err(error),
            }
        }
    }
}
