//! The cluster's keys. Each is made once, by whichever api actor comes first, and kept in the store under the root key.

pub mod ca;
pub mod root;
pub mod sealer;
pub mod signer;
pub mod tokens;

use troupe_bus::{Backoff, Bus, tls};
use troupe_model::store::{KeepKey, StoreError};

use self::ca::Ca;
use self::root::RootKeys;
use self::sealer::Sealer;
use self::tokens::Tokens;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it was sealed with the key {found}, and this is {expected}")]
    OtherKey { found: String, expected: String },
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
    #[error(transparent)]
    Store(StoreError),
}

impl KeyError {
    pub fn unreadable(error: impl std::fmt::Display) -> Self {
        Self::Unreadable(error.to_string())
    }
}

pub struct Keys {
    pub ca: Ca,
    pub tokens: Tokens,
    /// Seals the values of Secrets.
    pub secrets: Sealer,
}

impl Keys {
    pub async fn load(bus: &Bus, root_keys: &[[u8; 32]]) -> Result<Self, KeyError> {
        let root = RootKeys::new(root_keys)?;
        let ca = keep(bus, &root, "authority", Ca::generate()?.as_bytes()).await?;
        let tokens = keep(bus, &root, "tokens", &tls::new_key()?.serialize_der()).await?;
        let secrets = keep(bus, &root, "secrets", &rand::random::<[u8; 32]>()).await?;
        Ok(Self {
            ca: Ca::from_pem(&String::from_utf8_lossy(&ca))?,
            tokens: Tokens::new(&tokens)?,
            secrets: Sealer::new(&secrets)?,
        })
    }
}

/// The key called `name`, which is `candidate` if there was none. Waits for as long as there is no store.
async fn keep(bus: &Bus, root: &RootKeys, name: &str, candidate: &[u8]) -> Result<Vec<u8>, KeyError> {
    let request = KeepKey { name: name.into(), sealed: root.seal(candidate.to_vec(), name)? };
    let mut failures = 0;
    loop {
        match bus.ask(request.clone()).await {
            Ok(sealed) => return root.open(&sealed, name),
            Err(error @ StoreError::Refused(_)) => return Err(KeyError::Store(error)),
            Err(error) if failures == 10 => tracing::warn!(%error, "waiting for a store"),
            Err(_) => {}
        }
        failures += 1;
        tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
    }
}
