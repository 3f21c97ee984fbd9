//! This actor's copy of the cluster's keys.
//!
//! Whoever changes them in the store then publishes [`PublicKeys`], before anything is made with a new one. So keys
//! that were read after a snapshot was taken open all that is in it, and honour every retirement that it shows.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use troupe_bus::{Backoff, Bus};
use troupe_model::pki::PublicKeys;
use troupe_model::store::{StoreError, UpdateKeys};
use troupe_model::{Snapshot, Status};
use troupe_pki::root::RootKeys;
use troupe_pki::{KeyError, Keys, StoredKeys};

/// The files on this host that hold keys. A rotation changes them under a running actor.
pub trait KeyFiles: Send + Sync {
    /// See [`troupe_pki::root::RootKeys`]. Every api actor of a cluster needs the same.
    fn root_keys(&self) -> io::Result<Vec<[u8; 32]>>;
    fn write_admin_kubeconfig(&self, text: &str) -> io::Result<()>;
}

#[derive(Debug, thiserror::Error)]
pub enum KeyringError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    File(#[from] io::Error),
}

impl From<KeyringError> for Status {
    fn from(error: KeyringError) -> Self {
        match error {
            KeyringError::Store(error) => error.into(),
            KeyringError::Key(KeyError::Unfinished) => Self::new(409, "Conflict", error),
            error => Self::unavailable(error),
        }
    }
}

pub struct Keyring {
    bus: Bus,
    files: Arc<dyn KeyFiles>,
    latest: watch::Sender<Arc<Keys>>,
    /// The keys were read after a snapshot at this revision was taken.
    read_after: AtomicI64,
    reading: tokio::sync::Mutex<()>,
}

impl Keyring {
    /// Reads the keys, and makes those that the cluster lacks. Waits for as long as there is no store.
    pub async fn open(bus: &Bus, files: Arc<dyn KeyFiles>) -> Result<Self, KeyringError> {
        let root = RootKeys::new(&files.root_keys()?)?;
        let complete = async || {
            let missing = StoredKeys(bus.ask(UpdateKeys::default()).await?).complete(&root)?;
            Ok(StoredKeys(bus.ask(missing).await?).open(&root)?)
        };
        let mut failures = 0;
        let keys = loop {
            match complete().await {
                Err(KeyringError::Store(error)) if !matches!(error, StoreError::Refused(_)) => {
                    if failures == 10 {
                        tracing::warn!(%error, "waiting for a store");
                    }
                }
                outcome => break outcome?,
            }
            failures += 1;
            tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
        };
        let latest = watch::Sender::new(Arc::new(keys));
        Ok(Self { bus: bus.clone(), files, latest, read_after: AtomicI64::default(), reading: Default::default() })
    }

    pub fn get(&self) -> Arc<Keys> {
        self.latest.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Keys>> {
        self.latest.subscribe()
    }

    /// Makes the keys at least as new as `cluster`. That costs one lookup, unless there has been a rotation.
    pub async fn catch_up(&self, cluster: &Snapshot) -> Result<(), KeyringError> {
        let published = cluster.get(&PublicKeys::key()).map_or(0, |found| found.revision.0);
        let is_behind = || self.read_after.load(Ordering::Acquire) < published;
        if is_behind() {
            let _turn = self.reading.lock().await;
            if is_behind() {
                let keys = self.read().await?;
                self.latest.send_if_modified(|held| !Arc::ptr_eq(&std::mem::replace(held, keys), held));
                self.read_after.store(cluster.revision().0, Ordering::Release);
            }
        }
        Ok(())
    }

    /// The keys that the store has now. They are not used until they have been published.
    pub async fn read(&self) -> Result<Arc<Keys>, KeyringError> {
        let stored = self.stored().await?;
        let held = self.get();
        Ok(if held.are(&stored) { held } else { stored.open(&self.root()?)?.into() })
    }

    pub async fn stored(&self) -> Result<StoredKeys, KeyringError> {
        Ok(StoredKeys(self.bus.ask(UpdateKeys::default()).await?))
    }

    /// They are read each time, since they may have been rotated too.
    pub fn root(&self) -> Result<RootKeys, KeyringError> {
        Ok(RootKeys::new(&self.files.root_keys()?)?)
    }
}

/// Something that is made with the keys, and made again once they have changed.
pub struct FromKeys<T>(Mutex<Option<(Arc<Keys>, T)>>);

impl<T> Default for FromKeys<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> FromKeys<T> {
    pub fn get<E>(&self, keyring: &Keyring, make: impl FnOnce(&Keys) -> Result<T, E>) -> Result<T, E> {
        let mut held = self.0.lock();
        let keys = keyring.get();
        match &*held {
            Some((made_with, made)) if Arc::ptr_eq(made_with, &keys) => Ok(made.clone()),
            _ => make(&keys).inspect(|made| *held = Some((keys, made.clone()))),
        }
    }

    /// Has it made again, with the same keys.
    pub fn forget(&self) {
        self.0.lock().take();
    }
}
