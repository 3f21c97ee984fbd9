//! A pod goes where its volumes are, or where they can be had.

use super::{Context, Rules};
use crate::claims::Claims;
use crate::node::Node;
use crate::verdict::Fit;

pub fn prepare(context: &Context, rules: &mut Rules) {
    if context.pod.claims.is_empty() {
        return;
    }
    match Claims::of(context.pod, &context.cluster.snapshot) {
        Ok(claims) => rules.filter(move |node: &Node| claims.sources_on(node).map_or_else(Fit::Never, |_| Fit::Yes)),
        Err(reason) => rules.obstacle = Some(reason),
    }
}
