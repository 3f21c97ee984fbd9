//! The cluster's keys, and what is made with them.

pub mod ca;
mod keys;
pub mod kubeconfig;
pub mod root;
pub mod sealer;
pub mod signer;
pub mod tokens;

pub use self::keys::{KeyName, Keys, StoredKeys};

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it was sealed with the key {found}, and this is {expected}")]
    OtherKey { found: String, expected: String },
    #[error("a key is missing")]
    Missing,
    #[error("the sealed text is damaged")]
    Damaged,
    #[error("the root key does not open this cluster's keys ({0}); use the root key that the cluster was made with")]
    RootKey(Box<KeyError>),
    #[error("a certificate cannot be made: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("TLS cannot be set up: {0}")]
    Tls(#[from] rustls::Error),
    #[error("a key or certificate cannot be read: {0}")]
    Unreadable(String),
    #[error("the rotation that was begun before has not been finished: run this with --finish first")]
    Unfinished,
}

impl KeyError {
    pub fn unreadable(error: impl std::fmt::Display) -> Self {
        Self::Unreadable(error.to_string())
    }
}
