//! `nodeSelector` and node affinity, required and preferred.

use super::{Context, Rules, against_highest};
use crate::node::Node;
use crate::verdict::{Changes, Fit, Reason};

const UNWANTED: Reason = Reason::fixed("node(s) didn't match Pod's node affinity/selector", Changes::NODE_LABELS);

pub fn prepare(context: &Context, rules: &mut Rules) {
    let pod = context.pod.clone();
    rules.filter(move |node: &Node| {
        if pod.required_nodes.matches(&node.name, &node.offer.labels) { Fit::Yes } else { Fit::Never(UNWANTED) }
    });
    if !context.pod.preferred_nodes.is_empty() {
        let pod = context.pod.clone();
        rules.score(2, against_highest, move |node: &Node| {
            let met = pod.preferred_nodes.iter().filter(|(_, term)| term.matches(&node.name, &node.offer.labels));
            met.map(|(weight, _)| weight).sum()
        });
    }
}
