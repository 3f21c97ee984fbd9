//! Connects to backends with a mark, by which NetworkPolicies tell Ingress from the rest of the node.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::Uri;
use hyper_util::rt::TokioIo;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpSocket, TcpStream};

use crate::policy::FROM_INGRESS;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Connector;

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(async move {
            let endpoint: SocketAddr =
                uri.authority().map_or("", |it| it.as_str()).parse().map_err(io::Error::other)?;
            let socket = TcpSocket::new_v4()?;
            socket.set_nodelay(true)?;
            setsockopt(&socket, sockopt::Mark, &FROM_INGRESS)?;
            Ok(TokioIo::new(tokio::time::timeout(CONNECT_TIMEOUT, socket.connect(endpoint)).await??))
        })
    }
}
