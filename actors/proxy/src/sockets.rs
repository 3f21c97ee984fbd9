//! Listening on ports, for DNS, Ingress and health checks alike, in such a way that another process can take over.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use hyper::server::conn::http1;
use hyper_util::rt::TokioTimer;
use rustix::net::{SocketType, getsockname, sockopt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, cannot};

/// How long a client may take over a handshake or a request's head, and may stay idle between requests.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// Accepting fails when the process is out of file descriptors, and would fail again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Serves up to `most` connections at once. When `retiring`, it takes no more, and ends with the last of them.
/// Dropping this future closes them all.
pub async fn accept<F>(
    listener: TcpListener,
    most: usize,
    retiring: CancellationToken,
    serve: impl Fn(TcpStream, SocketAddr) -> F,
) where
    F: Future<Output: Send> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = retiring.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < most => match accepted {
                Ok((stream, client)) => {
                    // Without it answers are only slower.
                    let _ = stream.set_nodelay(true);
                    connections.spawn(serve(stream, client));
                }
                Err(error) => {
                    tracing::debug!(%error, "a connection was not accepted");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

pub fn http_server() -> http1::Builder {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(CLIENT_TIMEOUT);
    server
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Tcp(SocketAddrV4),
    Udp(SocketAddrV4),
}

pub enum Socket {
    Tcp(TcpListener),
    Udp(UdpSocket),
}

impl Port {
    fn of(socket: &OwnedFd) -> Option<Self> {
        let address = getsockname(socket).ok()?.try_into().ok()?;
        Some(if sockopt::socket_type(socket).ok()? == SocketType::STREAM {
            Self::Tcp(address)
        } else {
            Self::Udp(address)
        })
    }

    pub fn address(self) -> SocketAddrV4 {
        let (Self::Tcp(address) | Self::Udp(address)) = self;
        address
    }

    /// The socket, and a second handle on it.
    async fn open(self, inherited: Option<OwnedFd>) -> io::Result<(Socket, OwnedFd)> {
        let socket = match (self, inherited) {
            (Self::Tcp(_), Some(socket)) => Socket::Tcp(TcpListener::from_std(socket.into())?),
            (Self::Udp(_), Some(socket)) => Socket::Udp(UdpSocket::from_std(socket.into())?),
            (Self::Tcp(address), None) => Socket::Tcp(TcpListener::bind(address).await?),
            (Self::Udp(address), None) => Socket::Udp(UdpSocket::bind(address).await?),
        };
        let handle = match &socket {
            Socket::Tcp(listener) => listener.as_fd().try_clone_to_owned()?,
            Socket::Udp(socket) => socket.as_fd().try_clone_to_owned()?,
        };
        Ok((socket, handle))
    }
}

/// Ports that are open only while something needs them.
#[derive(Default)]
pub struct OpenPorts {
    open: BTreeMap<Port, (OwnedFd, AbortOnDropHandle<()>)>,
    inherited: BTreeMap<Port, OwnedFd>,
}

impl OpenPorts {
    /// The next [`Self::set`] uses those of `sockets` that it wants, with all that waits in them.
    pub fn inherit(&mut self, sockets: Vec<OwnedFd>) {
        self.inherited = sockets.into_iter().filter_map(|socket| Some((Port::of(&socket)?, socket))).collect();
    }

    /// Closes the ports that are not `wanted`, and opens the rest. Gives the failures, which keep no other port shut.
    pub async fn set(
        &mut self,
        wanted: BTreeSet<Port>,
        serve: impl Fn(Port, Socket) -> BoxFuture<'static, ()>,
    ) -> Vec<Error> {
        self.open.retain(|port, (_, server)| wanted.contains(port) && !server.is_finished());
        let mut inherited = std::mem::take(&mut self.inherited);
        let mut failures = Vec::new();
        for port in wanted {
            if self.open.contains_key(&port) {
                continue;
            }
            match port.open(inherited.remove(&port)).await {
                Ok((socket, handle)) => {
                    self.open.insert(port, (handle, AbortOnDropHandle::new(tokio::spawn(serve(port, socket)))));
                }
                Err(error) => failures.push(cannot(format!("listen on port {}", port.address().port()))(error)),
            }
        }
        failures
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.open.values().map(|(socket, _)| socket.as_fd())
    }

    /// Lets go of the sockets, and waits for their servers, which have been told to retire.
    pub async fn drain(self) {
        join_all(self.open.into_values().map(|(_, server)| server)).await;
    }
}
