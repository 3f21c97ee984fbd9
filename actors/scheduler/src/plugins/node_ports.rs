//! A port of a node serves one pod.

use troupe_model::pod::HostPort;

use super::{Filter, PluginContext, Rules};
use crate::node::Node;
use crate::verdict::{ClusterChanges, Fit, Reason};

const TAKEN: Reason =
    Reason::fixed("node(s) didn't have free ports for the requested pod ports", ClusterChanges::POD_LEFT);

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    if !context.pod.host_ports.is_empty() {
        rules.filter(HostPorts(context.pod.host_ports.clone()));
    }
}

struct HostPorts(Vec<HostPort>);

impl HostPorts {
    fn taken_on(&self, node: &Node) -> impl Iterator<Item = &HostPort> {
        self.0.iter().filter(|port| node.load.host_ports.iter().any(|held| port.conflicts_with(held)))
    }
}

impl Filter for HostPorts {
    fn check(&self, node: &Node) -> Fit {
        if self.taken_on(node).next().is_some() { Fit::AfterPreemption(TAKEN) } else { Fit::Yes }
    }

    fn details(&self, node: &Node) -> Vec<String> {
        self.taken_on(node).map(|it| format!("has a pod on host port {}/{}", it.port, it.protocol)).collect()
    }
}
