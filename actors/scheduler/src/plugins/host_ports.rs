//! A port of a node serves one pod.

use super::{Context, Rules};
use crate::node::Node;
use crate::verdict::{Changes, Fit, Reason};

const TAKEN: Reason = Reason::fixed("node(s) didn't have free ports for the requested pod ports", Changes::POD_LEFT);

pub fn prepare(context: &Context, rules: &mut Rules) {
    let wanted = context.pod.host_ports.clone();
    if !wanted.is_empty() {
        rules.filter(move |node: &Node| {
            let taken = node.load.host_ports.iter().any(|held| wanted.iter().any(|port| port.conflicts_with(held)));
            if taken { Fit::AfterPreemption(TAKEN) } else { Fit::Yes }
        });
    }
}
