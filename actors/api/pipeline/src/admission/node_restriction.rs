//! Confines a node's writes to its own Node, lease and pods.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use troupe_model::kinds::Subresource;
use troupe_model::storage::DIRECTORY_UNMADE;
use troupe_model::{Json, Status};

use super::service_account::is_mirror;
use super::{AdmissionVerb, Attributes};
use crate::attempt::Attempt;

/// The labels under `kubernetes.io` and `k8s.io` that a node may set on itself. Others steer pods, and with them Secrets.
const OWN_LABELS: [&str; 11] = [
    "kubernetes.io/hostname",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
    "node.kubernetes.io/instance-type",
];

pub fn confine(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    let Some(node) = attempt.request.user.node() else { return Ok(()) };
    let bound_pod = |name: &str| {
        attempt.cluster.find::<Pod>(&attempt.key.namespace, name).filter(|pod| pod.field(&["spec", "nodeName"]) == node)
    };
    let name = &attempt.key.name;
    let fault = match (change.resource.plural.as_str(), change.subresource) {
        ("nodes" | "leases" | "csinodes", _) if name != node => Some("can only change its own".into()),
        ("nodes", _) => fault_in_node(change.old, object),
        ("pods", None) if change.verb == AdmissionVerb::Create => {
            let own_mirror = is_mirror(object) && object["spec"]["nodeName"] == node;
            let mut owners = object["metadata"]["ownerReferences"].items().iter();
            let own_owner = owners.all(|owner| owner["kind"] == "Node" && owner["name"] == node);
            (!own_mirror || !own_owner).then(|| "can only create mirror pods that are bound to itself".into())
        }
        ("pods", _) if bound_pod(name).is_none() => Some("can only change pods that are bound to itself".into()),
        ("pods", Some(Subresource::Status)) => {
            let relabelled = change.old.is_some_and(|old| old["metadata"]["labels"] != object["metadata"]["labels"]);
            relabelled.then(|| "cannot update labels through pod status".into())
        }
        ("persistentvolumes", _) if change.verb == AdmissionVerb::Update => {
            let is_allowed = change.old.is_some_and(|old| only_marks_directory_made(old, object));
            (!is_allowed).then(|| "can only record that it has made a volume's directory".into())
        }
        ("serviceaccounts", Some(Subresource::Token)) => {
            let wanted = &object["spec"]["boundObjectRef"];
            let own = wanted["kind"] == "Pod" && bound_pod(wanted["name"].text()).is_some();
            (!own).then(|| "can only request tokens that are bound to its own pods".into())
        }
        _ => None,
    };
    fault.map_or(Ok(()), |fault: String| Err(attempt.forbid(format_args!("node {node:?} {fault}"))))
}

fn only_marks_directory_made(old: &Value, volume: &Value) -> bool {
    let mut expected = old["metadata"].clone();
    expected.slot("annotations").remove(DIRECTORY_UNMADE);
    let kept = ["annotations", "labels", "finalizers", "ownerReferences"];
    old["spec"] == volume["spec"] && kept.into_iter().all(|field| expected[field] == volume["metadata"][field])
}

fn fault_in_node(old: Option<&Value>, node: &Value) -> Option<String> {
    let changed = |pointer: &&str| old.is_some_and(|old| old.pointer(pointer) != node.pointer(pointer));
    if let Some(pointer) = ["/spec/taints", "/metadata/ownerReferences"].into_iter().find(changed) {
        return Some(format!("is not allowed to modify {}", pointer.rsplit('/').next().unwrap_or_default()));
    }
    let before = old.map_or(&Value::Null, |old| &old["metadata"]["labels"]);
    let after = &node["metadata"]["labels"];
    let mut labels = before.entries().chain(after.entries()).map(|(label, _)| label);
    labels
        .find(|label| before[label] != after[label] && is_reserved(label))
        .map(|label| format!("is not allowed to modify labels: {label}"))
}

fn is_reserved(label: &str) -> bool {
    let under = |domain: &str| label.split_once('/').is_some_and(|(prefix, _)| format!(".{prefix}").ends_with(domain));
    (under(".kubernetes.io") || under(".k8s.io"))
        && !(under(".node.kubernetes.io") || under(".kubelet.kubernetes.io") || OWN_LABELS.contains(&label))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_changes_nothing_of_a_volume_but_the_mark_of_an_unmade_directory() {
        let volume = |annotations: Value, path: &str| json!({"metadata": {"annotations": annotations}, "spec": {"hostPath": {"path": path}}});
        let unmade = volume(json!({"a": "b", DIRECTORY_UNMADE: "true"}), "/v");
        let made = volume(json!({"a": "b"}), "/v");
        assert!(only_marks_directory_made(&unmade, &made));
        assert!(!only_marks_directory_made(&made, &unmade));
        assert!(!only_marks_directory_made(&unmade, &volume(json!({"a": "c"}), "/v")));
        assert!(!only_marks_directory_made(&unmade, &volume(json!({"a": "b"}), "/etc")));
    }

    #[test]
    fn a_node_cannot_draw_pods_to_itself() {
        let node =
            |label: &str, taints: Value| json!({"metadata": {"labels": {label: "x"}}, "spec": {"taints": taints}});
        let old = node("disk", json!([{"key": "dedicated"}]));
        let cases = [
            ("kubernetes.io/os", true),
            ("example.com/rack", true),
            ("a.node.kubernetes.io/b", true),
            ("node-restriction.kubernetes.io/pci", false),
            ("node-role.kubernetes.io/control-plane", false),
        ];
        for (label, allowed) in cases {
            assert_eq!(
                fault_in_node(Some(&old), &node(label, old["spec"]["taints"].clone())).is_none(),
                allowed,
                "{label}"
            );
        }
        assert_eq!(fault_in_node(Some(&old), &node("disk", json!([]))).unwrap(), "is not allowed to modify taints");
    }
}
