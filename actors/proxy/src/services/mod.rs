//! Services as nftables rules, in one table that nothing else shares. Every change is one transaction.

mod conntrack;
mod frontend;
mod monitor;
mod nftables;
mod table;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use tokio::sync::Mutex;
use troupe_bus::Backoff;
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_model::{Delta, Resource, Snapshot};

pub use self::frontend::usable;
use self::monitor::Monitor;
pub(crate) use self::nftables::{MASQUERADE, TABLE_NAME};
use self::table::{ServiceTable, TableUpdate};
use crate::binary::NFT;
use crate::catalog::{Catalog, SharedCatalog};
use crate::error::{Error, cannot};
use crate::{ProxyContext, Settings};

/// Lets a firewall finish reloading, and keeps a quarrel with another program slow.
const PAUSE_BEFORE_REPAIR: Duration = Duration::from_millis(100);
const MONITORING: &str = "follow changes to nftables";

/// Keeps the kernel of this network namespace forwarding a catalog's Services.
pub struct Forwarder {
    settings: Arc<Settings>,
    monitor: Monitor,
    /// What the kernel holds, if that is known.
    table: Option<ServiceTable>,
}

impl Forwarder {
    pub fn new(settings: Arc<Settings>) -> Result<Self, Error> {
        Ok(Self { settings, monitor: Monitor::start().map_err(cannot(MONITORING))?, table: None })
    }

    /// Sends the kernel what differs from the last time. At first, or if the table was disturbed, it is replaced whole.
    pub async fn sync(&mut self, catalog: &Catalog) -> Result<(), Error> {
        let mut own_transactions = 0;
        loop {
            // The table is put back only on success, so a failure or a cancellation leaves it unknown.
            let mut known = self.table.take();
            if self.monitor.was_disturbed(own_transactions).map_err(cannot(MONITORING))? && known.take().is_some() {
                tracing::warn!("another program may have changed the table, so it is written anew");
                tokio::time::sleep(PAUSE_BEFORE_REPAIR).await;
                own_transactions = 0;
                continue;
            }
            if own_transactions > 0 {
                self.table = known;
                return Ok(());
            }
            let (table, wrote) = self.write(known, catalog).await?;
            self.table = Some(table);
            if !wrote {
                return Ok(());
            }
            own_transactions = 1;
        }
    }

    /// Returns the new table, and whether that took a transaction.
    async fn write(&self, known: Option<ServiceTable>, catalog: &Catalog) -> Result<(ServiceTable, bool), Error> {
        let all_of = known.is_none().then_some(self.settings.service_cidr);
        let (mut table, mut script) = match known {
            Some(table) => (table, String::new()),
            None => (ServiceTable::default(), nftables::skeleton(&self.settings, prepare_kernel().await?)),
        };
        let TableUpdate { script: changes, udp } = table.advance(catalog, &self.settings);
        script.push_str(&changes);
        NFT.apply(&script).await?;
        if !udp.is_empty() {
            let sweep = tokio::task::spawn_blocking(move || conntrack::forget_stale(&udp, all_of)).await;
            if let Err(error) = sweep.unwrap_or_else(|panic| Err(panic.into())) {
                tracing::warn!(%error, "stale UDP flows were not cleared, and last until their clients pause");
            }
        }
        Ok((table, !script.is_empty()))
    }
}

/// Sets this network namespace's own switches. Returns whether netfilter sees the packets that cross a bridge.
async fn prepare_kernel() -> Result<bool, Error> {
    let switch_on = async |path: &str| match tokio::fs::read(path).await? {
        value if value.starts_with(b"1") => Ok(()),
        _ => tokio::fs::write(path, "1").await,
    };
    switch_on("/proc/sys/net/ipv4/ip_forward").await.map_err(cannot("turn net.ipv4.ip_forward on"))?;
    match switch_on("/proc/sys/net/bridge/bridge-nf-call-iptables").await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|()| true).map_err(cannot("turn net.bridge.bridge-nf-call-iptables on")),
    }
}

struct Services {
    shared_catalog: SharedCatalog,
    forwarder: Mutex<Forwarder>,
}

impl Reconciler for Services {
    type Key = ();
    type Error = Error;

    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), max: Duration::from_secs(5) };

    fn watches(&self, _: &Resource) -> bool {
        false
    }

    fn wakes(&self, _: &Delta, _: &Snapshot) -> Vec<()> {
        Vec::new()
    }

    async fn reconcile(&self, _: ReconcileRequest<()>) -> Result<Option<Duration>, Error> {
        if let Some(catalog) = self.shared_catalog.latest() {
            self.forwarder.lock().await.sync(&catalog).await?;
        }
        Ok(None)
    }
}

pub(crate) async fn run(ProxyContext { runtime, settings, shared_catalog }: ProxyContext) -> Result<(), Error> {
    let forwarder = Forwarder::new(settings)?;
    let wakes = stream::select(shared_catalog.changes(), forwarder.monitor.alerts());
    let services = Services { shared_catalog, forwarder: Mutex::new(forwarder) };
    Err(runner::run(&runtime, Arc::new(services), wakes).await.into())
}

pub(crate) async fn remove() -> Result<(), Error> {
    NFT.apply(nftables::REMOVE_TABLE).await
}

#[cfg(test)]
mod tests;
