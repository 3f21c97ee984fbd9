//! Gives a pod its node.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use troupe_model::kinds::Subresource;
use troupe_model::{Condition, FieldPath, Json, Key, Status};

use crate::admission::{self, AdmissionVerb};
use crate::attempt::{Attempt, Handled};
use crate::request::{Preconditions, Request};

pub async fn bind(attempt: &mut Attempt<'_>, body: &Value) -> Result<Handled, Status> {
    let mut binding = attempt.receive(body.clone())?;
    admission::admit(attempt, AdmissionVerb::Create, None, &mut binding).await?;
    let path = FieldPath::new("target");
    let target = &binding["target"];
    let errors = [
        (!matches!(target["kind"].text(), "" | "Node"))
            .then(|| path.child("kind").unsupported(&target["kind"], &["Node", "<empty>"])),
        target["name"].is_null().then(|| path.child("name").required("")),
    ];
    attempt.require_valid(&errors.into_iter().flatten().collect::<Vec<_>>())?;

    // The request may be for the `bindings` resource, so the pod is not found by the request's own key.
    let Request { assumed, .. } = attempt.request;
    let key = Key::of::<Pod>(&attempt.key.namespace, &attempt.key.name);
    let stored = attempt.cluster.get(&key).cloned().ok_or_else(|| Status::not_found(&key))?;
    let given = |field: &str| binding["metadata"][field].as_str().map(String::from);
    assumed.check(&key, &stored)?;
    Preconditions { uid: given("uid"), revision: given("resourceVersion") }.check(&key, &stored)?;

    let mut pod = stored.to_value()?;
    let obstacle = match pod["spec"]["nodeName"].as_str() {
        _ if stored.meta.is_deleting() => Some("is being deleted, cannot be assigned to a host".into()),
        Some(node) => Some(format!("is already assigned to node {node:?}")),
        None => pod["spec"]["schedulingGates"].items().first().map(|_| "has non-empty .spec.schedulingGates".into()),
    };
    if let Some(obstacle) = obstacle {
        let binding =
            troupe_model::Resource::new("", &format!("pods/{}", Subresource::Binding.name())).key("", &key.name);
        return Err(Status::conflict(&binding, format_args!("pod {} {obstacle}", key.name)));
    }
    pod.slot("spec").set("nodeName", target["name"].clone());
    for (name, value) in binding["metadata"]["annotations"].entries() {
        pod.slot("metadata").slot("annotations").set(name, value.clone());
    }
    set_pod_condition(&mut pod, "PodScheduled", "", "", attempt);
    attempt.store_also(&stored, troupe_model::Object::encode(&pod));
    Ok(Handled::success(201, "code", 201))
}

/// Makes a condition of `pod` true.
pub fn set_pod_condition(pod: &mut Value, kind: &'static str, reason: &str, message: &str, attempt: &Attempt) {
    Condition::new(kind, true, reason, message).set_in(pod.slot("status"), attempt.now);
    for condition in pod.slot("status").items_mut("conditions") {
        // The API writes this field even when it is empty.
        condition.slot("lastProbeTime");
    }
}
