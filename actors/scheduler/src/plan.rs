//! The rules for one template, with what they have answered so far: the work that its pods share.

use std::collections::VecDeque;

use troupe_model::Key;
use troupe_model::verdicts::Objection;

use crate::cluster::Cluster;
use crate::node::Node;
use crate::plugins::{PluginContext, Rules};
use crate::settings::Profile;
use crate::template::{SharedTemplate, Template};
use crate::verdict::{Fit, Unschedulable};

/// Each kept plan costs some memory for each node, and a little time whenever any pod is placed.
const MAX_PLANS: usize = 16;

/// A rule's answers by node. There are none for a rule with a census, whose answers do not keep.
struct Answers<T>(Vec<Option<T>>);

impl<T: Copy> Answers<T> {
    fn new(nodes: usize, keeps: bool) -> Self {
        Self(vec![None; if keeps { nodes } else { 0 }])
    }

    fn get(&mut self, node: &Node, ask: impl FnOnce() -> T) -> T {
        match self.0.get_mut(node.index) {
            Some(answer) => *answer.get_or_insert_with(ask),
            None => ask(),
        }
    }

    fn forget(&mut self, node: &Node) {
        if let Some(answer) = self.0.get_mut(node.index) {
            *answer = None;
        }
    }
}

pub struct TemplatePlan {
    pub pod: SharedTemplate,
    pub rules: Rules,
    /// The last refusal of a pod without a nomination, while nothing has changed since.
    pub refusal: Option<Unschedulable>,
    /// The positions of the filters that have a census.
    counting: Vec<usize>,
    /// Whether all the other filters pass.
    passes: Answers<bool>,
    scores: Vec<Answers<i64>>,
}

impl TemplatePlan {
    fn new(pod: &SharedTemplate, cluster: &Cluster, profile: Profile) -> Self {
        let mut rules = Rules::prepare(&PluginContext { pod, cluster, profile });
        for census in rules.censuses() {
            for (other, places) in cluster.groups() {
                if census.concerns(other) {
                    places.for_each(|(node, pods)| census.count(other, node, pods, cluster));
                }
            }
        }
        let nodes = cluster.nodes().len();
        let filters = rules.filters.iter_mut().enumerate();
        Self {
            pod: pod.clone(),
            refusal: None,
            counting: filters.filter_map(|(position, filter)| filter.census().map(|_| position)).collect(),
            passes: Answers::new(nodes, true),
            scores: rules.scores.iter_mut().map(|score| Answers::new(nodes, score.rule.census().is_none())).collect(),
            rules,
        }
    }

    /// Tells each census that a pod has come to `node` (+1) or left it (-1), in fact or for a trial.
    pub fn count(&mut self, other: &Template, node: &Node, change: i64, cluster: &Cluster) {
        for census in self.rules.censuses().filter(|census| census.concerns(other)) {
            census.count(other, node, change, cluster);
        }
    }

    fn first_objection(&self, node: &Node) -> Fit {
        self.rules.filters.iter().map(|filter| filter.check(node)).find(|fit| !fit.is_yes()).unwrap_or(Fit::Yes)
    }

    /// The verdict on `node` for the pod `key`, worked out afresh.
    ///
    /// Room that is promised to pods of the same or a higher priority is not free. Yet they may never come, so the pod
    /// must fit both with and without them.
    pub fn verdict(&mut self, key: &Key, node: &Node, cluster: &Cluster) -> Fit {
        let alone = self.first_objection(node);
        let priority = self.pod.priority;
        let Some(nominees) = cluster.nominees(node).filter(|_| alone.is_yes()) else { return alone };
        let ahead = || nominees.iter().filter(|(other, pod)| *other != key && pod.priority >= priority);
        let mut crowded = node.clone();
        for (other, pod) in ahead() {
            crowded.load.add(other.clone(), pod.clone());
            self.count(pod, node, 1, cluster);
        }
        let verdict = self.first_objection(&crowded);
        ahead().for_each(|(_, pod)| self.count(pod, node, -1, cluster));
        verdict
    }

    /// All that stands between the pod `key` and `node`. There is nothing exactly if the [`Self::verdict`] is yes.
    pub fn objections(&mut self, key: &Key, node: &Node, cluster: &Cluster) -> Vec<Objection> {
        let mut objections = Vec::new();
        for (filter, rule) in self.rules.filters.iter().zip(&self.rules.authors) {
            let preemption_could_help = match filter.check(node) {
                Fit::Yes => continue,
                fit => matches!(fit, Fit::AfterPreemption(_)),
            };
            let objection = |detail| Objection { rule: (*rule).into(), detail, preemption_could_help };
            objections.extend(filter.details(node).into_iter().map(objection));
        }
        if objections.is_empty() && !self.verdict(key, node, cluster).is_yes() {
            let detail = "keeps its room for a waiting pod of the same or a higher priority".into();
            objections.push(Objection { rule: "nominations".into(), detail, preemption_could_help: false });
        }
        objections
    }

    /// Whether the [`Self::verdict`] is yes, from remembered answers where they hold.
    pub fn fits(&mut self, key: &Key, node: &Node, cluster: &Cluster) -> bool {
        let filters = &self.rules.filters;
        let counting = &self.counting;
        let others = || filters.iter().enumerate().all(|(at, it)| counting.contains(&at) || it.check(node).is_yes());
        self.passes.get(node, others)
            && counting.iter().filter_map(|position| filters.get(*position)).all(|filter| filter.check(node).is_yes())
            && (cluster.nominees(node).is_none() || self.verdict(key, node, cluster).is_yes())
    }

    /// The candidate with the highest weighted score. Of equals, the first with the fewest pods.
    pub fn best<'a>(&mut self, candidates: &[&'a Node]) -> Option<&'a Node> {
        let mut totals = vec![0; candidates.len()];
        let mut scores = Vec::with_capacity(candidates.len());
        for (score, answers) in self.rules.scores.iter().zip(&mut self.scores) {
            scores.clear();
            scores.extend(candidates.iter().map(|node| answers.get(node, || score.rule.score(node))));
            (score.scale)(&mut scores);
            totals.iter_mut().zip(&scores).for_each(|(total, scaled)| *total += scaled * score.weight);
        }
        let highest = totals.iter().max()?;
        let equals = candidates.iter().zip(&totals).filter(|(_, total)| *total == highest);
        equals.map(|(node, _)| *node).min_by_key(|node| node.load.pods.len())
    }
}

/// The plans of the templates that were scheduled last. They hold until a node, a Service or storage changes.
#[derive(Default)]
pub struct Plans(VecDeque<TemplatePlan>);

impl Plans {
    pub fn get(&mut self, pod: &SharedTemplate, cluster: &Cluster, profile: Profile) -> &mut TemplatePlan {
        let kept = self.0.iter().position(|plan| plan.pod == *pod).and_then(|position| self.0.remove(position));
        self.0.truncate(MAX_PLANS - 1);
        self.0.push_front_mut(kept.unwrap_or_else(|| TemplatePlan::new(pod, cluster, profile)))
    }

    /// A pod has come to the node `name` (+1) or left it (-1).
    pub fn record(&mut self, pod: &Template, name: &str, change: i64, cluster: &Cluster) {
        let Some(node) = cluster.node(name) else { return };
        for plan in &mut self.0 {
            plan.count(pod, node, change, cluster);
            plan.passes.forget(node);
            plan.scores.iter_mut().for_each(|answers| answers.forget(node));
        }
        self.forget_refusals();
    }

    pub fn forget_refusals(&mut self) {
        self.0.iter_mut().for_each(|plan| plan.refusal = None);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
