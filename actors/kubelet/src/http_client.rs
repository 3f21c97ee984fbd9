//! One HTTP/1.1 request on a connection of its own.

use std::pin::pin;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

/// What `read` makes of the answer. The connection lasts as long as that takes, or goes to the answer's upgrade.
pub async fn send<T, F: Future<Output = hyper::Result<T>>>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Empty<Bytes>>,
    read: impl FnOnce(Response<Incoming>) -> F,
) -> hyper::Result<T> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let mut outcome = pin!(async { read(sender.send_request(request).await?).await });
    tokio::select! {
        biased;
        _ = connection.with_upgrades() => outcome.await,
        outcome = &mut outcome => outcome,
    }
}
