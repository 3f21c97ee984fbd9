//! Nodes that are away, or short of something.

use std::sync::Arc;

use troupe_model::{Json, Object, condition};

use super::{Examiner, Severity, Trouble, reported};

const SHORTAGES: [(&str, &str); 3] =
    [("DiskPressure", "disk space"), ("MemoryPressure", "memory"), ("PIDPressure", "process IDs")];

pub fn examine(_: &Examiner, node: &Arc<Object>) -> Option<Trouble> {
    let status = node.field(&["status"]);
    let ready = condition::find(&status, "Ready");
    let look = "Run `sudo troupe status` on that host.";
    match ready["status"].text() {
        "True" => {}
        "False" => return Some(reported(node, "is not ready", ready).advising(look)),
        "Unknown" => return Some(reported(node, "has stopped reporting", ready).advising(look)),
        _ => {
            return Some(
                Trouble::new(node, "NeverReported", "has never reported").advising(look).rated(Severity::Transient),
            );
        }
    }
    if let Some((name, what)) = SHORTAGES.into_iter().find(|(name, _)| condition::holds(&status, name)) {
        let trouble = reported(node, format!("is short of {what}, and evicts pods"), condition::find(&status, name));
        return Some(trouble.advising(format!("Free some {what} on that host.")));
    }
    let cordoned = || Trouble::new(node, "Cordoned", "is cordoned, and takes no new pods").rated(Severity::Intended);
    node.field(&["spec", "unschedulable"]).flag().then(cordoned)
}
