//! Taints keep pods off a node, or make it the last resort. A node's pressure reaches the scheduler as taints too.

use k8s_openapi::api::core::v1::Taint;

use super::{BEST, Context, Rules, against_highest};
use crate::node::Node;
use crate::template::Template;
use crate::verdict::{Changes, Fit, Reason};

const TAINTED: Reason = Reason::fixed("node(s) had untolerated taint(s)", Changes::NODE_TAINTS);

pub fn prepare(context: &Context, rules: &mut Rules) {
    let pod = context.pod.clone();
    rules.filter(move |node: &Node| if repels(node, &pod) { Fit::Never(TAINTED) } else { Fit::Yes });
    let pod = context.pod.clone();
    rules.score(3, fewest_first, move |node: &Node| {
        node.offer.taints.iter().filter(|taint| is_a_wish(taint) && !pod.tolerates(taint)).count() as i64
    });
}

pub fn repels(node: &Node, pod: &Template) -> bool {
    node.offer.taints.iter().any(|taint| !is_a_wish(taint) && !pod.tolerates(taint))
}

fn is_a_wish(taint: &Taint) -> bool {
    taint.effect == "PreferNoSchedule"
}

fn fewest_first(counts: &mut [i64]) {
    against_highest(counts);
    counts.iter_mut().for_each(|score| *score = BEST - *score);
}
