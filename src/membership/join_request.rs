//! The one HTTPS call that a joined host makes, and what can go wrong with joining.

use std::net::SocketAddr;

use rustls::{CertificateError, ClientConfig};
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::node::{JOIN_PATH, JoinRequest, JoinResponse};

use crate::web::Web;

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("this host has not joined a cluster yet: give it a token from `troupe token`")]
    NoToken,
    #[error("that is not a join token: copy the whole line that `troupe token` prints")]
    NotAToken,
    #[error("this host belongs to the cluster at {0}: leave it with `troupe reset` before joining another")]
    Member(SocketAddr),
    #[error("cannot reach the cluster at {server}: {cause}")]
    Unreachable { server: SocketAddr, cause: String },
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

pub async fn send(
    server: SocketAddr,
    tls: ClientConfig,
    join_request: &JoinRequest,
) -> Result<JoinResponse, JoinError> {
    let unreachable = |cause| JoinError::Unreachable { server, cause };
    let request =
        http::Request::post(format!("https://{server}{JOIN_PATH}")).body(json!(join_request).to_string().into());
    let exchanged = Web::new(tls).exchange(request.map_err(|error| unreachable(error.to_string()))?).await;
    let response = exchanged.map_err(|failure| match failure.cause().downcast_ref() {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => JoinError::Impostor(server),
        _ => unreachable(failure.to_string()),
    })?;
    let answer: Value = serde_json::from_slice(response.body()).map_err(|error| unreachable(error.to_string()))?;
    match (response.status().as_u16(), answer["message"].text().to_owned()) {
        (200, _) => serde_json::from_value(answer).map_err(|error| unreachable(error.to_string())),
        (429 | 500.., message) => Err(unreachable(message)),
        (code, message) => Err(JoinError::Refused { code, message }),
    }
}
