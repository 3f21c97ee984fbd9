//! Work that only one process may do at a time.
//!
//! No clock is trusted. A holder keeps working until the store says that someone else has the lease; if it learns that
//! late, the store refuses its writes by their [`Fence`].

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use troupe_model::request::Request;
use troupe_model::store::{Fence, LeaseGrant, LeasePool, RenewLeases, StoreError};

use crate::{Bus, Cache, Share, Supervisor};

/// A standby takes over within the sum of these two after its holder dies.
const RENEW_EVERY: Duration = Duration::from_secs(1);
const LASTS_MILLISECONDS: u32 = 3500;

#[derive(Clone)]
pub struct Leases(Arc<LeaseState>);

struct LeaseState {
    holder: SmolStr,
    bus: Bus,
    cache: Cache,
    wanted: Mutex<BTreeSet<LeaseRequest>>,
    wanted_changed: Notify,
    /// What the store was last told.
    asked: Mutex<BTreeSet<LeaseRequest>>,
    granted: watch::Sender<Vec<LeaseGrant>>,
    /// See [`RenewLeases::spent`].
    spent: Mutex<Vec<Fence>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum LeaseRequest {
    Lease(SmolStr),
    Share(LeasePool),
}

/// Tells the others not to wait for their next renewal: this holder has come, gone or given something up.
#[derive(Serialize, Deserialize)]
struct Moved(SmolStr);

impl Request for Moved {
    const SUBJECT: &'static str = "troupe.leases.moved";
    type Reply = ();
}

impl Leases {
    pub(crate) fn start(holder: SmolStr, bus: &Bus, cache: &Cache, supervisor: &Supervisor) -> Self {
        let leases = Self(Arc::new(LeaseState {
            holder,
            bus: bus.clone(),
            cache: cache.clone(),
            wanted: Mutex::default(),
            wanted_changed: Notify::new(),
            asked: Mutex::default(),
            spent: Mutex::default(),
            granted: watch::Sender::default(),
        }));
        if !bus.is_node() {
            supervisor.spawn("leases", leases.clone(), Self::keep);
        }
        leases
    }

    /// Runs `work` whenever this process holds the lease `name`, and drops it when the lease is lost.
    ///
    /// The work starts with a cache that shows all that earlier holders did. This returns only if the work does.
    /// Within one process, one caller at a time may ask for a name.
    pub async fn hold<F: Future>(&self, name: &str, work: impl Fn(Fence) -> F) -> F::Output {
        self.serve_terms(LeaseRequest::Lease(name.into()), |lease| lease == name, |held| work(held[0].fence.clone()))
            .await
    }

    /// [`Self::hold`] for this process's even share of `pool`. The work starts again whenever the share changes.
    pub async fn share<F: Future>(&self, pool: LeasePool, work: impl Fn(Share) -> F) -> F::Output {
        let is_shard = |lease: &str| lease.rsplit_once('/').is_some_and(|(name, _)| name == pool.name);
        self.serve_terms(LeaseRequest::Share(pool.clone()), is_shard, |held| work(Share::of(&pool, held))).await
    }

    /// Runs `work` for as long as the grants that `concern` it are some, and the same.
    async fn serve_terms<F: Future>(
        &self,
        wanted: LeaseRequest,
        concern: impl Fn(&str) -> bool,
        work: impl Fn(&[LeaseGrant]) -> F,
    ) -> F::Output {
        let _wish = Wish::new(&self.0, wanted);
        let mut granted = self.0.granted.subscribe();
        let among =
            |all: &[LeaseGrant]| Vec::from_iter(all.iter().filter(|grant| concern(&grant.fence.lease)).cloned());
        loop {
            let held = among(&granted.borrow_and_update());
            let term = async {
                let is_fresh = held.iter().all(|grant| !self.0.spent.lock().contains(&grant.fence));
                let Some(since) = held.iter().map(|grant| grant.since).max().filter(|_| is_fresh) else {
                    return std::future::pending().await;
                };
                while self.0.cache.wait_for(since).await.is_err() {}
                let _term = LeaseTerm(&self.0, &held);
                work(&held).await
            };
            let changed = async { granted.wait_for(|all| among(all) != held).await.map(drop) };
            tokio::select! {
                output = term => return output,
                _ = changed => if let Some(first) = held.first() {
                    tracing::info!(lease = %first.fence.lease, "leases have moved");
                },
            }
        }
    }

    pub fn held(&self) -> Vec<Fence> {
        self.0.granted.borrow().iter().map(|grant| grant.fence.clone()).collect()
    }

    /// Gives every lease up, so that a standby need not wait for it to run out.
    pub(crate) async fn release(&self) -> Result<(), StoreError> {
        self.0.wanted.lock().clear();
        self.renew().await
    }

    async fn keep(self) -> Result<Infallible, StoreError> {
        // The cache loads once a store is open, which may take long. Until then a renewal could only fail.
        self.0.cache.snapshot().await;
        let moves = self.0.bus.broadcasts::<Moved>().await?;
        let mut moves = moves.filter(|Moved(holder)| std::future::ready(*holder != self.0.holder));
        loop {
            self.renew().await?;
            tokio::select! {
                () = tokio::time::sleep(RENEW_EVERY) => {}
                () = self.0.wanted_changed.notified() => {}
                Some(_) = moves.next() => {}
            }
        }
    }

    async fn renew(&self) -> Result<(), StoreError> {
        let LeaseState { holder, bus, wanted, asked, granted, spent, .. } = &*self.0;
        let wanted = wanted.lock().clone();
        if wanted.is_empty() && asked.lock().is_empty() {
            return Ok(());
        }
        let mut leases = Vec::new();
        let mut pools = Vec::new();
        wanted.iter().cloned().for_each(|wish| match wish {
            LeaseRequest::Lease(name) => leases.push(name),
            LeaseRequest::Share(pool) => pools.push(pool),
        });
        let ended = spent.lock().clone();
        let request = RenewLeases {
            holder: holder.clone(),
            wanted: leases,
            pools,
            spent: ended.clone(),
            for_milliseconds: LASTS_MILLISECONDS,
        };
        // However late: the store has acted on it, and asking again would only lengthen its queue.
        let grants = bus.ask(request).await?;

        let gave_up = granted.borrow().iter().any(|held| !grants.contains(held));
        granted.send_if_modified(|held| {
            spent.lock().retain(|fence| !ended.contains(fence));
            std::mem::replace(held, grants) != *held
        });
        let wants_otherwise = std::mem::replace(&mut *asked.lock(), wanted.clone()) != wanted;
        if gave_up || wants_otherwise {
            let _ = timeout(RENEW_EVERY, bus.broadcast(Moved(holder.clone()))).await;
        }
        Ok(())
    }
}

/// One run of some work. However it ends, the next will have other fences.
struct LeaseTerm<'a>(&'a LeaseState, &'a [LeaseGrant]);

impl Drop for LeaseTerm<'_> {
    fn drop(&mut self) {
        self.0.spent.lock().extend(self.1.iter().map(|grant| grant.fence.clone()));
        self.0.wanted_changed.notify_one();
    }
}

/// Keeps something among what is wanted for as long as it lives.
struct Wish<'a>(&'a LeaseState, LeaseRequest);

impl<'a> Wish<'a> {
    fn new(shared: &'a LeaseState, wanted: LeaseRequest) -> Self {
        shared.wanted.lock().insert(wanted.clone());
        shared.wanted_changed.notify_one();
        Self(shared, wanted)
    }
}

impl Drop for Wish<'_> {
    fn drop(&mut self) {
        self.0.wanted.lock().remove(&self.1);
    }
}
