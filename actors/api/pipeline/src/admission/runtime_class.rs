//! Gives a new pod the overhead and the placement rules of its RuntimeClass.

use k8s_openapi::api::node::v1::RuntimeClass;
use serde_json::Value;
use troupe_model::pod::Pod;
use troupe_model::{Json, Status};

use super::Attributes;
use crate::attempt::Attempt;

pub fn apply(attempt: &mut Attempt, change: &Attributes, pod: &mut Value) -> Result<(), Status> {
    if !change.creates::<Pod>() {
        return Ok(());
    }
    let spec = pod.slot("spec");
    let class = match spec["runtimeClassName"].as_str() {
        Some(name) => {
            let missing = || attempt.forbid(format_args!("pod rejected: RuntimeClass {name:?} not found"));
            attempt.cluster.find::<RuntimeClass>("", name).ok_or_else(missing)?.to_value()?
        }
        None => Value::Null,
    };
    match (&class["overhead"]["podFixed"], &spec["overhead"]) {
        (overhead, given) if given.is_null() || given == overhead => spec.set("overhead", overhead.clone()),
        (Value::Null, _) => {
            return Err(
                attempt.forbid("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead")
            );
        }
        _ => return Err(attempt.forbid("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")),
    }
    for (label, wanted) in class["scheduling"]["nodeSelector"].entries() {
        if let Some(given) = spec["nodeSelector"][label].as_str().filter(|given| wanted != given) {
            return Err(attempt.forbid(format_args!("conflict: runtimeClass.scheduling.nodeSelector[{label}] = {}; pod.spec.nodeSelector[{label}] = {given}", wanted.text())));
        }
        spec.slot("nodeSelector").set(label, wanted.clone());
    }
    for toleration in class["scheduling"]["tolerations"].items() {
        if !spec["tolerations"].items().contains(toleration) {
            spec.push("tolerations", toleration.clone());
        }
    }
    Ok(())
}
