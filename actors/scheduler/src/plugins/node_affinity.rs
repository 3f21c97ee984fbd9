//! `nodeSelector` and node affinity, required and preferred.

use troupe_model::selector::{Operator, Requirement};

use super::{Filter, PluginContext, Rules, against_highest};
use crate::node::Node;
use crate::template::SharedTemplate;
use crate::verdict::{ClusterChanges, Fit, Reason};

const UNWANTED: Reason =
    Reason::fixed("node(s) didn't match Pod's node affinity/selector", ClusterChanges::NODE_LABELS);

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    rules.filter(Required(context.pod.clone()));
    if !context.pod.preferred_nodes.is_empty() {
        let pod = context.pod.clone();
        rules.score(2, against_highest, move |node: &Node| {
            let met = pod.preferred_nodes.iter().filter(|(_, term)| term.matches(&node.name, &node.offer.labels));
            met.map(|(weight, _)| weight).sum()
        });
    }
}

struct Required(SharedTemplate);

impl Filter for Required {
    fn check(&self, node: &Node) -> Fit {
        if self.0.required_nodes.matches(&node.name, &node.offer.labels) { Fit::Yes } else { Fit::Never(UNWANTED) }
    }

    fn details(&self, node: &Node) -> Vec<String> {
        let describe = |(wanted, found): (&Requirement, Option<&str>)| match (found, wanted.operator) {
            (Some(value), _) => format!("has {}={value}, and the pod needs {wanted}", wanted.key),
            (None, Operator::Equals | Operator::Exists) => format!("lacks the label {wanted}"),
            (None, _) => format!("lacks the label {}, and the pod needs {wanted}", wanted.key),
        };
        let unmet: Vec<_> = self.0.required_nodes.unmet(&node.name, &node.offer.labels).map(describe).collect();
        if unmet.is_empty() { vec!["is not selected by the pod's empty node affinity".into()] } else { unmet }
    }
}
