//! Preferred pod affinity and anti-affinity: the pod's own, and that of placed pods towards it.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::{BEST, Census, PluginContext, Rules, Score};
use crate::cluster::Cluster;
use crate::node::Node;
use crate::template::{SharedTemplate, Template};
use crate::terms::AffinityTerm;
use crate::topology::DomainCounts;

/// A placed pod's required affinity draws a newcomer that it selects, as a preference of this weight would.
const REQUIRED_WEIGHT: i64 = 1;

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    rules.score(2, lowest_to_highest, Attraction { pod: context.pod.clone(), weights: BTreeMap::new() });
}

struct Attraction {
    pod: SharedTemplate,
    /// By topology key.
    weights: BTreeMap<SmolStr, DomainCounts>,
}

/// The terms of either pod that select the other, with their weights.
fn ties<'a>(pod: &'a Template, placed: &'a Template) -> impl Iterator<Item = (i64, &'a AffinityTerm)> {
    let preferences = |owner: &'a Template| owner.terms.preferences.iter().map(|(weight, term)| (*weight, term));
    let of_placed = preferences(placed).chain(placed.terms.affinity.iter().map(|term| (REQUIRED_WEIGHT, term)));
    preferences(pod).filter(|(_, term)| term.selects(placed)).chain(of_placed.filter(|(_, term)| term.selects(pod)))
}

impl Score for Attraction {
    fn score(&self, node: &Node) -> i64 {
        self.weights.values().filter_map(|tally| tally.at(node)).sum()
    }

    fn census(&mut self) -> Option<&mut dyn Census> {
        Some(self)
    }
}

impl Census for Attraction {
    fn concerns(&self, other: &Template) -> bool {
        ties(&self.pod, other).next().is_some()
    }

    fn count(&mut self, other: &Template, node: &Node, change: i64, cluster: &Cluster) {
        for (weight, AffinityTerm { topology_key: key, .. }) in ties(&self.pod, other) {
            self.weights.entry(key.clone()).or_insert_with(|| cluster.tally(key)).add(node, weight * change);
        }
    }
}

fn lowest_to_highest(scores: &mut [i64]) {
    let lowest = scores.iter().copied().min().unwrap_or_default();
    let range = scores.iter().copied().max().unwrap_or_default() - lowest;
    match range {
        0 => scores.fill(0),
        _ => scores.iter_mut().for_each(|score| *score = (*score - lowest) * BEST / range),
    }
}
