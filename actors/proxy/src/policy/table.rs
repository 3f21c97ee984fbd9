//! What the kernel holds of the policies, and the smallest change that brings it in line with a newer cluster. No I/O.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::RandomState;
use std::net::Ipv4Addr;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Namespace;
use smol_str::SmolStr;
use troupe_model::network_policy::{
    Connection, Direction, Endpoint, Party, Policy, Protocol, SYSTEM_NAMESPACE, address_of, enforced_line,
};
use troupe_model::pod::Pod;
use troupe_model::{Delta, Key, Object, Snapshot, pod};

use super::groups::{Group, Groups};
use super::rules::{self, Compiler};
use crate::nftables::{TableItem, TableItems};
use crate::{Catalog, Settings, dns};

#[derive(Default)]
pub struct PolicyTable {
    cluster: Snapshot,
    pod_cidrs: OrdMap<SmolStr, Ipv4Net>,
    /// By namespace and name.
    policies: HashMap<SmolStr, BTreeMap<SmolStr, Policy>>,
    /// The pods whose status has each address. One that has lost it may not have said so yet, so the last is believed.
    claimants: HashMap<Ipv4Addr, Vec<Arc<Object>>>,
    /// The namespace of the pod that each address stands for in `groups`.
    members: HashMap<Ipv4Addr, SmolStr>,
    /// This node's pods.
    local: BTreeMap<Ipv4Addr, LocalPod>,
    compiled: HashMap<(Key, Direction), CompiledPolicy>,
    groups: Groups,
    names: RandomState,
    items: TableItems,
}

struct LocalPod {
    key: Key,
    items: Vec<TableItem>,
    policies: Vec<(Key, Direction)>,
}

struct CompiledPolicy {
    chain: String,
    items: Vec<TableItem>,
    groups: Vec<Group>,
    uses: usize,
}

impl PolicyTable {
    pub fn advance(&mut self, catalog: &Catalog, settings: &Settings) -> String {
        self.follow_nodes(catalog, settings);
        let older = std::mem::replace(&mut self.cluster, catalog.policed.clone());
        let mut deltas = self.cluster.changes_since(&older, super::watches);
        deltas.sort_by_key(|delta| delta.revision);
        let touched: BTreeSet<_> = deltas.into_iter().flat_map(|delta| self.note(delta)).collect();
        // All are released first, so that a policy which has changed is compiled anew.
        touched.iter().for_each(|address| self.release(*address));
        touched.iter().for_each(|address| self.take_up(*address, settings));
        self.groups.sweep(&mut self.items);
        self.items.commit()
    }

    pub fn enforced(&self) -> String {
        let isolated = self.local.iter().filter(|(_, pod)| !pod.policies.is_empty());
        isolated.map(|(address, pod)| enforced_line(&pod.key, address) + "\n").collect()
    }

    fn follow_nodes(&mut self, catalog: &Catalog, settings: &Settings) {
        let older = std::mem::replace(&mut self.pod_cidrs, catalog.pod_cidrs.clone());
        let gateway = |(node, cidr): (&SmolStr, &Ipv4Net)| {
            rules::gateway(*cidr, settings.pod_cidr.trunc(), *node == settings.node_name)
        };
        for change in older.diff(&catalog.pod_cidrs).filter(|_| settings.own_bridge) {
            let (before, after) = match change {
                DiffItem::Add(node, cidr) => (None, Some((node, cidr))),
                DiffItem::Update { old, new } => (Some(old), Some(new)),
                DiffItem::Remove(node, cidr) => (Some((node, cidr)), None),
            };
            self.items.remove(before.into_iter().flat_map(gateway));
            self.items.add(after.into_iter().flat_map(gateway));
        }
    }

    /// Returns the addresses whose rules or groups the change may alter.
    fn note(&mut self, delta: Delta) -> Vec<Ipv4Addr> {
        let Delta { key, before, after, .. } = delta;
        let has_same_labels = before.as_ref().map(|it| &it.meta.labels) == after.as_ref().map(|it| &it.meta.labels);
        if key.is::<Pod>() {
            let [old, new] =
                [&before, &after].map(|side| side.as_deref().and_then(|pod| Some((address_of(pod)?, pod))));
            let [old_claim, new_claim] = [old, new].map(|side| side.map(|(address, pod)| (address, &pod.meta.uid)));
            if old_claim == new_claim && has_same_labels {
                return Vec::new();
            }
            let [old, new] = [old, new].map(|side| side.map(|(address, _)| address));
            if let Some(claimants) = old.and_then(|address| self.claimants.get_mut(&address)) {
                claimants.retain(|claimant| claimant.key != key);
            }
            if let Some((address, pod)) = new.zip(after) {
                self.claimants.entry(address).or_default().push(pod);
            }
            old.into_iter().chain(new).collect()
        } else if key.is::<Namespace>() {
            let labelled = self.groups.addresses_in(&key.name);
            let with_built_ins = self.local.keys().copied().filter(|_| key.name == SYSTEM_NAMESPACE);
            if has_same_labels { Vec::new() } else { labelled.chain(with_built_ins).collect() }
        } else {
            let policies = self.policies.entry(key.namespace.clone()).or_default();
            match after {
                Some(policy) => policies.insert(key.name, Policy::read(&policy)),
                None => policies.remove(&key.name),
            };
            if policies.is_empty() {
                self.policies.remove(&key.namespace);
            }
            self.local
                .iter()
                .filter(|(_, pod)| pod.key.namespace == key.namespace)
                .map(|(address, _)| *address)
                .collect()
        }
    }

    fn release(&mut self, address: Ipv4Addr) {
        if let Some(namespace) = self.members.remove(&address) {
            self.groups.leave(address, &namespace, &mut self.items);
        }
        let Some(LocalPod { items, policies, .. }) = self.local.remove(&address) else { return };
        self.items.remove(items);
        for policy in policies {
            let Entry::Occupied(mut compiled) = self.compiled.entry(policy) else { continue };
            compiled.get_mut().uses -= 1;
            if compiled.get().uses == 0 {
                let CompiledPolicy { items, groups, .. } = compiled.remove();
                self.items.remove(items);
                groups.into_iter().for_each(|group| self.groups.release(group));
            }
        }
    }

    fn take_up(&mut self, address: Ipv4Addr, settings: &Settings) {
        let Some(object) = self.claimants.get(&address).and_then(|claimants| claimants.last()) else {
            self.claimants.remove(&address);
            return;
        };
        let party = Party::new(object.clone(), &self.cluster);
        self.members.insert(address, object.key.namespace.clone());
        self.groups.join(address, party.clone(), &mut self.items);
        if party.pod.decoded().ok().and_then(pod::node_name) == Some(&settings.node_name) {
            let pod = self.isolate(address, &party, settings);
            self.items.add(pod.items.clone());
            self.local.insert(address, pod);
        }
    }

    fn isolate(&mut self, address: Ipv4Addr, party: &Party, settings: &Settings) -> LocalPod {
        let mut pod = LocalPod { key: party.pod.key.clone(), items: Vec::new(), policies: Vec::new() };
        let in_namespace = self.policies.get(&pod.key.namespace).into_iter().flat_map(BTreeMap::values);
        let selecting: Vec<_> = in_namespace.filter(|policy| policy.selects(&party.pod)).collect();
        let ingress = Party::ingress(&self.cluster);
        for direction in [Direction::Ingress, Direction::Egress] {
            let mut chains = Vec::new();
            for policy in &selecting {
                let Some(rules) = policy.rules(direction) else { continue };
                let compiled = self.compiled.entry((policy.key.clone(), direction)).or_insert_with(|| {
                    let mut groups = Vec::new();
                    let set_of = |group: Group| {
                        let name = self.groups.acquire(&group, &mut self.items);
                        groups.push(group);
                        name
                    };
                    let mut compiler = Compiler { names: &self.names, ingress: &ingress, set_of, items: Vec::new() };
                    let chain = compiler.policy(direction, rules);
                    let items = compiler.items;
                    self.items.add(items.clone());
                    CompiledPolicy { chain, items, groups, uses: 0 }
                });
                compiled.uses += 1;
                chains.push(compiled.chain.clone());
                pod.policies.push((policy.key.clone(), direction));
            }
            if !chains.is_empty() {
                let is_egress = direction == Direction::Egress;
                let first = if is_egress { dns_rules(party, &selecting, &self.cluster, settings) } else { Vec::new() };
                pod.items.extend(rules::pod(address, direction, first, &chains));
            }
        }
        pod
    }
}

fn dns_rules(party: &Party, policies: &[&Policy], cluster: &Snapshot, settings: &Settings) -> Vec<String> {
    let server = Party::dns(settings.cluster_dns, cluster);
    let allowed = [Protocol::Udp, Protocol::Tcp].into_iter().filter(|&protocol| {
        let query = Connection { from: Endpoint::Pod(party), to: Endpoint::Pod(&server), protocol, port: dns::PORT };
        query.ruling(Direction::Egress, policies.iter().copied()).allows()
    });
    rules::dns(settings.cluster_dns, allowed)
}
