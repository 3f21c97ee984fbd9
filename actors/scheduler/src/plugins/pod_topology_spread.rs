//! Topology spread. A pod with no constraints of its own is still spread from its Services' and its controller's pods.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{ReplicationController, Service};
use troupe_model::{Selector, Snapshot};

use super::{BEST, Census, Filter, PluginContext, Rules, Score, taint_toleration};
use crate::cluster::Cluster;
use crate::node::Node;
use crate::template::Template;
use crate::terms::{AffinityTerm, Spread};
use crate::topology::{DomainCounts, HOSTNAME, ZONE, domain_name};
use crate::verdict::{ClusterChanges, Fit, Reason};

const DEFAULT_SKEWS: [(&str, i64); 2] = [(HOSTNAME, 3), (ZONE, 5)];
const UNLABELLED: Reason = Reason::fixed(
    "node(s) didn't match pod topology spread constraints (missing required label)",
    ClusterChanges::NODE_LABELS,
);
const SKEWED: Reason = Reason::fixed(
    "node(s) didn't match pod topology spread constraints",
    ClusterChanges::POD_CAME
        .with(ClusterChanges::POD_LEFT)
        .with(ClusterChanges::NODE_LABELS)
        .with(ClusterChanges::NODE_TAINTS),
);
/// The score of a node that lacks a label. It ends up last.
const UNRANKED: i64 = -1;

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    let terms = &context.pod.terms;
    if !terms.required_spread.is_empty() {
        rules.filter(Spreading::new(context, &terms.required_spread, true));
    }
    if !terms.preferred_spread.is_empty() {
        rules.score(2, least_crowded_first, Spreading::new(context, &terms.preferred_spread, true));
    } else if terms.required_spread.is_empty() {
        let siblings = siblings(context.pod, &context.cluster.snapshot);
        let spread =
            |(key, skew)| Spread::new(AffinityTerm::within(&context.pod.namespace, Some(siblings.clone()), key), skew);
        if !siblings.is_empty() {
            rules.score(2, least_crowded_first, Spreading::new(context, &DEFAULT_SKEWS.map(spread), false));
        }
    }
}

/// Selects the pods that are in all of the pod's Services and under its controller.
fn siblings(pod: &Template, snapshot: &Snapshot) -> Selector {
    let of_controller = || {
        let owner = pod.controller.as_ref()?;
        let selector = ["spec", "selector"];
        match owner.kind.as_str() {
            "ReplicaSet" => snapshot.find::<ReplicaSet>(&pod.namespace, &owner.name),
            "StatefulSet" => snapshot.find::<StatefulSet>(&pod.namespace, &owner.name),
            "ReplicationController" => {
                let controller = snapshot.find::<ReplicationController>(&pod.namespace, &owner.name)?;
                return Some(Selector::from_json(&serde_json::json!({"matchLabels": controller.field(&selector)})));
            }
            _ => None,
        }
        .map(|controller| Selector::from_json(&controller.field(&selector)))
    };
    let of_services = (snapshot.all::<Service>(Some(&pod.namespace)))
        .filter_map(|service| service.decoded::<Service>().ok()?.spec.as_ref()?.selector.as_ref())
        .filter(|labels| labels.iter().all(|(name, value)| pod.labels.get(name) == Some(value)))
        .map(Selector::from_labels);
    of_services.chain(of_controller()).flat_map(|selector| selector.requirements().to_vec()).collect()
}

struct Spreading {
    constraints: Vec<Constraint>,
    /// Whether a node that lacks one of the topology labels is out altogether.
    needs_all_labels: bool,
}

struct Constraint {
    spread: Spread,
    selects_itself: bool,
    /// By node: whether its pods count.
    eligible: Vec<bool>,
    pods: DomainCounts,
    domains: usize,
    /// For each number of pods, how many of the domains have that many.
    levels: BTreeMap<i64, usize>,
    /// The pods in the emptiest domain, or 0 while there are too few domains.
    floor: i64,
    /// With more domains to choose from, each pod in one weighs more.
    weight: f64,
}

impl Spreading {
    fn new(context: &PluginContext, spreads: &[Spread], needs_all_labels: bool) -> Self {
        let PluginContext { pod, cluster, .. } = context;
        let tallies: Vec<_> = spreads.iter().map(|spread| cluster.tally(&spread.term.topology_key)).collect();
        let labelled = |node| !needs_all_labels || tallies.iter().all(|tally| tally.domain(node).is_some());
        let labelled: Vec<_> = cluster.nodes().iter().map(labelled).collect();
        let constraint = |(spread, pods): (&Spread, DomainCounts)| {
            let is_eligible = |(node, labelled): (&Node, &bool)| {
                *labelled
                    && (!spread.honours_node_affinity || pod.required_nodes.matches(&node.name, &node.offer.labels))
                    && !(spread.honours_taints && taint_toleration::repels(node, pod))
            };
            let eligible: Vec<_> = cluster.nodes().iter().zip(&labelled).map(is_eligible).collect();
            let mut seen = vec![false; pods.domains()];
            let domains = (cluster.nodes().iter().zip(&eligible))
                .filter_map(|(node, eligible)| pods.domain(node).filter(|_| *eligible))
                .filter(|domain| seen.get_mut(*domain).is_some_and(|seen| !std::mem::replace(seen, true)))
                .count();
            Constraint {
                spread: spread.clone(),
                selects_itself: spread.term.selects(pod),
                eligible,
                pods,
                domains,
                levels: [(0, domains)].into(),
                floor: 0,
                weight: (domains as f64 + 2.0).ln(),
            }
        };
        Self { constraints: spreads.iter().zip(tallies).map(constraint).collect(), needs_all_labels }
    }
}

impl Constraint {
    /// How far the node's domain would be ahead of the emptiest, with the pod in it.
    fn skew_with_pod_on(&self, node: &Node) -> Option<i64> {
        Some(self.pods.at(node)? + i64::from(self.selects_itself) - self.floor)
    }

    fn add(&mut self, node: &Node, change: i64) {
        if self.eligible.get(node.index) != Some(&true) {
            return;
        }
        let Some(level) = self.pods.add(node, change) else { return };
        if let Some(domains) = self.levels.remove(&(level - change)).filter(|domains| *domains > 1) {
            self.levels.insert(level - change, domains - 1);
        }
        *self.levels.entry(level).or_default() += 1;
        if self.domains >= self.spread.min_domains {
            self.floor = self.levels.keys().next().copied().unwrap_or_default();
        }
    }
}

impl Census for Spreading {
    fn concerns(&self, other: &Template) -> bool {
        self.constraints.iter().any(|constraint| constraint.spread.counts(other))
    }

    fn count(&mut self, other: &Template, node: &Node, change: i64, _: &Cluster) {
        for constraint in self.constraints.iter_mut().filter(|constraint| constraint.spread.counts(other)) {
            constraint.add(node, change);
        }
    }
}

impl Filter for Spreading {
    fn check(&self, node: &Node) -> Fit {
        for constraint in &self.constraints {
            match constraint.skew_with_pod_on(node) {
                None => return Fit::Never(UNLABELLED),
                Some(skew) if skew > constraint.spread.max_skew => return Fit::AfterPreemption(SKEWED),
                Some(_) => {}
            }
        }
        Fit::Yes
    }

    fn details(&self, node: &Node) -> Vec<String> {
        let describe = |constraint: &Constraint| {
            let Spread { term: AffinityTerm { topology_key: key, .. }, max_skew, .. } = &constraint.spread;
            match domain_name(node, key).zip(constraint.skew_with_pod_on(node)) {
                Some((domain, skew)) => (skew > *max_skew)
                    .then(|| format!("would bring the skew of {domain} to {skew}, and maxSkew is {max_skew}")),
                None => Some(format!("lacks the label {key}, over which the pod spreads")),
            }
        };
        self.constraints.iter().filter_map(describe).collect()
    }

    fn census(&mut self) -> Option<&mut dyn Census> {
        Some(self)
    }
}

impl Score for Spreading {
    /// How crowded the node's domains are. A larger allowed skew waters the differences down.
    fn score(&self, node: &Node) -> i64 {
        let mut crowding = 0.0;
        for Constraint { spread, pods, weight, .. } in &self.constraints {
            match pods.at(node) {
                Some(here) => crowding += here as f64 * weight + (spread.max_skew - 1) as f64,
                None if self.needs_all_labels => return UNRANKED,
                None => {}
            }
        }
        (crowding + 0.5) as i64
    }

    fn census(&mut self) -> Option<&mut dyn Census> {
        Some(self)
    }
}

fn least_crowded_first(scores: &mut [i64]) {
    let ranked = || scores.iter().copied().filter(|score| *score != UNRANKED);
    let least = ranked().min().unwrap_or_default();
    let most = ranked().max().unwrap_or_default();
    for score in scores {
        *score = match *score {
            UNRANKED => 0,
            _ if most == 0 => BEST,
            crowding => BEST * (most + least - crowding) / most,
        };
    }
}
