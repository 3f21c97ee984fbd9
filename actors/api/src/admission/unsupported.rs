//! Warns of what Troupe stores and does not act on. Each entry has a row in docs/compatibility.md.

use serde_json::Value;
use troupe_model::{Json, Status};

use super::Change;
use crate::pipeline::Attempt;

/// Kinds that nothing acts on.
const KINDS: &[&str] = &[
    "CSIStorageCapacity",
    "DeviceClass",
    "FlowSchema",
    "IPAddress",
    "NetworkPolicy",
    "PriorityLevelConfiguration",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "ResourceSlice",
    "ServiceCIDR",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "VolumeAttributesClass",
];

/// Fields that nothing acts on, by kind. `*` is each item of a list, and `=` names the one value that is meant.
const FIELDS: &[(&str, &str)] = &[
    ("APIService", "spec.service"),
    ("HorizontalPodAutoscaler", "spec.metrics.*.external"),
    ("HorizontalPodAutoscaler", "spec.metrics.*.object"),
    ("HorizontalPodAutoscaler", "spec.metrics.*.pods"),
    ("PersistentVolume", "spec.persistentVolumeReclaimPolicy=Recycle"),
];

/// The same for a pod's spec, wherever it stands.
const POD_FIELDS: &[&str] = &["hostUsers=false", "resourceClaims"];

pub fn warn(attempt: &mut Attempt, change: &Change, object: &Value) -> Result<(), Status> {
    let served = &attempt.request.served;
    if change.is_write() && served.custom.is_none() {
        attempt.warnings.extend(
            ignored(&served.kind.name, object).map(|what| format!("{what} is stored, but Troupe does not act on it")),
        );
    }
    Ok(())
}

fn ignored<'a>(kind: &'a str, object: &'a Value) -> impl Iterator<Item = String> {
    let own =
        FIELDS.iter().filter(move |(of, path)| *of == kind && is_set(object, path)).map(|(_, path)| (*path).to_owned());
    let in_pod = troupe_rules::pod_spec(kind, object)
        .into_iter()
        .flat_map(|(_, spec)| POD_FIELDS.iter().filter(|path| is_set(spec, path)));
    KINDS
        .contains(&kind)
        .then(|| format!("a {kind}"))
        .into_iter()
        .chain(own)
        .chain(in_pod.map(|path| format!("the pod's spec.{path}")))
}

fn is_set(value: &Value, path: &str) -> bool {
    match (path.split_once('.'), path.split_once('=')) {
        _ if value.is_null() => false,
        (Some(("*", rest)), _) => value.items().iter().any(|item| is_set(item, rest)),
        (Some((field, rest)), _) => is_set(&value[field], rest),
        (None, Some((field, meant))) => {
            value[field] == meant || value[field].as_bool().is_some_and(|flag| meant.parse() == Ok(flag))
        }
        (None, None) => !value[path].is_null(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_set_is_warned_of() {
        let workload = |spec| json!({"spec": {"template": {"spec": spec}}});
        let warned = |kind, object: Value| ignored(kind, &object).collect::<Vec<_>>();
        assert_eq!(warned("Deployment", workload(json!({"hostUsers": false}))), ["the pod's spec.hostUsers=false"]);
        assert_eq!(warned("Deployment", workload(json!({"hostUsers": true}))), [""; 0]);
        assert_eq!(warned("NetworkPolicy", json!({})), ["a NetworkPolicy"]);
    }
}
