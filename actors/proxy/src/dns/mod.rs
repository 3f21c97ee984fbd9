//! Cluster DNS. Each node answers its own pods, so a lookup crosses no network and needs no control plane.

mod message;
mod upstream;
mod zone;

use std::io;
use std::net::SocketAddrV4;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::message::{Decision, LARGEST_DATAGRAM_BYTES, Transport};
use self::upstream::{Upstream, read_framed, write_framed};
use self::zone::Zone;
use crate::catalog::Directory;
use crate::error::{Error, cannot};
use crate::program::IP;
use crate::sockets::{self, CLIENT_PATIENCE};
use crate::{Context, Settings};

pub const PORT: u16 = 53;
const SERVER_PORT: u16 = 10_053;
/// Marks the loopback device's extra address as ours.
const ADDRESS_LABEL: &str = "lo:troupe";
const MOST_QUERIES_UPSTREAM: usize = 512;
const MOST_CONNECTIONS: usize = 256;

/// Where the server listens. The rules send [`PORT`] there.
pub fn server_address(settings: &Settings) -> SocketAddrV4 {
    SocketAddrV4::new(settings.cluster_dns, SERVER_PORT)
}

struct Server {
    settings: Arc<Settings>,
    directory: Directory,
    upstream: Upstream,
}

impl Server {
    fn decide(&self, query: &[u8], transport: Transport) -> Decision {
        let catalog = self.directory.latest();
        message::decide(query, transport, catalog.as_ref().map(|catalog| Zone { catalog, settings: &self.settings }))
    }

    async fn carry_out(&self, decision: Decision, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
        match decision {
            Decision::Ignore => None,
            Decision::Answer(reply) => reply.encode(),
            Decision::Forward(fallback) => self.upstream.ask(query, transport).await.or_else(|| fallback.encode()),
            Decision::Complete(reply, rest) => {
                reply.completed_by(self.upstream.ask(&rest, transport).await.as_deref()).encode()
            }
        }
    }

    /// The cluster's own names are answered in turn, so a slow upstream cannot hold them up.
    async fn serve_datagrams(self: Arc<Self>, socket: Arc<UdpSocket>) -> io::Error {
        let (mut buffer, mut waiting) = (vec![0; LARGEST_DATAGRAM_BYTES.into()], JoinSet::new());
        loop {
            let (query, client) = match socket.recv_from(&mut buffer).await {
                Ok((length, client)) => (buffer.get(..length).unwrap_or_default().to_vec(), client),
                Err(error) => return error,
            };
            let decision = self.decide(&query, Transport::Udp);
            let is_local = matches!(decision, Decision::Ignore | Decision::Answer(_));
            let (server, socket) = (self.clone(), socket.clone());
            let respond = async move {
                if let Some(answer) = server.carry_out(decision, &query, Transport::Udp).await
                    && let Err(error) = socket.send_to(&answer, client).await
                {
                    tracing::debug!(%client, %error, "an answer was not sent");
                }
            };
            while waiting.try_join_next().is_some() {}
            if is_local {
                respond.await;
            } else if waiting.len() < MOST_QUERIES_UPSTREAM {
                waiting.spawn(respond);
            }
        }
    }

    async fn serve_connection(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        loop {
            let query = timeout(CLIENT_PATIENCE, read_framed(&mut stream)).await??;
            let decision = self.decide(&query, Transport::Tcp);
            let Some(answer) = self.carry_out(decision, &query, Transport::Tcp).await else { return Ok(()) };
            timeout(CLIENT_PATIENCE, write_framed(&mut stream, &answer)).await??;
        }
    }

    /// Takes the cluster's DNS address for this node, and returns the work of serving it.
    async fn listen(self) -> Result<impl Future<Output = Error>, Error> {
        let (address, server) = (server_address(&self.settings), Arc::new(self));
        IP.apply(&format!("address replace {}/32 dev lo scope host label {ADDRESS_LABEL}\n", address.ip())).await?;
        let failed = move || cannot(format!("serve DNS on {address}"));
        let socket = UdpSocket::bind(address).await.map_err(failed())?;
        let listener = TcpListener::bind(address).await.map_err(failed())?;
        Ok(async move {
            let serve = |stream, _| server.clone().serve_connection(stream);
            tokio::select! {
                error = server.clone().serve_datagrams(Arc::new(socket)) => failed()(error),
                never = sockets::accept(listener, MOST_CONNECTIONS, serve) => match never {},
            }
        })
    }
}

pub(crate) async fn run(Context { settings, directory, .. }: Context) -> Result<(), Error> {
    let upstream = Upstream { resolv_conf: "/etc/resolv.conf".into(), own_address: settings.cluster_dns.into() };
    Err(Server { settings, directory, upstream }.listen().await?.await)
}

pub async fn remove() -> Result<(), Error> {
    IP.apply(&format!("address flush dev lo label {ADDRESS_LABEL}\n")).await
}

#[cfg(test)]
mod tests;
