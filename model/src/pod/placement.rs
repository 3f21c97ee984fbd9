//! Which nodes a pod may run on: taints, node selectors and host ports.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};
use smol_str::SmolStr;

use super::is_sidecar;
use crate::Selector;
use crate::selector::{LabelSet, Requirement};

/// A toleration without a key or an effect covers all keys or all effects.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let [key, effect, operator, value, tainted_with] =
        [&toleration.key, &toleration.effect, &toleration.operator, &toleration.value, &taint.value]
            .map(|text| text.as_deref().unwrap_or_default());
    (key.is_empty() || key == taint.key)
        && (effect.is_empty() || effect == taint.effect)
        && (operator == "Exists" || (matches!(operator, "" | "Equal") && value == tainted_with))
}

pub fn is_tolerated(spec: &PodSpec, taint: &Taint) -> bool {
    spec.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint))
}

/// The node's taints with one of `effects` that the pod does not tolerate.
pub fn untolerated<'a>(spec: &'a PodSpec, node: &'a Node, effects: &'a [&str]) -> impl Iterator<Item = &'a Taint> {
    let taints = node.spec.iter().flat_map(|node| node.taints.iter().flatten());
    taints.filter(|taint| effects.contains(&taint.effect.as_str()) && !is_tolerated(spec, taint))
}

/// Whether the node meets the pod's `nodeSelector` and required node affinity. For many nodes, keep a [`NodeFilter`].
pub fn matches_node(spec: &PodSpec, node: &Node) -> bool {
    NodeFilter::of_pod(spec).matches(node.metadata.name.as_deref().unwrap_or_default(), &node.metadata.labels)
}

/// One of `nodeSelectorTerms`. An empty one matches no node.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct NodeTerm {
    labels: Selector,
    /// About `metadata.name`, the only field that may be selected.
    name: Selector,
}

impl NodeTerm {
    pub fn matches(&self, name: &str, labels: &impl LabelSet) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && self.labels.matches(labels)
            && self.name.requirements().iter().all(|requirement| requirement.admits(Some(name)))
    }
}

/// A requirement that a node fails, and the value that it has instead.
pub type Unmet<'a> = (&'a Requirement, Option<&'a str>);

fn unmet<'a>(selector: &'a Selector, value: impl Fn(&str) -> Option<&'a str>) -> impl Iterator<Item = Unmet<'a>> {
    let found = selector.requirements().iter().map(move |requirement| (requirement, value(&requirement.key)));
    found.filter(|(requirement, value)| !requirement.admits(*value))
}

impl From<&NodeSelectorTerm> for NodeTerm {
    fn from(term: &NodeSelectorTerm) -> Self {
        let all = |list: &Option<Vec<NodeSelectorRequirement>>| {
            (list.iter().flatten())
                .map(|it| Requirement::expression(&it.key, &it.operator, it.values.iter().flatten()))
                .collect()
        };
        Self { labels: all(&term.match_expressions), name: all(&term.match_fields) }
    }
}

/// What a pod or a volume requires of a node's name and labels. The default requires nothing.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct NodeFilter {
    labels: Selector,
    any_of: Option<Vec<NodeTerm>>,
}

impl NodeFilter {
    pub fn of_pod(spec: &PodSpec) -> Self {
        let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        Self {
            labels: Selector::from_labels(spec.node_selector.iter().flatten()),
            ..required.map(Self::from).unwrap_or_default()
        }
    }

    pub fn matches(&self, name: &str, labels: &impl LabelSet) -> bool {
        self.labels.matches(labels)
            && self.any_of.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(name, labels)))
    }

    /// What the node fails. Of several terms, only the one that it comes closest to counts.
    pub fn unmet<'a>(&'a self, name: &'a str, labels: &'a impl LabelSet) -> impl Iterator<Item = Unmet<'a>> {
        let of_labels = move |selector| unmet(selector, move |key| labels.label(key));
        let terms = self.any_of.iter().flatten().filter(|term| !(term.labels.is_empty() && term.name.is_empty()));
        let of_terms = terms.map(|term| of_labels(&term.labels).chain(unmet(&term.name, |_| Some(name))).collect());
        of_labels(&self.labels).chain(of_terms.min_by_key(Vec::len).unwrap_or_default())
    }
}

impl From<&NodeSelector> for NodeFilter {
    fn from(selector: &NodeSelector) -> Self {
        let terms = selector.node_selector_terms.iter().map(NodeTerm::from).collect();
        Self { labels: Selector::default(), any_of: Some(terms) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub port: i32,
    pub protocol: SmolStr,
    /// `None` for all of the node's addresses.
    pub address: Option<IpAddr>,
}

impl HostPort {
    pub fn anywhere(port: i32, protocol: &str) -> Self {
        Self { port, protocol: protocol.into(), address: None }
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && self.address.zip(other.address).is_none_or(|(one, another)| one == another)
    }
}

/// The node's ports that the pod holds while it runs: those of its containers and sidecars.
pub fn host_ports(spec: &PodSpec) -> impl Iterator<Item = HostPort> {
    let sidecars = spec.init_containers.iter().flatten().filter(|container| is_sidecar(container));
    sidecars.chain(&spec.containers).flat_map(|container| container.ports.iter().flatten()).filter_map(|port| {
        Some(HostPort {
            port: port.host_port.filter(|number| *number > 0)?,
            protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
            address: (port.host_ip.as_ref())
                .and_then(|text| text.parse::<IpAddr>().ok())
                .filter(|address| !address.is_unspecified()),
        })
    })
}
