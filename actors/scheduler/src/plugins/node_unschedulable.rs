//! A cordoned node takes only the pods that tolerate its being so.

use k8s_openapi::api::core::v1::Taint;

use super::{Filter, PluginContext, Rules};
use crate::node::Node;
use crate::verdict::{ClusterChanges, Fit, Reason};

const CORDONED: Reason = Reason::fixed("node(s) were unschedulable", ClusterChanges::NODE_TAINTS);

pub fn prepare(context: &PluginContext, rules: &mut Rules) {
    let cordon =
        Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() };
    if !context.pod.tolerates(&cordon) {
        rules.filter(Cordon);
    }
}

struct Cordon;

impl Filter for Cordon {
    fn check(&self, node: &Node) -> Fit {
        if node.offer.cordoned { Fit::Never(CORDONED) } else { Fit::Yes }
    }

    fn details(&self, _: &Node) -> Vec<String> {
        vec!["is cordoned".into()]
    }
}
