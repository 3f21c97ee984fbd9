//! A node as the scheduler sees it: what it offers, and the pods that hold a place on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as api, Taint};
use smol_str::SmolStr;
use troupe_model::meta::Labels;
use troupe_model::pod::{HostPort, Resources};
use troupe_model::{Key, Object};

use crate::template::SharedTemplate;
use crate::verdict::ClusterChanges;

#[derive(Clone, Debug)]
pub struct Node {
    /// Its position among the cluster's nodes.
    pub index: usize,
    pub name: SmolStr,
    pub offer: Offer,
    pub load: Load,
}

/// The parts of a Node object that matter here. A heartbeat changes none of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    /// Sizes in bytes, under each of an image's names.
    pub images: BTreeMap<SmolStr, i64>,
}

impl Offer {
    pub fn new(object: &Object, node: &api::Node) -> Self {
        let images = node.status.iter().flat_map(|status| status.images.iter().flatten()).flat_map(|image| {
            image.names.iter().flatten().map(|name| (name.into(), image.size_bytes.unwrap_or_default()))
        });
        Self {
            labels: object.meta.labels.clone(),
            taints: node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default(),
            cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
            allocatable: Resources::allocatable(node),
            images: images.collect(),
        }
    }

    pub fn changes_since(&self, older: &Self) -> ClusterChanges {
        let differences = [
            (self.labels != older.labels, ClusterChanges::NODE_LABELS),
            ((&self.taints, self.cordoned) != (&older.taints, older.cordoned), ClusterChanges::NODE_TAINTS),
            (self.allocatable != older.allocatable, ClusterChanges::NODE_ALLOCATABLE),
        ];
        differences
            .into_iter()
            .filter(|(differs, _)| *differs)
            .fold(ClusterChanges::default(), |all, (_, one)| all.with(one))
    }
}

/// Some pods, and their sums.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub pods: Arc<BTreeMap<Key, SharedTemplate>>,
    pub requests: Resources,
    pub expected_use: Resources,
    pub host_ports: Vec<HostPort>,
}

impl Load {
    pub fn add(&mut self, key: Key, pod: SharedTemplate) {
        self.requests += &pod.requests;
        self.expected_use += &pod.expected_use;
        self.host_ports.extend_from_slice(&pod.host_ports);
        Arc::make_mut(&mut self.pods).insert(key, pod);
    }

    pub fn remove(&mut self, key: &Key) -> Option<SharedTemplate> {
        let pod = Arc::make_mut(&mut self.pods).remove(key)?;
        self.requests -= &pod.requests;
        self.expected_use -= &pod.expected_use;
        for port in &pod.host_ports {
            if let Some(position) = self.host_ports.iter().position(|held| held == port) {
                self.host_ports.swap_remove(position);
            }
        }
        Some(pod)
    }
}
