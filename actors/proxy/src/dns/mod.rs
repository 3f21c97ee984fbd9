//! Cluster DNS. Each node answers its own pods, so a lookup crosses no network and needs no control plane.

mod message;
mod upstream;
mod zone;

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use rand::seq::IndexedRandom;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::message::{DnsDecision, DnsReply, MAX_DATAGRAM_BYTES, Transport};
use self::upstream::Upstream;
use self::zone::Zone;
use crate::Settings;
use crate::binary::IP;
use crate::catalog::SharedCatalog;
use crate::error::Error;
use crate::sockets::{self, CLIENT_TIMEOUT, Port, Socket};

pub const PORT: u16 = 53;
pub const SERVER_PORT: u16 = 10_053;
/// Marks the loopback device's extra address as ours.
const ADDRESS_LABEL: &str = "lo:troupe";
const MAX_CONNECTIONS: usize = 256;

/// Where the server listens. The rules send [`PORT`] there.
pub fn server_address(settings: &Settings) -> SocketAddrV4 {
    SocketAddrV4::new(settings.cluster_dns, SERVER_PORT)
}

pub struct DnsServer {
    settings: Arc<Settings>,
    shared_catalog: SharedCatalog,
    upstream: Upstream,
}

impl DnsServer {
    pub fn new(settings: Arc<Settings>, shared_catalog: SharedCatalog) -> Self {
        let upstream = Upstream::new("/etc/resolv.conf".into(), settings.cluster_dns.into());
        Self { settings, shared_catalog, upstream }
    }

    fn decide(&self, query: &[u8], transport: Transport) -> DnsDecision {
        let catalog = self.shared_catalog.latest();
        message::decide(query, transport, catalog.as_ref().map(|catalog| Zone { catalog, settings: &self.settings }))
    }

    /// One of the addresses that a pod would be told for `host`, which may be an address itself.
    pub async fn address_of(&self, host: &str) -> Option<Ipv4Addr> {
        if let Ok(address) = host.parse() {
            return Some(address);
        }
        let catalog = self.shared_catalog.latest()?;
        let decision = message::decide_address(host, &Zone { catalog: &catalog, settings: &self.settings });
        self.carry_out(decision).await?.addresses().choose(&mut rand::rng()).copied()
    }

    async fn carry_out(&self, decision: DnsDecision) -> Option<DnsReply> {
        match decision {
            DnsDecision::Ignore => None,
            DnsDecision::Answer(reply) => Some(reply),
            DnsDecision::Forward(reply, query) => Some(reply.completed_by(self.upstream.ask(query).await)),
        }
    }

    pub fn serve(self: Arc<Self>, socket: Socket, retiring: CancellationToken) -> BoxFuture<'static, ()> {
        match socket {
            Socket::Udp(socket) => self.serve_datagrams(Arc::new(socket), retiring).boxed(),
            Socket::Tcp(listener) => {
                let told = retiring.clone();
                let serve = move |stream, _| self.clone().serve_connection(stream, told.clone());
                sockets::accept(listener, MAX_CONNECTIONS, retiring, serve).boxed()
            }
        }
    }

    /// The cluster's own names are answered in turn, so a slow upstream cannot hold them up.
    async fn serve_datagrams(self: Arc<Self>, socket: Arc<UdpSocket>, retiring: CancellationToken) {
        let mut buffer = vec![0; MAX_DATAGRAM_BYTES.into()];
        let mut waiting = JoinSet::new();
        while let Some(received) = retiring.run_until_cancelled(socket.recv_from(&mut buffer)).await {
            let (query, client) = match received {
                Ok((length, client)) => (buffer.get(..length).unwrap_or_default(), client),
                Err(error) => {
                    tracing::debug!(%error, "a query was not received");
                    continue;
                }
            };
            let decision = self.decide(query, Transport::Udp);
            let is_local = matches!(decision, DnsDecision::Ignore | DnsDecision::Answer(_));
            let server = self.clone();
            let socket = socket.clone();
            let respond = async move {
                if let Some(answer) = server.carry_out(decision).await.and_then(DnsReply::encode)
                    && let Err(error) = socket.send_to(&answer, client).await
                {
                    tracing::debug!(%client, %error, "an answer was not sent");
                }
            };
            while waiting.try_join_next().is_some() {}
            if is_local {
                respond.await;
            } else if waiting.len() < upstream::MAX_QUERIES {
                waiting.spawn(respond);
            }
        }
        while waiting.join_next().await.is_some() {}
    }

    async fn serve_connection(self: Arc<Self>, mut stream: TcpStream, retiring: CancellationToken) -> io::Result<()> {
        loop {
            let query = timeout(CLIENT_TIMEOUT, read_framed(&mut stream)).await??;
            let decision = self.decide(&query, Transport::Tcp);
            let Some(answer) = self.carry_out(decision).await.and_then(DnsReply::encode) else { return Ok(()) };
            timeout(CLIENT_TIMEOUT, write_framed(&mut stream, &answer)).await??;
            if retiring.is_cancelled() {
                return Ok(());
            }
        }
    }
}

/// Over TCP a message follows its length.
async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

/// Takes the cluster's DNS address for this node, and gives the ports to serve there.
pub async fn take_address(settings: &Settings) -> Result<[Port; 2], Error> {
    let address = server_address(settings);
    IP.apply(&format!("address replace {}/32 dev lo scope host label {ADDRESS_LABEL}\n", address.ip())).await?;
    Ok([Port::Udp(address), Port::Tcp(address)])
}

pub async fn remove() -> Result<(), Error> {
    IP.apply(&format!("address flush dev lo label {ADDRESS_LABEL}\n")).await
}

/// The answer to a datagram if no upstream server can be reached. It does no I/O.
pub fn answer_locally(query: &[u8], catalog: &crate::Catalog, settings: &crate::Settings) -> Option<Vec<u8>> {
    match message::decide(query, Transport::Udp, Some(Zone { catalog, settings })) {
        DnsDecision::Ignore => None,
        DnsDecision::Answer(reply) => reply.encode(),
        DnsDecision::Forward(reply, _) => reply.completed_by(None).encode(),
    }
}

#[cfg(test)]
mod tests;
