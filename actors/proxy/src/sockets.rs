//! Listening on TCP ports, for DNS, Ingress and health checks alike.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioTimer;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, cannot};

/// How long a client may take over a handshake or a request's head, and may stay idle between requests.
pub const CLIENT_PATIENCE: Duration = Duration::from_secs(30);
/// Accepting fails when the process is out of file descriptors, and would fail again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Serves up to `most` connections at once. Dropping this future closes them all.
pub async fn accept<F>(listener: TcpListener, most: usize, serve: impl Fn(TcpStream, SocketAddr) -> F) -> Infallible
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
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
}

pub fn http_server() -> http1::Builder {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(CLIENT_PATIENCE);
    server
}

/// Ports that are open, on all of the node's addresses, only while something needs them.
#[derive(Default)]
pub struct OpenPorts(Mutex<BTreeMap<u16, AbortOnDropHandle<Infallible>>>);

impl OpenPorts {
    /// Closes the ports that are not `wanted`, and opens the rest. One that is busy does not keep the others shut.
    pub async fn set<F>(&self, wanted: BTreeSet<u16>, serve: impl Fn(u16, TcpListener) -> F) -> Result<(), Error>
    where
        F: Future<Output = Infallible> + Send + 'static,
    {
        self.0.lock().retain(|port, server| wanted.contains(port) && !server.is_finished());
        let mut outcome = Ok(());
        for port in wanted {
            if self.0.lock().contains_key(&port) {
                continue;
            }
            match TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await {
                Ok(listener) => {
                    self.0.lock().insert(port, AbortOnDropHandle::new(tokio::spawn(serve(port, listener))));
                }
                Err(error) => outcome = Err(cannot(format!("listen on port {port}"))(error)),
            }
        }
        outcome
    }
}
