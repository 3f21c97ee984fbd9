//! Each Service with its EndpointSlices, as an immutable value that the rules, DNS and Ingress all read.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use futures::{Stream, stream};
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{Node, Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::{self as discovery, EndpointSlice};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use smol_str::SmolStr;
use tokio::sync::watch;
use troupe_bus::Deltas;
use troupe_model::network::SERVICE_NAME_LABEL;
use troupe_model::pod::Pod;
use troupe_model::pod::{self, HostPort};
use troupe_model::{Delta, Key, Object, Resource, Snapshot, Typed, ports};

use crate::{ProxyContext, policy};

const ZONE: &str = "topology.kubernetes.io/zone";

/// Namespace and name.
pub type ServiceName = (SmolStr, SmolStr);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CatalogEntry {
    /// Absent while only its slices exist.
    pub object: Option<Arc<Object>>,
    slices: BTreeMap<SmolStr, Arc<Object>>,
}

pub struct Endpoint<'a> {
    pub address: Ipv4Addr,
    pub written: &'a discovery::Endpoint,
    slice: &'a EndpointSlice,
}

impl CatalogEntry {
    pub fn service(&self) -> Option<&Service> {
        self.object.as_ref()?.decoded().ok()
    }

    pub fn spec(&self) -> Option<&ServiceSpec> {
        self.service()?.spec.as_ref()
    }

    pub fn cluster_ip(&self) -> Option<Ipv4Addr> {
        self.spec()?.cluster_ip.as_ref()?.parse().ok()
    }

    /// In lower case, with no final dot.
    pub fn external_name(&self) -> Option<String> {
        let spec = self.spec().filter(|spec| spec.type_.as_deref() == Some("ExternalName"))?;
        Some(spec.external_name.as_ref()?.trim_end_matches('.').to_ascii_lowercase())
    }

    pub fn ports(&self) -> impl Iterator<Item = &ServicePort> {
        self.spec().into_iter().flat_map(|spec| spec.ports.iter().flatten())
    }

    /// The IPv4 endpoints. One that is moving between slices may come twice.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint<'_>> {
        let slices = self.slices.values().filter_map(|slice| slice.decoded::<EndpointSlice>().ok());
        slices.filter(|slice| slice.address_type == "IPv4").flat_map(|slice| {
            slice.endpoints.iter().filter_map(move |it| {
                Some(Endpoint { address: it.addresses.first()?.parse().ok()?, written: it, slice })
            })
        })
    }

    /// The addresses that have a name under this Service's.
    fn named_addresses(&self) -> Vec<Ipv4Addr> {
        match self.cluster_ip() {
            Some(address) => vec![address],
            None => self.endpoints().map(|endpoint| endpoint.address).collect(),
        }
    }

    /// Only Troupe's own balancer both names no class and lists its ports.
    fn balanced_ports(&self) -> impl Iterator<Item = u16> {
        let own = self.service().filter(|_| self.spec().is_some_and(|spec| spec.load_balancer_class.is_none()));
        let first =
            own.and_then(|it| it.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?.ports.as_ref());
        first.into_iter().flatten().filter(|port| port.protocol == "TCP").filter_map(|port| port_number(port.port))
    }

    fn health_port(&self) -> Option<u16> {
        self.spec()?.health_check_node_port.and_then(port_number)
    }
}

pub fn pod_cidr_of(node: &Object) -> Option<Ipv4Net> {
    Some(node.decoded::<Node>().ok()?.spec.as_ref()?.pod_cidr.as_ref()?.parse::<Ipv4Net>().ok()?.trunc())
}

pub fn port_number(written: i32) -> Option<u16> {
    written.try_into().ok().filter(|number| *number > 0)
}

pub fn protocol_of(port: &ServicePort) -> &str {
    port.protocol.as_deref().unwrap_or("TCP")
}

impl Endpoint<'_> {
    pub fn is_ready(&self) -> bool {
        self.written.conditions.as_ref().and_then(|it| it.ready).unwrap_or(true)
    }

    /// On its way out, but still able to answer.
    pub fn is_draining(&self) -> bool {
        self.written.conditions.as_ref().is_some_and(|it| it.terminating == Some(true) && it.serving != Some(false))
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.written.node_name.as_deref() == Some(node)
    }

    /// Where this endpoint serves one of the Service's ports. They are paired by name.
    pub fn target(&self, port: &ServicePort) -> Option<SocketAddrV4> {
        let paired = self.slice.ports.iter().flatten().find(|own| {
            own.name.as_deref().unwrap_or_default() == port.name.as_deref().unwrap_or_default()
                && own.protocol.as_deref().unwrap_or("TCP") == protocol_of(port)
        });
        Some(SocketAddrV4::new(self.address, port_number(paired?.port?)?))
    }
}

#[derive(Clone, Default)]
pub struct Catalog {
    entries: OrdMap<ServiceName, Arc<CatalogEntry>>,
    addresses: OrdSet<(Ipv4Addr, ServiceName)>,
    pub(crate) health_ports: OrdSet<(u16, ServiceName)>,
    balanced_ports: OrdSet<(u16, ServiceName)>,
    /// This node's.
    pub(crate) zone: Option<SmolStr>,
    /// The addresses of the nodes, each with its node.
    node_addresses: OrdSet<(Ipv4Addr, SmolStr)>,
    /// By node.
    pub(crate) pod_cidrs: OrdMap<SmolStr, Ipv4Net>,
    /// This node's pods that hold host ports.
    port_holders: OrdMap<Key, Arc<Object>>,
    /// The cluster while it has a NetworkPolicy, and else nothing, so that pods then cost the proxy nothing.
    pub(crate) policed: Snapshot,
}

impl Catalog {
    pub(crate) fn watches(resource: &Resource) -> bool {
        resource.is::<Service>() || resource.is::<EndpointSlice>() || resource.is::<Node>()
    }

    /// Takes in the pods, namespaces and policies of `cluster`. False if that makes no difference.
    pub fn note_policies(&mut self, cluster: &Snapshot) -> bool {
        let has_policies = |cluster: &Snapshot| cluster.count(&NetworkPolicy::RESOURCE) > 0;
        let latest = if has_policies(cluster) { cluster.clone() } else { Snapshot::default() };
        has_policies(&std::mem::replace(&mut self.policed, latest)) || has_policies(cluster)
    }

    /// Takes in one change, as the node `node_name` sees it. False if it makes no difference.
    pub fn apply(&mut self, Delta { key, before, after, .. }: &Delta, node_name: &str) -> bool {
        if key.is::<Node>() {
            let zone = after.as_ref().and_then(|node| node.meta.labels.get(ZONE)).map(SmolStr::from);
            let has_moved = key.name == node_name && std::mem::replace(&mut self.zone, zone) != self.zone;
            let addresses = |node: &Option<Arc<Object>>| -> Vec<(Ipv4Addr, SmolStr)> {
                let node = node.as_ref().and_then(|node| node.decoded::<Node>().ok()?.status.as_ref());
                let all = node.into_iter().flat_map(|status| status.addresses.iter().flatten());
                all.filter_map(|it| Some((it.address.parse().ok()?, key.name.clone()))).collect()
            };
            addresses(before).iter().for_each(|address| drop(self.node_addresses.remove(address)));
            self.node_addresses.extend(addresses(after));
            let cidr = after.as_deref().and_then(pod_cidr_of);
            let known = match cidr {
                Some(cidr) => self.pod_cidrs.insert(key.name.clone(), cidr),
                None => self.pod_cidrs.remove(&key.name),
            };
            return has_moved || known != cidr || addresses(before) != addresses(after);
        } else if key.is::<Pod>() {
            let is_here = |pod: &Object| pod.decoded().ok().and_then(pod::node_name) == Some(node_name);
            return match after.clone().filter(|pod| is_here(pod) && !ports::held_by_pod(pod).is_empty()) {
                Some(pod) => self.port_holders.insert(key.clone(), pod.clone()) != Some(pod),
                None => self.port_holders.remove(key).is_some(),
            };
        } else if !Self::watches(&key.resource) {
            return false;
        }
        let readable = |object: &Arc<Object>| match key.is::<Service>() {
            true => object.decoded::<Service>().map(drop),
            false => object.decoded::<EndpointSlice>().map(drop),
        };
        if let Err(error) = after.iter().try_for_each(readable) {
            tracing::warn!(%error, "an object is taken to be as it was");
            return false;
        }
        if key.is::<Service>() {
            self.edit((key.namespace.clone(), key.name.clone()), |entry| entry.object.clone_from(after));
            return true;
        }
        let service_of =
            |slice: &Object| Some((key.namespace.clone(), slice.meta.labels.get(SERVICE_NAME_LABEL)?.into()));
        if let Some(name) = before.as_deref().and_then(service_of) {
            self.edit(name, |entry| drop(entry.slices.remove(&key.name)));
        }
        if let Some((name, slice)) = after.as_deref().and_then(service_of).zip(after.clone()) {
            self.edit(name, |entry| drop(entry.slices.insert(key.name.clone(), slice)));
        }
        true
    }

    fn edit(&mut self, name: ServiceName, change: impl FnOnce(&mut CatalogEntry)) {
        let mut entry = self.entries.get(&name).map(|entry| CatalogEntry::clone(entry)).unwrap_or_default();
        for address in entry.named_addresses() {
            self.addresses.remove(&(address, name.clone()));
        }
        if let Some(port) = entry.health_port() {
            self.health_ports.remove(&(port, name.clone()));
        }
        for port in entry.balanced_ports() {
            self.balanced_ports.remove(&(port, name.clone()));
        }
        change(&mut entry);
        self.balanced_ports.extend(entry.balanced_ports().map(|port| (port, name.clone())));
        self.addresses.extend(entry.named_addresses().into_iter().map(|address| (address, name.clone())));
        self.health_ports.extend(entry.health_port().map(|port| (port, name.clone())));
        if entry == CatalogEntry::default() {
            self.entries.remove(&name);
        } else {
            self.entries.insert(name, Arc::new(entry));
        }
    }

    pub(crate) fn node_at(&self, address: Ipv4Addr) -> Option<&str> {
        let (found, node) = self.node_addresses.get_next(&(address, SmolStr::default()))?;
        (*found == address).then_some(node)
    }

    /// Whether one of Troupe's own balancers is served on this TCP port.
    pub(crate) fn has_balancer_on(&self, number: u16) -> bool {
        self.balanced_ports.get_next(&(number, ServiceName::default())).is_some_and(|(found, _)| *found == number)
    }

    /// Whether a pod of this node has `port`, and is not one of `service`'s own.
    pub(crate) fn has_rival_pod_on(&self, port: &HostPort, service: &Key) -> bool {
        let Some(service) = self.get(&service.namespace, &service.name).and_then(|it| it.object.as_ref()) else {
            return false;
        };
        let holds = |pod: &Object| ports::held_by_pod(pod).iter().any(|held| held.conflicts_with(port));
        self.port_holders.values().any(|pod| holds(pod) && ports::are_rivals(service, pod))
    }

    /// The numbers of the host ports whose pods have come, changed or gone since `older`.
    pub(crate) fn host_ports_changed_since(&self, older: &Self) -> BTreeSet<u16> {
        let pods = older.port_holders.diff(&self.port_holders).flat_map(|item| match item {
            DiffItem::Add(_, pod) | DiffItem::Remove(_, pod) => vec![pod],
            DiffItem::Update { old: (_, before), new: (_, after) } => vec![before, after],
        });
        pods.flat_map(|pod| ports::held_by_pod(pod)).filter_map(|held| port_number(held.port)).collect()
    }

    /// A Service that exists.
    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&CatalogEntry> {
        self.entries.get(&(namespace.into(), name.into())).map(Arc::as_ref).filter(|entry| entry.object.is_some())
    }

    pub(crate) fn has_namespace(&self, namespace: &str) -> bool {
        let first = self.entries.get_next(&(namespace.into(), SmolStr::default()));
        first.is_some_and(|((found, _), _)| found == namespace)
    }

    /// The Services that have `address` as their own or, being headless, among their endpoints.
    pub(crate) fn at(&self, address: Ipv4Addr) -> impl Iterator<Item = &ServiceName> {
        let following = self.addresses.range((address, ServiceName::default())..);
        following.take_while(move |(found, _)| *found == address).map(|(_, name)| name)
    }

    /// The entries that are gone or different since `older`, as they were and as they are.
    pub(crate) fn changes_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = [Option<&'a CatalogEntry>; 2]> {
        older.entries.diff(&self.entries).map(|item| match item {
            DiffItem::Add(_, after) => [None, Some(&**after)],
            DiffItem::Update { old: (_, before), new: (_, after) } => [Some(&**before), Some(&**after)],
            DiffItem::Remove(_, before) => [Some(&**before), None],
        })
    }
}

/// The latest catalog. There is none until the cache has loaded, so nothing acts on a half-known cluster.
#[derive(Clone, Default)]
pub struct SharedCatalog(watch::Sender<Option<Catalog>>);

impl SharedCatalog {
    pub fn publish(&self, catalog: Catalog) {
        self.0.send_replace(Some(catalog));
    }

    pub fn latest(&self) -> Option<Catalog> {
        self.0.borrow().clone()
    }

    /// Yields at once, and then after each change.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        let mut receiver = self.0.subscribe();
        receiver.mark_changed();
        stream::unfold(receiver, async |mut receiver| Some((receiver.changed().await.ok()?, receiver)))
    }
}

pub(crate) async fn keep(context: ProxyContext) -> Result<(), Infallible> {
    let mut follower = context.runtime.cache.follow(|resource| Catalog::watches(resource) || policy::watches(resource));
    let mut catalog = Catalog::default();
    let mut changed = true;
    loop {
        let Deltas { deltas, cluster } = follower.next().await;
        for delta in deltas {
            changed |= catalog.apply(&delta, &context.settings.node_name);
        }
        changed |= catalog.note_policies(&cluster);
        if std::mem::take(&mut changed) {
            context.shared_catalog.publish(catalog.clone());
        }
    }
}
