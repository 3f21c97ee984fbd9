//! Prefers a node that has the pod's images. An image that few nodes have counts for less, or they would get every pod.

use smol_str::{SmolStr, format_smolstr};

use super::{BEST, PluginContext, Rules, as_given};
use crate::node::Node;

/// Less than this is not worth a detour.
const MIN_BYTES: f64 = (23 << 20) as f64;
/// More than this for each container earns nothing further.
const MAX_BYTES: f64 = (1000 << 20) as f64;

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    let PluginContext { pod, cluster, .. } = context;
    let held = |name: SmolStr| {
        let holders = cluster.holders_of(&name);
        (holders > 0).then(|| (name, holders as f64 / cluster.nodes().len() as f64))
    };
    let images: Vec<_> = pod.images.iter().map(with_tag).filter_map(held).collect();
    let most = MAX_BYTES * pod.images.len() as f64;
    if !images.is_empty() {
        rules.score(1, as_given, move |node: &Node| {
            let present = images.iter().filter_map(|(name, share)| Some(*node.offer.images.get(name)? as f64 * share));
            ((present.sum::<f64>().clamp(MIN_BYTES, most) - MIN_BYTES) / (most - MIN_BYTES) * BEST as f64) as i64
        });
    }
}

fn with_tag(image: &SmolStr) -> SmolStr {
    if image.rfind(':') > image.rfind('/') { image.clone() } else { format_smolstr!("{image}:latest") }
}
