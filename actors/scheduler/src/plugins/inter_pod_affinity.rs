//! Required pod affinity and anti-affinity. Anti-affinity binds both ways: a placed pod's terms keep newcomers out too.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::{Census, Filter, PluginContext, Rules};
use crate::cluster::Cluster;
use crate::node::Node;
use crate::template::{SharedTemplate, Template};
use crate::terms::AffinityTerm;
use crate::topology::{DomainCounts, domain_name};
use crate::verdict::{ClusterChanges, Fit, Reason};

const MOVES: ClusterChanges = ClusterChanges::POD_LEFT.with(ClusterChanges::NODE_LABELS);
const ALONE: Reason = Reason::fixed("node(s) didn't match pod affinity rules", MOVES.with(ClusterChanges::POD_CAME));
const AVOIDS: Reason = Reason::fixed("node(s) didn't match pod anti-affinity rules", MOVES);
const AVOIDED: Reason = Reason::fixed("node(s) didn't satisfy existing pods anti-affinity rules", MOVES);

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    let pod = context.pod.clone();
    let tallies = |terms: &[AffinityTerm]| terms.iter().map(|term| context.cluster.tally(&term.topology_key)).collect();
    rules.filter(Neighbours {
        partners: tallies(&pod.terms.affinity),
        partners_anywhere: 0,
        own_partner: is_partner(&pod, &pod),
        rivals: tallies(&pod.terms.anti_affinity),
        objectors: BTreeMap::new(),
        pod,
    });
}

/// A partner is one pod that meets all of the affinity terms.
fn is_partner(pod: &Template, other: &Template) -> bool {
    !pod.terms.affinity.is_empty() && pod.terms.affinity.iter().all(|term| term.selects(other))
}

struct Neighbours {
    pod: SharedTemplate,
    /// For each affinity term.
    partners: Vec<DomainCounts>,
    partners_anywhere: i64,
    own_partner: bool,
    /// For each anti-affinity term, the pods that it selects.
    rivals: Vec<DomainCounts>,
    /// By topology key, the pods whose anti-affinity selects this one.
    objectors: BTreeMap<SmolStr, DomainCounts>,
}

impl Neighbours {
    /// The affinity terms that `node` does not meet.
    fn lonely_terms(&self, node: &Node) -> impl Iterator<Item = &AffinityTerm> {
        // The first of a group of pods that all want each other must start somewhere.
        let first = self.own_partner && self.partners_anywhere == 0;
        let terms = self.pod.terms.affinity.iter().zip(&self.partners);
        terms.filter(move |(_, tally)| !tally.at(node).is_some_and(|count| count > 0 || first)).map(|(term, _)| term)
    }

    /// The anti-affinity terms that `node` breaks.
    fn crowded_terms(&self, node: &Node) -> impl Iterator<Item = &AffinityTerm> {
        let terms = self.pod.terms.anti_affinity.iter().zip(&self.rivals);
        terms.filter(|(_, tally)| tally.at(node) > Some(0)).map(|(term, _)| term)
    }

    /// The topology keys by which `node` is near a pod that avoids this one.
    fn objecting_keys(&self, node: &Node) -> impl Iterator<Item = &SmolStr> {
        self.objectors.iter().filter(|(_, tally)| tally.at(node) > Some(0)).map(|(key, _)| key)
    }
}

impl Filter for Neighbours {
    fn check(&self, node: &Node) -> Fit {
        if self.lonely_terms(node).next().is_some() {
            Fit::Never(ALONE)
        } else if self.crowded_terms(node).next().is_some() {
            Fit::AfterPreemption(AVOIDS)
        } else if self.objecting_keys(node).next().is_some() {
            Fit::AfterPreemption(AVOIDED)
        } else {
            Fit::Yes
        }
    }

    fn details(&self, node: &Node) -> Vec<String> {
        let lonely = self.lonely_terms(node).map(|term| match domain_name(node, &term.topology_key) {
            Some(domain) => format!("has no {term} in {domain}, which the pod must be near"),
            None => format!("lacks the label {}, which the pod's affinity needs", term.topology_key),
        });
        let crowded = self.crowded_terms(node).filter_map(|term| {
            Some(format!("has a {term} in {}, which the pod avoids", domain_name(node, &term.topology_key)?))
        });
        let objecting = self.objecting_keys(node).filter_map(|key| {
            Some(format!("has a pod in {} whose anti-affinity selects this one", domain_name(node, key)?))
        });
        lonely.chain(crowded).chain(objecting).collect()
    }

    fn census(&mut self) -> Option<&mut dyn Census> {
        Some(self)
    }
}

impl Census for Neighbours {
    fn concerns(&self, other: &Template) -> bool {
        let avoids = |one: &Template, another| one.terms.anti_affinity.iter().any(|term| term.selects(another));
        is_partner(&self.pod, other) || avoids(&self.pod, other) || avoids(other, &self.pod)
    }

    fn count(&mut self, other: &Template, node: &Node, change: i64, cluster: &Cluster) {
        if is_partner(&self.pod, other) {
            for tally in &mut self.partners {
                self.partners_anywhere += tally.add(node, change).map_or(0, |_| change);
            }
        }
        for (term, tally) in self.pod.terms.anti_affinity.iter().zip(&mut self.rivals) {
            if term.selects(other) {
                tally.add(node, change);
            }
        }
        for AffinityTerm { topology_key: key, .. } in
            other.terms.anti_affinity.iter().filter(|term| term.selects(&self.pod))
        {
            self.objectors.entry(key.clone()).or_insert_with(|| cluster.tally(key)).add(node, change);
        }
    }
}
