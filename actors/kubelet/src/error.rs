//! What can go wrong on a node. Each message is one line, fit for a terminal or an Event.

use std::io;
use std::path::Path;

use troupe_model::{Status, Undecodable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} is not installed: {remedy}")]
    Missing { what: String, remedy: &'static str },
    #[error("cannot listen on port {port}: {source}; stop what uses it, or set kubelet.{setting}")]
    Port { port: u16, setting: &'static str, source: io::Error },
    #[error("{what}: {source}")]
    Host { what: String, source: io::Error },
    #[error("{}", .0.message())]
    Runtime(#[from] tonic::Status),
    #[error(transparent)]
    Api(#[from] Status),
    #[error(transparent)]
    Undecodable(#[from] Undecodable),
    /// A pod or a setting asks for what cannot be had.
    #[error("{0}")]
    Refused(String),
    /// Nothing is wrong yet: what is needed is on its way, and the worker is woken when it is there.
    #[error("{0}")]
    Underway(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn refused(why: impl ToString) -> Self {
        Self::Refused(why.to_string())
    }
}

/// Names the file that an operation failed on.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Host { what: path.as_ref().display().to_string(), source: source.into() })
    }
}
