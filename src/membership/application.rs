//! The one HTTPS call that a joined host makes, and what can go wrong with joining.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rustls::{CertificateError, ClientConfig};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use troupe_model::Json;
use troupe_model::node::{Admission, Application, JOIN_PATH};

const TO_CONNECT: Duration = Duration::from_secs(5);
const TO_ANSWER: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("this host has not joined a cluster yet: give it a token from `troupe token`")]
    NoToken,
    #[error("that is not a join token: copy the whole line that `troupe token` prints")]
    NotAToken,
    #[error("this host belongs to the cluster at {0}: leave it with `troupe reset` before joining another")]
    Member(SocketAddr),
    #[error("cannot reach the cluster at {server}: {cause}")]
    Unreachable { server: SocketAddr, cause: io::Error },
    #[error("the server at {0} is not the cluster that this token is for: make a new one with `troupe token`")]
    Impostor(SocketAddr),
    #[error("cannot join: {message}")]
    Refused { code: u16, message: String },
    #[error("the Node {0} was deleted, so this host has left the cluster: it can join again with a new token")]
    Revoked(String),
    #[error("this host's keys cannot be used: {0}")]
    Keys(String),
}

impl JoinError {
    pub(super) fn keys(error: impl ToString) -> Self {
        Self::Keys(error.to_string())
    }
}

pub async fn send(server: SocketAddr, tls: ClientConfig, application: &Application) -> Result<Admission, JoinError> {
    let (code, answer) = post(server, tls, json!(application)).await.map_err(|cause| {
        match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => JoinError::Impostor(server),
            _ => JoinError::Unreachable { server, cause },
        }
    })?;
    let unreachable = |cause| JoinError::Unreachable { server, cause };
    match (code, answer["message"].text().to_owned()) {
        (200, _) => serde_json::from_value(answer).map_err(|error| unreachable(error.into())),
        (429 | 500.., message) => Err(unreachable(io::Error::other(message))),
        (code, message) => Err(JoinError::Refused { code, message }),
    }
}

async fn post(server: SocketAddr, tls: ClientConfig, body: Value) -> io::Result<(u16, Value)> {
    let silence = |_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer");
    let stream = timeout(TO_CONNECT, TcpStream::connect(server)).await.map_err(silence)??;
    let exchange = async {
        let stream = TlsConnector::from(Arc::new(tls)).connect(server.ip().into(), stream).await?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let request = http::Request::post(JOIN_PATH).header(http::header::HOST, server.to_string());
        let request = request.body(Full::new(Bytes::from(body.to_string()))).map_err(io::Error::other)?;
        let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await.map_err(io::Error::other)?;
        Ok((head.status.as_u16(), serde_json::from_slice(&body.to_bytes())?))
    };
    timeout(TO_ANSWER, exchange).await.map_err(silence)?
}
