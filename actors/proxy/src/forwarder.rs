//! Keeps Services and NetworkPolicies in one table that nothing else shares. Every change is one transaction.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::{TryFutureExt, stream};
use ipnet::Ipv4Net;
use tokio::sync::Mutex;
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_bus::{Backoff, Client, host_ports};
use troupe_model::{Delta, Event, Resource, Snapshot};

use crate::binary::NFT;
use crate::catalog::{Catalog, SharedCatalog};
use crate::error::{Error, cannot};
use crate::metrics::SyncMetrics;
use crate::nftables::{Monitor, REMOVE_TABLE};
use crate::policy::{self, PolicyTable, ports};
use crate::services::{self, Frontend, ServiceTable, TableUpdate, conntrack};
use crate::{ProxyContext, Settings};

/// Lets a firewall finish reloading, and keeps a quarrel with another program slow.
const PAUSE_BEFORE_REPAIR: Duration = Duration::from_millis(100);
/// Nothing says when a program gives up a port.
const RECHECK_PORTS: Duration = Duration::from_secs(5);
const MONITORING: &str = "follow changes to nftables";

#[derive(Default)]
pub(crate) struct Table {
    services: ServiceTable,
    policies: PolicyTable,
    /// The CIDR whose addresses the bridge's ports are held to.
    pod_cidr: Option<Ipv4Net>,
    /// Without this, no policy sees what one pod sends to another on the same node.
    bridges_filtered: bool,
}

/// Keeps the kernel of this network namespace forwarding a catalog's Services, and enforcing its policies.
pub struct Forwarder {
    settings: Arc<Settings>,
    pub(crate) monitor: Monitor,
    /// What the kernel holds, if that is known.
    pub(crate) table: Option<Table>,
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

    /// The pods whose policies are in the kernel, one on each line.
    pub fn enforced(&self) -> String {
        let table = self.table.as_ref().filter(|table| table.bridges_filtered);
        table.map(|table| table.policies.enforced()).unwrap_or_default()
    }

    /// Returns the new table, and whether that took a transaction.
    async fn write(&self, known: Option<Table>, catalog: &Catalog) -> Result<(Table, bool), Error> {
        let all_of = known.is_none().then_some(self.settings.service_cidr);
        let (mut table, mut script) = match known {
            Some(table) => (table, String::new()),
            None => {
                let bridges_filtered = prepare_kernel().await?;
                let fixed = [services::skeleton(&self.settings, bridges_filtered), policy::skeleton()].concat();
                (Table { bridges_filtered, ..Table::default() }, format!("{REMOVE_TABLE}{fixed}"))
            }
        };
        let TableUpdate { script: changes, udp } =
            table.services.advance(catalog, &self.settings, host_ports::is_listened_on);
        script += &changes;
        script += &table.policies.advance(catalog, &self.settings);
        let pod_cidr = catalog.pod_cidrs.get(self.settings.node_name.as_str()).copied();
        if std::mem::replace(&mut table.pod_cidr, pod_cidr) != pod_cidr && ports::can_be_guarded().await {
            script += &ports::table(pod_cidr);
        }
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

struct Rules {
    client: Client,
    node_name: String,
    /// Where the kubelet reads [`Forwarder::enforced`].
    enforced: PathBuf,
    shared_catalog: SharedCatalog,
    forwarder: Mutex<Forwarder>,
    metrics: SyncMetrics,
}

impl Reconciler for Rules {
    type Key = ();
    type Error = Error;

    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), max: Duration::from_secs(5) };

    fn name(&self) -> &'static str {
        "proxy_rules"
    }

    fn watches(&self, _: &Resource) -> bool {
        false
    }

    fn wakes(&self, _: &Delta, _: &Snapshot) -> Vec<()> {
        Vec::new()
    }

    async fn reconcile(&self, request: ReconcileRequest<()>) -> Result<Option<Duration>, Error> {
        let Some(catalog) = self.shared_catalog.latest() else { return Ok(None) };
        let mut forwarder = self.forwarder.lock().await;
        let blocked =
            |forwarder: &Forwarder| forwarder.table.as_ref().map(|it| it.services.blocked.clone()).unwrap_or_default();
        let known = blocked(&forwarder);
        self.metrics.measure(forwarder.sync(&catalog)).await?;
        let blocked = blocked(&forwarder);
        for (frontend, (key, holder)) in blocked.iter().filter(|(it, _)| !known.contains_key(it)) {
            let Frontend { address, protocol, port } = frontend;
            let message = format!("On the node {}, {address}:{port}/{protocol} is taken by {holder}", self.node_name);
            request
                .cluster
                .get(key)
                .into_iter()
                .for_each(|it| self.client.notify(Event::warning(it, "PortInUse", &message), None));
        }
        let enforced = forwarder.enforced();
        if tokio::fs::read_to_string(&self.enforced).await.unwrap_or_default() != enforced {
            let draft = self.enforced.with_extension("new");
            let replace = tokio::fs::write(&draft, enforced).and_then(|()| tokio::fs::rename(&draft, &self.enforced));
            replace.await.map_err(cannot("tell the kubelet which pods' policies are in force"))?;
        }
        Ok((!blocked.is_empty()).then_some(RECHECK_PORTS))
    }
}

pub(crate) async fn run(context: ProxyContext, enforced: PathBuf) -> Result<(), Error> {
    let ProxyContext { runtime, settings, shared_catalog } = context;
    let node_name = settings.node_name.clone();
    let client = Client::for_node(&runtime, "proxy", &node_name);
    let forwarder = Forwarder::new(settings)?;
    let wakes = stream::select(shared_catalog.changes(), forwarder.monitor.alerts());
    let rules = Rules {
        client,
        node_name,
        enforced,
        shared_catalog,
        forwarder: Mutex::new(forwarder),
        metrics: runtime.metrics.get(),
    };
    Err(runner::run(&runtime, Arc::new(rules), wakes).await.into())
}

pub(crate) async fn remove() -> Result<(), Error> {
    if ports::can_be_guarded().await {
        NFT.apply(&ports::table(None)).await?;
    }
    NFT.apply(REMOVE_TABLE).await
}
