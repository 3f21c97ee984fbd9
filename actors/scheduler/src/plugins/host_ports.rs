//! A port of a node serves one pod.

use troupe_model::pod::HostPort;

use super::{Context, Filter, Rules};
use crate::node::Node;
use crate::verdict::{Changes, Fit, Reason};

const TAKEN: Reason = Reason::fixed("node(s) didn't have free ports for the requested pod ports", Changes::POD_LEFT);

pub fn prepare(context: &Context, rules: &mut Rules) {
    if !context.pod.host_ports.is_empty() {
        rules.filter(Ports(context.pod.host_ports.clone()));
    }
}

struct Ports(Vec<HostPort>);

impl Ports {
    fn taken_on(&self, node: &Node) -> impl Iterator<Item = &HostPort> {
        self.0.iter().filter(|port| node.load.host_ports.iter().any(|held| port.conflicts_with(held)))
    }
}

impl Filter for Ports {
    fn check(&self, node: &Node) -> Fit {
        if self.taken_on(node).next().is_some() { Fit::AfterPreemption(TAKEN) } else { Fit::Yes }
    }

    fn details(&self, node: &Node) -> Vec<String> {
        self.taken_on(node).map(|it| format!("has a pod on host port {}/{}", it.port, it.protocol)).collect()
    }
}
