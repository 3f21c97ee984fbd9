//! Lets the cluster's own traffic through a host firewall that denies by default, such as Docker's, ufw or firewalld.
//!
//! A packet must be accepted by every table on its way, so Troupe's own cannot do this. Instead one of them marks the
//! connections that the cluster needs, and each such firewall gets a single rule that accepts what is marked.

mod chains;
mod firewalld;
mod iptables;
mod marks;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use netlink_sys::protocols::NETLINK_NETFILTER;
use nix::libc::{NFNLGRP_NFTABLES, NFT_MSG_DELRULE};
use tokio::sync::Mutex;
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_bus::{Backoff, Runtime};
use troupe_model::{Delta, Json, Key, Resource, Snapshot};

use self::chains::Chains;
use crate::binary::NFT;
use crate::error::{Error, cannot};
use crate::netlink::{Notifications, attribute, netfilter_attributes};
use crate::{Settings, nftables, routes};

/// The bit of a connection's mark that says that the cluster needs it.
const NEEDED: u32 = 0x1000;
/// On the rules that Troupe puts in others' chains.
const COMMENT: &str = "troupe";
/// The older tables give no notification of a change.
const LEGACY_CHECK: Duration = Duration::from_secs(5);
/// Lets a firewall finish loading.
const PAUSE_AFTER_CHANGE: Duration = Duration::from_millis(100);
const MONITORING: &str = "follow changes to the firewall";

/// The addresses of the other nodes, and of the API.
type Peers = BTreeSet<Ipv4Addr>;

pub fn start(runtime: &Runtime, settings: &Settings) {
    runtime.supervisor.spawn("proxy/firewall", (runtime.clone(), settings.clone()), |(runtime, settings)| async move {
        let notifications =
            Notifications::subscribe(NETLINK_NETFILTER, &[NFNLGRP_NFTABLES as u32]).map_err(cannot(MONITORING))?;
        let wakes = stream::iter([FirewallTask::Open, FirewallTask::LookAtLegacy])
            .chain(notifications.arrivals().map(|()| FirewallTask::ReadNotifications));
        let firewall = Firewall { settings, notifications, marked_for: Mutex::default() };
        Err::<(), Error>(runner::run(&runtime, Arc::new(firewall), wakes).await.into())
    });
}

/// The firewalls that drop the cluster's traffic now.
pub async fn closed() -> Result<Vec<String>, Error> {
    let chains = Chains::read().await?;
    let mut closed = Vec::from_iter(firewalld::is_closed(&chains).then(|| "firewalld".into()));
    let is_open = |has_rule| has_rule && chains.has_table(marks::TABLE);
    let filters = iptables::filters(&chains).await?.into_iter().filter(|it| it.denies && !is_open(it.has_rule));
    closed.extend(filters.map(|filter| filter.to_string()));
    let filters = chains.filters().await?.into_iter().filter(|it| it.denies && !is_open(!it.own_rules.is_empty()));
    closed.extend(filters.map(|filter| filter.to_string()));
    Ok(closed)
}

/// Takes every opening away.
pub async fn reset() -> Result<(), Error> {
    if NFT.locate().is_err() {
        return Ok(());
    }
    let chains = Chains::read().await?;
    for filter in iptables::filters(&chains).await?.into_iter().filter(|filter| filter.has_rule) {
        filter.close().await?;
    }
    for filter in chains.filters().await? {
        filter.close().await?;
    }
    NFT.apply(&marks::removal()).await?;
    firewalld::close(&chains).await
}

/// `marked_for` are the peers that the table of marks was last written for.
async fn open(settings: &Settings, peers: Peers, marked_for: &mut Option<Peers>) -> Result<(), Error> {
    let chains = Chains::read().await?;
    let of_iptables = iptables::filters(&chains).await?;
    let of_nftables = chains.filters().await?;
    let is_needed = of_iptables.iter().any(|it| it.denies) || of_nftables.iter().any(|it| it.denies);
    if is_needed && (marked_for.as_ref() != Some(&peers) || !chains.has_table(marks::TABLE)) {
        NFT.apply(&marks::table(settings, &peers)).await?;
        *marked_for = Some(peers.clone());
    }
    // One that fails must not keep the others shut.
    let mut outcome = Ok(());
    for filter in of_iptables.iter().filter(|it| it.denies && !it.has_rule) {
        outcome = outcome.and(filter.open().await);
    }
    for filter in of_nftables.iter().filter(|it| it.denies && it.own_rules.is_empty()) {
        outcome = outcome.and(filter.open().await);
    }
    outcome.and(firewalld::open(&chains, settings, &peers).await)
}

fn api_slice() -> Key {
    Key::of::<EndpointSlice>("default", "kubernetes")
}

fn peers(cluster: &Snapshot, settings: &Settings) -> Peers {
    let endpoints = cluster.get(&api_slice()).map(|slice| slice.field(&["endpoints"])).unwrap_or_default();
    let apis =
        endpoints.items().iter().flat_map(|it| it["addresses"].texts()).filter_map(|address| address.parse().ok());
    let nodes = cluster.all::<Node>(None).filter_map(|node| routes::address_of(node));
    nodes.chain(apis).filter(|address| settings.address != *address).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum FirewallTask {
    Open,
    ReadNotifications,
    LookAtLegacy,
}

struct Firewall {
    settings: Settings,
    notifications: Notifications,
    marked_for: Mutex<Option<Peers>>,
}

impl Firewall {
    /// Whether a table, a chain or a rule has changed, other than in the proxy's own table.
    fn has_changed(&self) -> Result<bool, Error> {
        let mut changed = false;
        let whole = self.notifications.drain(|notification| {
            let table = attribute(netfilter_attributes(&notification), &[1]).and_then(|name| name.strip_suffix(&[0]));
            changed |= i32::from(notification.message_type() & 0xff) <= NFT_MSG_DELRULE
                && table != Some(nftables::TABLE_NAME.as_bytes());
        });
        Ok(!whole.map_err(cannot(MONITORING))? || changed)
    }
}

impl Reconciler for Firewall {
    type Key = FirewallTask;
    type Error = Error;

    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(200), max: Duration::from_secs(30) };

    fn name(&self) -> &'static str {
        "proxy_firewall"
    }

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Node>() || resource.is::<EndpointSlice>()
    }

    fn wakes(&self, delta: &Delta, _: &Snapshot) -> Vec<FirewallTask> {
        let address = |side: &Option<Arc<_>>| side.as_deref().and_then(routes::address_of);
        let has_moved = if delta.key.is::<Node>() {
            address(&delta.before) != address(&delta.after)
        } else {
            delta.key == api_slice()
        };
        Vec::from_iter(has_moved.then_some(FirewallTask::Open))
    }

    async fn reconcile(&self, request: ReconcileRequest<FirewallTask>) -> Result<Option<Duration>, Error> {
        let is_due = match request.key {
            FirewallTask::Open => true,
            FirewallTask::LookAtLegacy => iptables::has_legacy_filter(),
            FirewallTask::ReadNotifications => {
                tokio::time::sleep(PAUSE_AFTER_CHANGE).await;
                self.has_changed()? || request.failures > 0
            }
        };
        if is_due {
            open(&self.settings, peers(&request.cluster, &self.settings), &mut *self.marked_for.lock().await).await?;
        }
        Ok((request.key == FirewallTask::LookAtLegacy).then_some(LEGACY_CHECK))
    }
}

#[cfg(test)]
mod tests;
