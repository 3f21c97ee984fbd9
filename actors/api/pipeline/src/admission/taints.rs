//! Keeps pods off a node until it is ready, and on it through a short outage.

use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{Value, json};
use troupe_model::{Json, Status};

use super::Attributes;
use crate::attempt::Attempt;

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const TOLERATED_SECONDS: i64 = 300;

pub fn taint_new_node(_: &mut Attempt, change: &Attributes, node: &mut Value) -> Result<(), Status> {
    let is_it = |taint: &Value| taint["key"] == NOT_READY && taint["effect"] == "NoSchedule";
    if change.creates::<Node>() && !node["spec"]["taints"].items().iter().any(is_it) {
        node.slot("spec").push("taints", json!({"key": NOT_READY, "effect": "NoSchedule"}));
    }
    Ok(())
}

pub fn tolerate_brief_outages(_: &mut Attempt, change: &Attributes, pod: &mut Value) -> Result<(), Status> {
    for key in [NOT_READY, UNREACHABLE].into_iter().filter(|_| change.writes::<Pod>()) {
        let covers = |found: &Value| {
            [key, ""].contains(&found["key"].text()) && matches!(found["effect"].text(), "NoExecute" | "")
        };
        if !pod["spec"]["tolerations"].items().iter().any(covers) {
            let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": TOLERATED_SECONDS});
            pod.slot("spec").push("tolerations", toleration);
        }
    }
    Ok(())
}
