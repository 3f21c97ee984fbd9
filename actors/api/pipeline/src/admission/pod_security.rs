//! Holds pods to the Pod Security level of their namespace, and warns of workloads and pods that would fall short.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use serde_json::Value;
use troupe_kinds::pod_security::{Level, Mode, Policy, describe, label_errors, violations};
use troupe_model::kinds::Subresource;
use troupe_model::{Json, Status};

use super::{AdmissionVerb, Attributes};
use crate::attempt::Attempt;

const MAX_PODS_CHECKED: usize = 3000;

pub fn enforce(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    if change.writes::<Namespace>() {
        return check_namespace(attempt, change.old, object);
    }
    let concerned = change.is_write() || change.subresource == Some(Subresource::EphemeralContainers);
    let Some((metadata, spec)) = attempt.request.served.declaration.pod_spec(object).filter(|_| concerned) else {
        return Ok(());
    };
    let is_pod = change.resource.is::<Pod>();
    // A pod that runs already can still be relabelled, scaled away and deleted, whatever the level has become.
    if is_pod
        && change.verb == AdmissionVerb::Update
        && change.old.is_some_and(|old| images(&old["spec"]).eq(images(spec)))
    {
        return Ok(());
    }
    let Some(namespace) = attempt.cluster.find::<Namespace>("", &attempt.key.namespace) else { return Ok(()) };
    let labels = Value::from_iter(namespace.meta.labels.iter().filter(|(name, _)| name.starts_with("pod-security.")));
    let shortfall = |mode| {
        let policy = Policy::of(&labels, mode);
        Some(violations(policy, metadata, spec))
            .filter(|found| !found.is_empty())
            .map(|found| format!("PodSecurity \"{policy}\": {}", describe(&found)))
    };
    if let Some(shortfall) = is_pod.then(|| shortfall(Mode::Enforce)).flatten() {
        return Err(attempt.forbid(format_args!("violates {shortfall}")));
    }
    attempt.warnings.extend(shortfall(Mode::Warn).map(|shortfall| format!("would violate {shortfall}")));
    Ok(())
}

fn images(spec: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers", "ephemeralContainers"]
        .into_iter()
        .flat_map(|list| spec[list].items())
        .map(|container| &container["image"])
}

fn check_namespace(attempt: &mut Attempt, old: Option<&Value>, namespace: &Value) -> Result<(), Status> {
    let before = old.map_or(&Value::Null, |old| &old["metadata"]["labels"]);
    let labels = &namespace["metadata"]["labels"];
    attempt.require_valid(&label_errors(labels))?;
    let policy = Policy::of(labels, Mode::Enforce);
    if policy.level == Level::Privileged || policy == Policy::of(before, Mode::Enforce) {
        return Ok(());
    }
    let mut offenders = BTreeMap::<String, Vec<&str>>::new();
    for pod in attempt.cluster.all::<Pod>(Some(&attempt.key.name)).take(MAX_PODS_CHECKED) {
        let reasons: Vec<_> = violations(policy, &pod.field(&["metadata"]), &pod.field(&["spec"]))
            .iter()
            .map(|found| found.reason)
            .collect();
        if !reasons.is_empty() {
            offenders.entry(reasons.join(", ")).or_default().push(&pod.key.name);
        }
    }
    if !offenders.is_empty() {
        attempt.warnings.push(format!(
            "existing pods in namespace {:?} violate the new PodSecurity enforce level \"{policy}\"",
            attempt.key.name
        ));
    }
    attempt.warnings.extend(offenders.iter().map(|(reasons, pods)| match pods.len() - 1 {
        0 => format!("{}: {reasons}", pods[0]),
        1 => format!("{} (and 1 other pod): {reasons}", pods[0]),
        others => format!("{} (and {others} other pods): {reasons}", pods[0]),
    }));
    Ok(())
}
