//! Prefers the emptiest node, or the fullest, by CPU and memory.

use troupe_model::pod::{CPU, MEMORY, Resources};

use super::{BEST, PluginContext, Rules, as_given};
use crate::node::Node;
use crate::settings::Strategy;

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    let pod = context.pod.clone();
    let strategy = context.profile.strategy;
    rules.score(1, as_given, move |node: &Node| {
        let scores = shares(&pod.expected_use, &node.load.expected_use, node).map(|share| match strategy {
            Strategy::LeastAllocated => 1.0 - share,
            Strategy::MostAllocated => share,
        });
        let (sum, count) = scores.fold((0, 0), |(sum, count), score| (sum + (score * BEST as f64) as i64, count + 1));
        sum / count.max(1)
    });
}

/// How full the node's CPU and its memory would be, from 0 to 1. A resource that it lacks is left out.
pub fn shares<'a>(need: &'a Resources, used: &'a Resources, node: &'a Node) -> impl Iterator<Item = f64> {
    [CPU, MEMORY].into_iter().filter_map(|name| {
        let capacity = node.offer.allocatable.get(name);
        (capacity > 0).then(|| ((used.get(name) + need.get(name)) as f64 / capacity as f64).min(1.0))
    })
}
