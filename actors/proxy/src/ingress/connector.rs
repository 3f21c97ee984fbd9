//! Connects to backends with a mark, by which NetworkPolicies tell Ingress from the rest of the node.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::Uri;
use hyper_util::rt::TokioIo;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpSocket, TcpStream};

use super::targets::Target;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// It dials its own target, whatever the request names.
#[derive(Clone, Copy)]
pub struct Connector(pub Target);

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let Target { address, sender } = self.0;
        Box::pin(async move {
            let socket = TcpSocket::new_v4()?;
            socket.set_nodelay(true)?;
            setsockopt(&socket, sockopt::Mark, &sender.mark())?;
            Ok(TokioIo::new(tokio::time::timeout(CONNECT_TIMEOUT, socket.connect(address.into())).await??))
        })
    }
}
