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
    ("CSIDriver", "spec.requiresRepublish=true"),
    ("CSIDriver", "spec.seLinuxMount=true"),
    ("CSIDriver", "spec.storageCapacity=true"),
    ("CSIDriver", "spec.tokenRequests"),
    ("CSINode", "spec.drivers.*.allocatable"),
    ("EndpointSlice", "addressType=IPv6"),
    ("HorizontalPodAutoscaler", "spec.metrics.*.external"),
    ("HorizontalPodAutoscaler", "spec.metrics.*.object"),
    ("HorizontalPodAutoscaler", "spec.metrics.*.pods"),
    ("Ingress", "spec.defaultBackend.resource"),
    ("Ingress", "spec.rules.*.http.paths.*.backend.resource"),
    ("PersistentVolume", "spec.persistentVolumeReclaimPolicy=Recycle"),
    ("Service", "spec.loadBalancerIP"),
    ("StorageClass", "allowVolumeExpansion=true"),
];

/// The same for a pod's spec, wherever it stands.
const POD_FIELDS: &[&str] = &[
    "containers.*.volumeMounts.*.recursiveReadOnly=Enabled",
    "hostUsers=false",
    "resourceClaims",
    "securityContext.seLinuxChangePolicy",
];

/// Types of volume that no node can mount, in a pod or in a PersistentVolume.
#[rustfmt::skip]
const VOLUMES: &[&str] = &[
    "awsElasticBlockStore", "azureDisk", "azureFile", "cephfs", "cinder", "fc", "flexVolume", "flocker",
    "gcePersistentDisk", "gitRepo", "glusterfs", "iscsi", "photonPersistentDisk", "portworxVolume", "quobyte", "rbd",
    "scaleIO", "storageos", "vsphereVolume",
];

pub fn warn(attempt: &mut Attempt, change: &Change, object: &Value) -> Result<(), Status> {
    let served = &attempt.request.served;
    if change.is_write() && served.custom.is_none() {
        let ignored = ignored(&served.kind.name, object).into_iter();
        attempt.warnings.extend(ignored.map(|what| format!("{what} is stored, but Troupe does not act on it")));
    }
    Ok(())
}

fn ignored(kind: &str, object: &Value) -> Vec<String> {
    let pod = troupe_rules::pod_spec(kind, object).map_or(&Value::Null, |(_, spec)| spec);
    let fields = FIELDS.iter().filter(|(of, path)| *of == kind && is_set(object, path));
    let pod_fields = POD_FIELDS.iter().filter(|path| is_set(pod, path));
    let volumes = pod["volumes"].items().iter().chain(object.get("spec").filter(|_| kind == "PersistentVolume"));
    let types = volumes.flat_map(Json::entries).filter(|(name, _)| VOLUMES.contains(name));
    (KINDS.contains(&kind).then(|| format!("this {kind}")).into_iter())
        .chain(fields.map(|(_, path)| (*path).to_owned()))
        .chain(pod_fields.map(|path| format!("the pod's spec.{path}")))
        .chain(types.map(|(name, _)| format!("a volume of the type {name}")))
        .collect()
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
        let warned = |kind, object: Value| ignored(kind, &object);
        assert_eq!(warned("Deployment", workload(json!({"hostUsers": false}))), ["the pod's spec.hostUsers=false"]);
        assert_eq!(warned("Deployment", workload(json!({"hostUsers": true}))), [""; 0]);
        assert_eq!(warned("NetworkPolicy", json!({})), ["this NetworkPolicy"]);
        let volumes = json!({"volumes": [{"name": "a", "nfs": {}}, {"name": "b", "rbd": {}}]});
        assert_eq!(warned("Job", workload(volumes)), ["a volume of the type rbd"]);
    }

    #[test]
    fn every_warning_has_a_row_in_the_manual() {
        let manual = include_str!("../../../../docs/compatibility.md");
        for name in KINDS.iter().chain(FIELDS.iter().map(|(_, path)| path)).chain(POD_FIELDS).chain(VOLUMES) {
            assert!(manual.contains(&format!("`{}`", name.replace(".*", "[*]").replace('=', ": "))), "{name}");
        }
    }
}
