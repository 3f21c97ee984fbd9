//! A cordoned node takes only the pods that tolerate its being so.

use k8s_openapi::api::core::v1::Taint;

use super::{Context, Filter, Rules};
use crate::node::Node;
use crate::verdict::{Changes, Fit, Reason};

const CORDONED: Reason = Reason::fixed("node(s) were unschedulable", Changes::NODE_TAINTS);

pub fn prepare(context: &Context, rules: &mut Rules) {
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
