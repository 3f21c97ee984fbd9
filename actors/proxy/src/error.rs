//! What can go wrong in setting a node's network up.

use std::io;

use troupe_bus::ActorEnded;
use troupe_model::Status;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{binary}` is not installed: run `sudo apt-get install {package}`")]
    Missing { binary: &'static str, package: &'static str },
    #[error("`{binary}` failed: {complaint}")]
    Refused { binary: &'static str, complaint: String },
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error("cannot set TLS up: {0}")]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Api(#[from] Status),
    #[error(transparent)]
    Ended(#[from] ActorEnded),
}

/// Names what was being done when I/O failed.
pub(crate) fn cannot(action: impl ToString) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { action: action.to_string(), source }
}
