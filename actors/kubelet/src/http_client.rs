//! One HTTP/1.1 request on a connection of its own.

use std::pin::pin;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

/// The answer's head, and its upgrade if it has one. Otherwise the connection ends here, with the body unread.
pub async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Empty<Bytes>>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let mut response = pin!(sender.send_request(request));
    tokio::select! {
        biased;
        _ = connection.with_upgrades() => response.await,
        response = &mut response => response,
    }
}
