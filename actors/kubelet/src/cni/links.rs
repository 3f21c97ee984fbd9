//! The links, addresses and routes of one network namespace, over netlink.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use ipnet::IpNet;
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use netlink_packet_route::link::{
    InfoBridgePort, InfoData, InfoKind, InfoPortData, InfoPortKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo,
    LinkMessage,
};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::sched::{CloneFlags, setns};

pub type Mac = [u8; 6];

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

pub struct Links(Socket);

impl Links {
    pub fn here() -> io::Result<Self> {
        Socket::new(NETLINK_ROUTE).map(Self)
    }

    /// A socket stays in the namespace that it was opened in.
    pub fn within(namespace: &File) -> io::Result<Self> {
        let home = File::open("/proc/thread-self/ns/net")?;
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
        let links = Self::here();
        setns(home, CloneFlags::CLONE_NEWNET)?;
        links
    }

    pub fn index_of(&self, name: &str) -> io::Result<u32> {
        match self.ask(Message::GetLink(link(name, [])), 0)?.first() {
            Some(Message::NewLink(link)) => Ok(link.header.index),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// A bridge that is given no MAC borrows a port's, and so changes it as pods come and go.
    pub fn add_bridge(&self, name: &str, mac: Mac, mtu: u32) -> io::Result<()> {
        let kind = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)]);
        self.tell(
            Message::NewLink(link(name, [kind, LinkAttribute::Address(mac.into()), LinkAttribute::Mtu(mtu)])),
            NEW,
        )
    }

    /// Makes a pair of links: `port` on `bridge`, and its peer in another namespace.
    pub fn add_cable(&self, port: &str, bridge: u32, peer: (&str, &File, Mac), mtu: u32) -> io::Result<()> {
        use LinkAttribute::{Address, Controller, Mtu, NetNsFd, NumRxQueues, NumTxQueues};
        let (name, namespace, mac) = peer;
        // Unless it is told, the kernel prepares a queue for every core, and then waits to give all but one back.
        let both = [Mtu(mtu), NumTxQueues(1), NumRxQueues(1)];
        let peer = link(name, both.clone().into_iter().chain([NetNsFd(namespace.as_raw_fd()), Address(mac.into())]));
        let kind = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer)))];
        let port = link(port, both.into_iter().chain([Controller(bridge), LinkAttribute::LinkInfo(kind)]));
        self.tell(Message::NewLink(raised(port)), NEW)
    }

    pub fn set_hairpin(&self, port: &str) -> io::Result<()> {
        let hairpin = InfoPortData::BridgePort(vec![InfoBridgePort::HairpinMode(true)]);
        let info = vec![LinkInfo::PortKind(InfoPortKind::Bridge), LinkInfo::PortData(hairpin)];
        self.tell(Message::NewLink(link(port, [LinkAttribute::LinkInfo(info)])), 0)
    }

    pub fn raise(&self, name: &str) -> io::Result<()> {
        self.tell(Message::SetLink(raised(link(name, []))), 0)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.tell(Message::DelLink(link(name, [])), 0)
    }

    /// All but those that the kernel gives a link by itself.
    pub fn addresses(&self, link: u32) -> io::Result<Vec<IpNet>> {
        let read = |message| match message {
            Message::NewAddress(held) if held.header.index == link && held.header.scope == AddressScope::Universe => {
                held.attributes.iter().find_map(|attribute| match attribute {
                    AddressAttribute::Address(address) => IpNet::new(*address, held.header.prefix_len).ok(),
                    _ => None,
                })
            }
            _ => None,
        };
        Ok(self.ask(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)?.into_iter().filter_map(read).collect())
    }

    pub fn add_address(&self, link: u32, held: IpNet) -> io::Result<()> {
        self.tell(Message::NewAddress(address(link, held)), NEW)
    }

    pub fn remove_address(&self, link: u32, held: IpNet) -> io::Result<()> {
        self.tell(Message::DelAddress(address(link, held)), 0)
    }

    pub fn add_default_route(&self, link: u32, gateway: IpAddr) -> io::Result<()> {
        let mut route = RouteMessage::default();
        route.header.address_family = family(gateway);
        route.header.table = RouteHeader::RT_TABLE_MAIN;
        route.header.protocol = RouteProtocol::Boot;
        route.header.kind = RouteType::Unicast;
        route.attributes = vec![RouteAttribute::Gateway(gateway.into()), RouteAttribute::Oif(link)];
        self.tell(Message::NewRoute(route), NEW)
    }

    fn tell(&self, message: Message, flags: u16) -> io::Result<()> {
        self.ask(message, flags).map(drop)
    }

    fn ask(&self, message: Message, flags: u16) -> io::Result<Vec<Message>> {
        let mut request = NetlinkMessage::from(message);
        request.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;
        let mut answers = Vec::new();
        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = datagram.as_slice();
            while !rest.is_empty() {
                let answer = NetlinkMessage::<Message>::deserialize(rest).map_err(io::Error::other)?;
                rest = rest.get((answer.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
                match answer.payload {
                    NetlinkPayload::InnerMessage(message) => answers.push(message),
                    NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                    _ => return Ok(answers),
                }
            }
        }
    }
}

fn link(name: &str, attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes = [LinkAttribute::IfName(name.into())].into_iter().chain(attributes).collect();
    link
}

fn raised(mut link: LinkMessage) -> LinkMessage {
    link.header.flags = LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    link
}

fn address(link: u32, held: IpNet) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = family(held.addr());
    message.header.prefix_len = held.prefix_len();
    message.header.index = link;
    message.attributes = vec![AddressAttribute::Local(held.addr()), AddressAttribute::Address(held.addr())];
    match held {
        IpNet::V4(held) => message.attributes.push(AddressAttribute::Broadcast(held.broadcast())),
        // The lease has shown that it is no duplicate, and asking the link would take a second.
        IpNet::V6(_) => message.header.flags = AddressHeaderFlags::Nodad,
    }
    message
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}
