//! Required pod affinity and anti-affinity. Anti-affinity binds both ways: a placed pod's terms keep newcomers out too.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::{Census, Context, Filter, Rules};
use crate::cluster::Cluster;
use crate::node::Node;
use crate::template::{Shared, Template};
use crate::terms::Term;
use crate::topology::Tally;
use crate::verdict::{Changes, Fit, Reason};

const MOVES: Changes = Changes::POD_LEFT.with(Changes::NODE_LABELS);
const ALONE: Reason = Reason::fixed("node(s) didn't match pod affinity rules", MOVES.with(Changes::POD_CAME));
const AVOIDS: Reason = Reason::fixed("node(s) didn't match pod anti-affinity rules", MOVES);
const AVOIDED: Reason = Reason::fixed("node(s) didn't satisfy existing pods anti-affinity rules", MOVES);

pub fn prepare(context: &Context, rules: &mut Rules) {
    let pod = context.pod.clone();
    let tallies = |terms: &[Term]| terms.iter().map(|term| context.cluster.tally(&term.topology_key)).collect();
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
    pod: Shared,
    /// For each affinity term.
    partners: Vec<Tally>,
    partners_anywhere: i64,
    own_partner: bool,
    /// For each anti-affinity term, the pods that it selects.
    rivals: Vec<Tally>,
    /// By topology key, the pods whose anti-affinity selects this one.
    objectors: BTreeMap<SmolStr, Tally>,
}

impl Filter for Neighbours {
    fn check(&self, node: &Node) -> Fit {
        // The first of a group of pods that all want each other must start somewhere.
        let first = self.own_partner && self.partners_anywhere == 0;
        let present = |tally: &Tally| tally.at(node).is_some_and(|count| count > 0);
        if !self.partners.iter().all(|tally| tally.at(node).is_some_and(|count| count > 0 || first)) {
            Fit::Never(ALONE)
        } else if self.rivals.iter().any(present) {
            Fit::AfterPreemption(AVOIDS)
        } else if self.objectors.values().any(present) {
            Fit::AfterPreemption(AVOIDED)
        } else {
            Fit::Yes
        }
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
        for Term { topology_key: key, .. } in other.terms.anti_affinity.iter().filter(|term| term.selects(&self.pod)) {
            self.objectors.entry(key.clone()).or_insert_with(|| cluster.tally(key)).add(node, change);
        }
    }
}
