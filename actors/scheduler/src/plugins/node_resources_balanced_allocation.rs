//! Prefers the node whose CPU and memory would be equally full, so that neither is stranded.

use super::node_resources_score::shares;
use super::{BEST, PluginContext, Rules, as_given};
use crate::node::Node;

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    let pod = context.pod.clone();
    if pod.requests.cpu_millis == 0 && pod.requests.memory == 0 {
        return;
    }
    rules.score(1, as_given, move |node: &Node| {
        let mut shares = shares(&pod.requests, &node.load.requests, node);
        let deviation = shares.next().zip(shares.next()).map_or(0.0, |(cpu, memory)| (cpu - memory).abs() / 2.0);
        ((1.0 - deviation) * BEST as f64) as i64
    });
}
