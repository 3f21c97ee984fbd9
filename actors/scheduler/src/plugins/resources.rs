//! A pod's requests must fit what the node's other pods leave.

use smol_str::{SmolStr, format_smolstr};
use troupe_model::pod::{PODS, Resources};

use super::{Context, Rules};
use crate::node::Node;
use crate::verdict::{Changes, Fit, Reason};

pub fn prepare(context: &Context, rules: &mut Rules) {
    let pod = context.pod.clone();
    rules.filter(move |node: &Node| {
        let mut shortages = pod.requests.shortages(&node.load.requests, &node.offer.allocatable).map(describe);
        let Some(text) = shortages.next() else { return Fit::Yes };
        let reason = Reason { text, also: shortages.collect(), eased_by: Changes::NODE_ALLOCATABLE };
        if pod.requests.shortages(&Resources::default(), &node.offer.allocatable).any(|name| name != PODS) {
            Fit::Never(reason)
        } else {
            Fit::AfterPreemption(Reason { eased_by: reason.eased_by.with(Changes::POD_LEFT), ..reason })
        }
    });
}

fn describe(resource: &str) -> SmolStr {
    match resource {
        PODS => SmolStr::new_static("Too many pods"),
        other => format_smolstr!("Insufficient {other}"),
    }
}
