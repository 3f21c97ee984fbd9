//! Taints keep pods off a node, or make it the last resort. A node's pressure reaches the scheduler as taints too.

use k8s_openapi::api::core::v1::Taint;

use super::{BEST, Filter, PluginContext, Rules, against_highest};
use crate::node::Node;
use crate::template::{SharedTemplate, Template};
use crate::verdict::{ClusterChanges, Fit, Reason};

const TAINTED: Reason = Reason::fixed("node(s) had untolerated taint(s)", ClusterChanges::NODE_TAINTS);

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    rules.filter(Tolerations(context.pod.clone()));
    let pod = context.pod.clone();
    rules.score(3, fewest_first, move |node: &Node| {
        node.offer.taints.iter().filter(|taint| is_a_wish(taint) && !pod.tolerates(taint)).count() as i64
    });
}

struct Tolerations(SharedTemplate);

impl Filter for Tolerations {
    fn check(&self, node: &Node) -> Fit {
        if repels(node, &self.0) { Fit::Never(TAINTED) } else { Fit::Yes }
    }

    fn details(&self, node: &Node) -> Vec<String> {
        let describe = |Taint { key, value, effect, .. }: &Taint| {
            let value: String = value.iter().filter(|it| !it.is_empty()).flat_map(|it| ["=", it]).collect();
            format!("has the taint {key}{value}:{effect}, which the pod does not tolerate")
        };
        repelling(node, &self.0).map(describe).collect()
    }
}

pub fn repels(node: &Node, pod: &Template) -> bool {
    repelling(node, pod).next().is_some()
}

fn repelling<'a>(node: &'a Node, pod: &Template) -> impl Iterator<Item = &'a Taint> {
    node.offer.taints.iter().filter(|taint| !is_a_wish(taint) && !pod.tolerates(taint))
}

fn is_a_wish(taint: &Taint) -> bool {
    taint.effect == "PreferNoSchedule"
}

fn fewest_first(counts: &mut [i64]) {
    against_highest(counts);
    counts.iter_mut().for_each(|score| *score = BEST - *score);
}
