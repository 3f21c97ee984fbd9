//! The nodes and the pods placed on them, kept up to date one change at a time.
//!
//! A pod is placed from the moment that a node is chosen for it, so bindings in flight are counted.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use smol_str::SmolStr;
use troupe_model::{Key, Snapshot};

use crate::node::{Load, Node, Offer};
use crate::template::{SharedTemplate, Template};
use crate::topology::{DomainCounts, Topologies};
use crate::verdict::ClusterChanges;

/// What grows with the number of pods is shared between copies.
#[derive(Clone, Default)]
pub struct Cluster {
    /// For the kinds that are read only now and then: PVCs, Services, disruption budgets.
    pub snapshot: Snapshot,
    nodes: Vec<Node>,
    indexes: HashMap<SmolStr, usize>,
    /// Pods bound to a name that no node has at present.
    strays: HashMap<SmolStr, Load>,
    node_of: imbl::OrdMap<Key, SmolStr>,
    /// How many pods of each template each node has.
    groups: HashMap<SharedTemplate, Arc<HashMap<SmolStr, i64>>>,
    /// Waiting pods, by the node on which room is being made for them.
    nominees: HashMap<SmolStr, BTreeMap<Key, SharedTemplate>>,
    nominations: HashMap<Key, SmolStr>,
    image_holders: HashMap<SmolStr, usize>,
    topologies: RefCell<Topologies>,
}

impl Cluster {
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(*self.indexes.get(name)?)
    }

    pub fn tally(&self, topology_key: &str) -> DomainCounts {
        self.topologies.borrow_mut().tally(topology_key, &self.nodes)
    }

    /// How many nodes have the image.
    pub fn holders_of(&self, image: &str) -> usize {
        self.image_holders.get(image).copied().unwrap_or_default()
    }

    /// Each template that has placed pods, with the nodes that they are on and how many on each.
    pub fn groups(&self) -> impl Iterator<Item = (&Template, impl Iterator<Item = (&Node, i64)>)> {
        self.groups.iter().map(|(template, counts)| {
            (&**template, counts.iter().filter_map(|(name, count)| Some((self.node(name)?, *count))))
        })
    }

    /// Adds, updates or removes a node. `None` if that changes nothing.
    pub fn set_node(&mut self, name: &SmolStr, offer: Option<Offer>) -> Option<ClusterChanges> {
        let known = self.indexes.get(name).and_then(|index| self.nodes.get_mut(*index));
        if known.as_ref().map(|node| &node.offer) == offer.as_ref() {
            return None;
        }
        for image in known.iter().flat_map(|node| node.offer.images.keys()) {
            if let Some(holders) = self.image_holders.remove(image).filter(|holders| *holders > 1) {
                self.image_holders.insert(image.clone(), holders - 1);
            }
        }
        for image in offer.iter().flat_map(|offer| offer.images.keys()) {
            *self.image_holders.entry(image.clone()).or_default() += 1;
        }
        let changes = match (known, offer) {
            (Some(node), Some(offer)) => {
                let older = std::mem::replace(&mut node.offer, offer);
                node.offer.changes_since(&older)
            }
            (None, Some(offer)) => {
                let index = self.nodes.len();
                let load = self.strays.remove(name).unwrap_or_default();
                self.indexes.insert(name.clone(), index);
                self.nodes.push(Node { index, name: name.clone(), offer, load });
                ClusterChanges::NODE_SET
            }
            (_, None) => {
                self.remove_node(name);
                ClusterChanges::NODE_SET
            }
        };
        if changes.overlaps(ClusterChanges::NODE_SET.with(ClusterChanges::NODE_LABELS)) {
            self.topologies.take();
        }
        Some(changes)
    }

    fn remove_node(&mut self, name: &SmolStr) {
        let Some(index) = self.indexes.remove(name) else { return };
        let removed = self.nodes.swap_remove(index);
        if let Some(moved) = self.nodes.get_mut(index) {
            moved.index = index;
            self.indexes.insert(moved.name.clone(), index);
        }
        if !removed.load.pods.is_empty() {
            self.strays.insert(removed.name, removed.load);
        }
    }

    /// The pod's node and template, if it is placed.
    pub fn place_of(&self, key: &Key) -> Option<(&SmolStr, &SharedTemplate)> {
        let name = self.node_of.get(key)?;
        let load = self.node(name).map(|node| &node.load).or_else(|| self.strays.get(name))?;
        Some((name, load.pods.get(key)?))
    }

    /// Places a pod that has no place.
    pub fn place(&mut self, key: &Key, pod: &SharedTemplate, name: &SmolStr) {
        *Arc::make_mut(self.groups.entry(pod.clone()).or_default()).entry(name.clone()).or_default() += 1;
        self.node_of.insert(key.clone(), name.clone());
        self.load_of(name).add(key.clone(), pod.clone());
    }

    /// Takes a pod off its node, and returns the node's name and the pod's template.
    pub fn unplace(&mut self, key: &Key) -> Option<(SmolStr, SharedTemplate)> {
        let name = self.node_of.remove(key)?;
        let pod = self.load_of(&name).remove(key)?;
        if self.strays.get(&name).is_some_and(|load| load.pods.is_empty()) {
            self.strays.remove(&name);
        }
        let counts = Arc::make_mut(self.groups.get_mut(&pod)?);
        if let Some(count) = counts.remove(&name).filter(|count| *count > 1) {
            counts.insert(name.clone(), count - 1);
        } else if counts.is_empty() {
            self.groups.remove(&pod);
        }
        Some((name, pod))
    }

    fn load_of(&mut self, name: &SmolStr) -> &mut Load {
        match self.indexes.get(name).and_then(|index| self.nodes.get_mut(*index)) {
            Some(node) => &mut node.load,
            None => self.strays.entry(name.clone()).or_default(),
        }
    }

    pub fn nomination_of(&self, key: &Key) -> Option<&SmolStr> {
        self.nominations.get(key)
    }

    /// The pods that are waiting for room on `node`.
    pub fn nominees(&self, node: &Node) -> Option<&BTreeMap<Key, SharedTemplate>> {
        self.nominees.get(&node.name)
    }

    /// Promises room on a node to a pod that has no such promise.
    pub fn nominate(&mut self, key: &Key, pod: &SharedTemplate, name: &SmolStr) {
        self.nominations.insert(key.clone(), name.clone());
        self.nominees.entry(name.clone()).or_default().insert(key.clone(), pod.clone());
    }

    /// Ends the pod's nomination, and returns the node's name.
    pub fn withdraw(&mut self, key: &Key) -> Option<SmolStr> {
        let name = self.nominations.remove(key)?;
        let nominees = self.nominees.get_mut(&name)?;
        nominees.remove(key);
        if nominees.is_empty() {
            self.nominees.remove(&name);
        }
        Some(name)
    }
}
