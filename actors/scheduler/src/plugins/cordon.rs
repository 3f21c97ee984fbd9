//! A cordoned node takes only the pods that tolerate its being so.

use k8s_openapi::api::core::v1::Taint;

use super::{Context, Rules};
use crate::node::Node;
use crate::verdict::{Changes, Fit, Reason};

const CORDONED: Reason = Reason::fixed("node(s) were unschedulable", Changes::NODE_TAINTS);

pub fn prepare(context: &Context, rules: &mut Rules) {
    let cordon =
        Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() };
    if !context.pod.tolerates(&cordon) {
        rules.filter(|node: &Node| if node.offer.cordoned { Fit::Never(CORDONED) } else { Fit::Yes });
    }
}
