//! Work that only one process may do at a time.
//!
//! No clock is trusted. A holder keeps working until the store says that someone else has the lease; if it learns that
//! late, the store refuses its writes by their [`Fence`].

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use troupe_model::store::{Fence, Grant, RenewLeases, StoreError};

use crate::{Bus, Cache, Supervisor};

/// A standby takes over within the sum of these two after its holder dies.
const RENEW_EVERY: Duration = Duration::from_secs(1);
const LASTS_MILLISECONDS: u32 = 3500;

#[derive(Clone)]
pub struct Leases(Arc<Shared>);

struct Shared {
    holder: SmolStr,
    bus: Bus,
    cache: Cache,
    wanted: Mutex<BTreeSet<SmolStr>>,
    wanted_changed: Notify,
    granted: watch::Sender<Vec<Grant>>,
}

impl Leases {
    pub(crate) fn start(holder: SmolStr, bus: &Bus, cache: &Cache, supervisor: &Supervisor) -> Self {
        let leases = Self(Arc::new(Shared {
            holder,
            bus: bus.clone(),
            cache: cache.clone(),
            wanted: Mutex::default(),
            wanted_changed: Notify::new(),
            granted: watch::Sender::default(),
        }));
        supervisor.spawn("leases", leases.clone(), Self::keep);
        leases
    }

    /// Runs `work` whenever this process holds the lease `name`, and drops it when the lease is lost.
    ///
    /// The work starts with a cache that shows all that earlier holders did. This returns only if the work does.
    /// Within one process, one caller at a time may ask for a name.
    pub async fn hold<F: Future>(&self, name: &str, work: impl Fn(Fence) -> F) -> F::Output {
        let _wish = Wish::new(&self.0, name.into());
        let mut granted = self.0.granted.subscribe();
        loop {
            let held = granted.borrow_and_update().iter().find(|grant| grant.fence.lease == name).cloned();
            let Some(grant) = held else {
                // The sender lives as long as `self`, so this cannot fail.
                let _ = granted.changed().await;
                continue;
            };
            let term = async {
                while self.0.cache.wait_for(grant.since).await.is_err() {}
                work(grant.fence.clone()).await
            };
            let lost = async { granted.wait_for(|grants| !grants.contains(&grant)).await.map(drop) };
            tokio::select! {
                output = term => return output,
                _ = lost => tracing::warn!(lease = name, "another process has taken over"),
            }
        }
    }

    pub fn held(&self) -> Vec<Fence> {
        self.0.granted.borrow().iter().map(|grant| grant.fence.clone()).collect()
    }

    /// Gives every lease up, so that a standby need not wait for it to run out.
    pub(crate) async fn release(&self) -> Result<(), StoreError> {
        self.0.wanted.lock().clear();
        if self.held().is_empty() { Ok(()) } else { self.renew().await }
    }

    async fn keep(self) -> Result<Infallible, StoreError> {
        loop {
            if !self.0.wanted.lock().is_empty() || !self.held().is_empty() {
                self.renew().await?;
            }
            let _ = timeout(RENEW_EVERY, self.0.wanted_changed.notified()).await;
        }
    }

    async fn renew(&self) -> Result<(), StoreError> {
        let wanted = self.0.wanted.lock().iter().cloned().collect();
        let request = RenewLeases { holder: self.0.holder.clone(), wanted, for_milliseconds: LASTS_MILLISECONDS };
        let answer = timeout(RENEW_EVERY * 2, self.0.bus.ask(request)).await;
        let grants = answer.map_err(|_| StoreError::Unavailable("leases were not renewed in time".into()))??;
        self.0.granted.send_if_modified(|held| std::mem::replace(held, grants) != *held);
        Ok(())
    }
}

/// Keeps a name among the wanted ones for as long as it lives.
struct Wish<'a>(&'a Shared, SmolStr);

impl<'a> Wish<'a> {
    fn new(shared: &'a Shared, name: SmolStr) -> Self {
        shared.wanted.lock().insert(name.clone());
        shared.wanted_changed.notify_one();
        Self(shared, name)
    }
}

impl Drop for Wish<'_> {
    fn drop(&mut self) {
        self.0.wanted.lock().remove(&self.1);
    }
}
