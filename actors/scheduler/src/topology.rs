//! Domains, such as zones: the nodes that share a label's value. They are numbered, so a rule's check is two look-ups.

use std::collections::HashMap;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::node::Node;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

struct Topology {
    /// By node. `None` if the node lacks the label.
    domain_of: Vec<Option<u32>>,
    domains: usize,
}

/// The numbering for each label in use. It holds until a node comes, goes or is relabelled.
#[derive(Clone, Default)]
pub struct Topologies(HashMap<SmolStr, Arc<Topology>>);

impl Topologies {
    /// Users choose the labels, so there is a limit to how many are remembered.
    const MAX: usize = 64;

    /// Zero for each value of the label `key`.
    pub fn tally(&mut self, key: &str, nodes: &[Node]) -> DomainCounts {
        if self.0.len() >= Self::MAX {
            self.0.clear();
        }
        let topology = self.0.entry(key.into()).or_insert_with(|| {
            let mut numbers = HashMap::new();
            let number = |node| {
                let next = numbers.len() as u32;
                Some(*numbers.entry(label(node, key)?).or_insert(next))
            };
            Arc::new(Topology { domain_of: nodes.iter().map(number).collect(), domains: numbers.len() })
        });
        DomainCounts { counts: vec![0; topology.domains], topology: topology.clone() }
    }
}

fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.offer.labels.get(key)
}

/// Such as `topology.kubernetes.io/zone=east`, if the node has the label.
pub fn domain_name(node: &Node, key: &str) -> Option<String> {
    Some(format!("{key}={}", label(node, key)?))
}

/// A number for each domain.
pub struct DomainCounts {
    topology: Arc<Topology>,
    counts: Vec<i64>,
}

impl DomainCounts {
    pub fn domain(&self, node: &Node) -> Option<usize> {
        self.topology.domain_of.get(node.index).copied().flatten().map(|domain| domain as usize)
    }

    pub fn domains(&self) -> usize {
        self.counts.len()
    }

    /// The number of the node's domain, if it is in one.
    pub fn at(&self, node: &Node) -> Option<i64> {
        self.counts.get(self.domain(node)?).copied()
    }

    /// Adds to the number of the node's domain, if it is in one, and returns the sum.
    pub fn add(&mut self, node: &Node, amount: i64) -> Option<i64> {
        let domain = self.domain(node)?;
        let count = self.counts.get_mut(domain)?;
        *count += amount;
        Some(*count)
    }
}
