//! Asks the host's own name servers about names outside the cluster.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::PORT;
use super::message::{LARGEST_DATAGRAM_BYTES, Transport};

/// For each server. A pod's resolver gives up after five seconds.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_SERVERS: usize = 3;

pub struct Upstream {
    /// Read for each query, so that a change of network takes effect at once.
    pub resolv_conf: PathBuf,
    /// The cluster's DNS address. A host that lists it must not be asked in a circle.
    pub own_address: IpAddr,
}

impl Upstream {
    /// The answer of the first server that gives one.
    pub async fn ask(&self, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let configuration = tokio::fs::read_to_string(&self.resolv_conf).await.unwrap_or_default();
        let servers = configuration.lines().filter_map(|line| {
            line.trim_start().strip_prefix("nameserver")?.split_whitespace().next()?.parse::<IpAddr>().ok()
        });
        for server in servers.filter(|server| *server != self.own_address).take(MOST_SERVERS).collect::<Vec<_>>() {
            match tokio::time::timeout(PATIENCE, exchange(query, (server, PORT).into(), transport)).await {
                Ok(Ok(answer)) => return Some(answer),
                Ok(Err(error)) => tracing::debug!(%server, %error, "a name server failed"),
                Err(_) => tracing::debug!(%server, "a name server did not answer"),
            }
        }
        None
    }
}

pub async fn exchange(query: &[u8], server: SocketAddr, transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_framed(&mut stream, query).await?;
        return read_framed(&mut stream).await;
    }
    // A new port for each query makes a forged answer hard to aim.
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    loop {
        let mut answer = Vec::with_capacity(LARGEST_DATAGRAM_BYTES.into());
        socket.recv_buf(&mut answer).await?;
        if answer.first_chunk::<2>() == query.first_chunk() {
            return Ok(answer);
        }
    }
}

/// Over TCP a message follows its length.
pub async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
