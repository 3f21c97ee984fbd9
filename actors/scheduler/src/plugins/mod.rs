//! The placement rules, one to a file.
//!
//! A plugin is a function that looks at a template and adds the filters and scores that apply to it. What they answer
//! for a node is remembered, for all pods of the template, until that node's pods change. One whose answer depends on
//! the pods of other nodes has a [`Census`] instead, and is asked every time.

mod image_locality;
mod inter_pod_affinity;
mod inter_pod_affinity_score;
mod node_affinity;
mod node_ports;
mod node_resources_balanced_allocation;
mod node_resources_fit;
mod node_resources_score;
mod node_unschedulable;
mod node_volume_limits;
mod pod_topology_spread;
mod taint_toleration;
mod volume_binding;
mod volume_restrictions;

use crate::cluster::Cluster;
use crate::node::Node;
use crate::settings::Profile;
use crate::template::{SharedTemplate, Template};
use crate::verdict::{Fit, Reason};

/// A node is explained by the first filter that turns it down, so this order shows in messages.
const PLUGINS: &[(&str, Plugin)] = &[
    ("NodeUnschedulable", node_unschedulable::prepare),
    ("TaintToleration", taint_toleration::prepare),
    ("NodeAffinity", node_affinity::prepare),
    ("NodePorts", node_ports::prepare),
    ("NodeResourcesFit", node_resources_fit::prepare),
    ("VolumeRestrictions", volume_restrictions::prepare),
    ("NodeVolumeLimits", node_volume_limits::prepare),
    ("VolumeBinding", volume_binding::prepare),
    ("PodTopologySpread", pod_topology_spread::prepare),
    ("InterPodAffinity", inter_pod_affinity::prepare),
    ("InterPodAffinity", inter_pod_affinity_score::prepare),
    ("NodeResourcesFit", node_resources_score::prepare),
    ("NodeResourcesBalancedAllocation", node_resources_balanced_allocation::prepare),
    ("ImageLocality", image_locality::prepare),
];

type Plugin = fn(&PluginContext, &mut Rules);

/// The best score that a plugin can give, before its weight.
pub const BEST: i64 = 100;

pub struct PluginContext<'a> {
    pub pod: &'a SharedTemplate,
    pub cluster: &'a Cluster,
    pub profile: Profile,
}

/// Counts of the placed pods, which the framework keeps current: also while preemption tries pods' removal out.
pub trait Census {
    /// Whether pods of this template make any difference.
    fn concerns(&self, other: &Template) -> bool;

    /// `change` pods of a template that it concerns have come to `node`, or left it if negative.
    fn count(&mut self, other: &Template, node: &Node, change: i64, cluster: &Cluster);
}

pub trait Filter: Send {
    fn check(&self, node: &Node) -> Fit;

    /// What is wrong with a node that failed the check, in words that follow its name. Only `troupe why` asks.
    fn details(&self, node: &Node) -> Vec<String>;

    fn census(&mut self) -> Option<&mut dyn Census> {
        None
    }
}

pub trait Score: Send {
    fn score(&self, node: &Node) -> i64;

    fn census(&mut self) -> Option<&mut dyn Census> {
        None
    }
}

impl<F: Fn(&Node) -> i64 + Send> Score for F {
    fn score(&self, node: &Node) -> i64 {
        self(node)
    }
}

/// Brings the scores of the nodes that fit into the range from 0 to [`BEST`].
pub type Normalization = fn(&mut [i64]);

/// For scores that are in range already.
pub fn as_given(_: &mut [i64]) {}

/// The highest becomes the best, and the rest keep their proportion to it.
pub fn against_highest(scores: &mut [i64]) {
    if let Some(highest) = scores.iter().copied().max().filter(|highest| *highest > 0) {
        scores.iter_mut().for_each(|score| *score = *score * BEST / highest);
    }
}

pub struct Weighted {
    pub weight: i64,
    pub scale: Normalization,
    pub rule: Box<dyn Score>,
}

/// What the plugins ask of the nodes for one template.
#[derive(Default)]
pub struct Rules {
    /// Keeps the pod off every node.
    pub obstacle: Option<Reason>,
    pub filters: Vec<Box<dyn Filter>>,
    /// The name of each filter's plugin.
    pub authors: Vec<&'static str>,
    pub scores: Vec<Weighted>,
}

impl Rules {
    pub fn prepare(context: &PluginContext) -> Self {
        let mut rules = Self::default();
        for (name, plugin) in PLUGINS {
            plugin(context, &mut rules);
            rules.authors.resize(rules.filters.len(), name);
        }
        rules
    }

    fn filter(&mut self, rule: impl Filter + 'static) {
        self.filters.push(Box::new(rule));
    }

    fn score(&mut self, weight: i64, scale: Normalization, rule: impl Score + 'static) {
        self.scores.push(Weighted { weight, scale, rule: Box::new(rule) });
    }

    pub fn censuses(&mut self) -> impl Iterator<Item = &mut dyn Census> {
        let of_filters = self.filters.iter_mut().filter_map(|filter| filter.census());
        of_filters.chain(self.scores.iter_mut().filter_map(|score| score.rule.census()))
    }
}
