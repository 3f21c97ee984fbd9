//! What objects cost against a ResourceQuota. Admission charges by these rules, and the controller recounts by them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::pod::Pod;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::Value;

use crate::pod::{self, QosClass};
use crate::quantity::Notation;
use crate::selector::Requirement;
use crate::{Json, Quantity, Resource};

/// Amounts by the names that `spec.hard` uses.
pub type QuotaUsage = BTreeMap<String, Quantity>;

/// Core resources that can be counted under their bare name, as well as under `count/NAME`.
const COUNTED_BY_NAME: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];
const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const BY_STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";

/// The resource whose objects use up `name`, one of the names in `spec.hard`.
pub fn consumer(name: &str) -> Option<Resource> {
    if let Some(counted) = name.strip_prefix("count/") {
        let (plural, group) = counted.split_once('.').unwrap_or((counted, ""));
        return Some(Resource::new(group, plural));
    }
    let requested = name.strip_prefix("requests.");
    let plural = match name {
        _ if COUNTED_BY_NAME.contains(&name) => name,
        "services.nodeports" | "services.loadbalancers" => "services",
        _ if requested == Some("storage") || name.contains(BY_STORAGE_CLASS) => "persistentvolumeclaims",
        "pods" => "pods",
        _ if COMPUTE.contains(&name.strip_prefix("limits.").or(requested).unwrap_or(name)) => "pods",
        _ if requested.unwrap_or(name).starts_with("hugepages-") || requested.is_some_and(is_extended) => "pods",
        _ => return None,
    };
    Some(Resource::new("", plural))
}

/// Whether `quota` limits anything that objects of `resource` use.
pub fn tracks(quota: &Value, resource: &Resource) -> bool {
    quota["spec"]["hard"].entries().any(|(name, _)| consumer(name).as_ref() == Some(resource))
}

/// Whether the cost of one object of `resource` depends on what is in it. If not, [`usage`] may be given `null`.
pub fn reads_objects(resource: &Resource) -> bool {
    matches!(core_plural(resource), "pods" | "services" | "persistentvolumeclaims")
}

/// Everything that `object` uses.
pub fn usage(resource: &Resource, object: &Value, now: Timestamp) -> QuotaUsage {
    let mut usage = QuotaUsage::from([(format!("count/{resource}"), count(1))]);
    if COUNTED_BY_NAME.contains(&core_plural(resource)) {
        usage.insert(resource.plural.to_string(), count(1));
    }
    match core_plural(resource) {
        "pods" if holds_resources(object, now) => add_pod(&mut usage, &typed(&object["spec"])),
        "services" => add_service(&mut usage, &object["spec"]),
        "persistentvolumeclaims" => add_pvc(&mut usage, object),
        _ => {}
    }
    usage
}

/// Whether `object` meets all of the quota's scopes.
pub fn in_scope(quota: &Value, resource: &Resource, object: &Value) -> bool {
    let plain = quota["spec"]["scopes"].texts().map(|scope| Requirement::expression(scope, "Exists", [""; 0]));
    let selected = quota["spec"]["scopeSelector"]["matchExpressions"].items().iter().map(|scope| {
        Requirement::expression(scope["scopeName"].text(), scope["operator"].text(), scope["values"].texts())
    });
    let spec = &object["spec"];
    plain.chain(selected).all(|scope| match (core_plural(resource), scope.key.as_str()) {
        ("pods", "Terminating") => !spec["activeDeadlineSeconds"].is_null(),
        ("pods", "NotTerminating") => spec["activeDeadlineSeconds"].is_null(),
        ("pods", "BestEffort") => pod::qos_class(&typed(spec)) == QosClass::BestEffort,
        ("pods", "NotBestEffort") => pod::qos_class(&typed(spec)) != QosClass::BestEffort,
        ("pods", "PriorityClass") => scope.admits(named(&spec["priorityClassName"])),
        ("pods", "CrossNamespacePodAffinity") => looks_across_namespaces(&spec["affinity"]),
        ("persistentvolumeclaims", "VolumeAttributesClass") => scope.admits(named(&spec["volumeAttributesClassName"])),
        _ => false,
    })
}

/// The CPU and memory names that `quota` limits and `pod` leaves unsaid, each with the containers at fault, sorted.
pub fn missing_requests(quota: &Value, pod: &Value) -> BTreeMap<String, Vec<String>> {
    let spec = &pod["spec"];
    if ["requests", "limits"].iter().any(|side| spec["resources"][side].entries().next().is_some()) {
        return BTreeMap::new();
    }
    let missing = quota["spec"]["hard"].entries().filter_map(|(name, _)| {
        let (side, amount) = name.split_once('.').unwrap_or(("requests", name));
        let needed = matches!((side, amount), ("requests" | "limits", "cpu" | "memory"));
        let silent = containers(spec).filter(|container| needed && container["resources"][side][amount].is_null());
        let mut silent: Vec<_> = silent.map(|container| container["name"].text().to_owned()).collect();
        silent.sort();
        (!silent.is_empty()).then(|| (name.to_owned(), silent))
    });
    missing.collect()
}

/// The amounts in a JSON map such as `status.used`. Stored objects hold only valid ones.
pub fn amounts(map: &Value) -> QuotaUsage {
    map.entries().map(|(name, amount)| (name.to_owned(), amount.text().parse().unwrap_or_default())).collect()
}

fn core_plural(resource: &Resource) -> &str {
    if resource.group.is_empty() { &resource.plural } else { "" }
}

fn count(number: usize) -> Quantity {
    Quantity::from_units(number as i64, Notation::Decimal)
}

fn named(name: &Value) -> Option<&str> {
    name.as_str().filter(|name| !name.is_empty())
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["containers"].items().iter().chain(spec["initContainers"].items())
}

/// A pod that a lost node keeps from going must not block its own replacement, so the grace period ends its charge.
fn holds_resources(pod: &Value, now: Timestamp) -> bool {
    let overdue = pod["metadata"]["deletionTimestamp"].text().parse().is_ok_and(|deadline: Timestamp| deadline <= now);
    !overdue && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

/// For the rules that are shared with the scheduler. Validation has refused any spec that cannot be decoded.
fn typed(spec: &Value) -> Arc<PodSpec> {
    crate::typed::decode::<Pod>(&format!("{{\"spec\":{spec}}}")).ok().and_then(|pod| pod.spec).unwrap_or_default()
}

fn add_pod(usage: &mut QuotaUsage, spec: &PodSpec) {
    usage.insert("pods".into(), count(1));
    for (name, amount) in pod::requests(spec) {
        if !is_extended(&name) {
            usage.insert(name.to_string(), amount);
        }
        usage.insert(format!("requests.{name}"), amount);
    }
    let limits = pod::limits(spec).into_iter().filter(|(name, _)| COMPUTE.contains(&name.as_str()));
    usage.extend(limits.map(|(name, amount)| (format!("limits.{name}"), amount)));
}

fn add_service(usage: &mut QuotaUsage, spec: &Value) {
    let balanced = spec["type"] == "LoadBalancer";
    let allocated = spec["type"] == "NodePort" || (balanced && spec["allocateLoadBalancerNodePorts"] != false);
    let node_ports = spec["ports"].items().iter().filter(|port| allocated || port["nodePort"].integer() != 0);
    usage.insert("services.nodeports".into(), count(node_ports.count()));
    usage.insert("services.loadbalancers".into(), count(balanced.into()));
}

fn add_pvc(usage: &mut QuotaUsage, pvc: &Value) {
    let sizes = [&pvc["spec"]["resources"]["requests"], &pvc["status"]["allocatedResources"]];
    let size = sizes.into_iter().filter_map(|sizes| amounts(sizes).remove("storage")).max().unwrap_or_default();
    usage.insert("requests.storage".into(), size);
    if let Some(class) = named(&pvc["spec"]["storageClassName"]) {
        usage.insert(format!("{class}{BY_STORAGE_CLASS}persistentvolumeclaims"), count(1));
        usage.insert(format!("{class}{BY_STORAGE_CLASS}requests.storage"), size);
    }
}

fn looks_across_namespaces(affinity: &Value) -> bool {
    [&affinity["podAffinity"], &affinity["podAntiAffinity"]].into_iter().any(|rules| {
        let preferred = rules["preferredDuringSchedulingIgnoredDuringExecution"].items();
        let required = rules["requiredDuringSchedulingIgnoredDuringExecution"].items();
        let mut terms = required.iter().chain(preferred.iter().map(|weighted| &weighted["podAffinityTerm"]));
        terms.any(|term| !term["namespaces"].items().is_empty() || !term["namespaceSelector"].is_null())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn asks(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn objects_cost_what_they_hold_and_each_name_leads_back_to_its_resource() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        let device =
            json!({"resources": {"requests": {"a.io/gpu": "1"}, "limits": {"a.io/gpu": "1", "memory": "1Mi"}}});
        let cases = [
            (
                "pods",
                json!({"spec": {"initContainers": [sidecar, asks("i", "3")], "containers": [asks("a", "2")]}}),
                "count/pods=1 cpu=4 pods=1 requests.cpu=4",
            ),
            (
                "pods",
                json!({"spec": {"containers": [device], "overhead": {"cpu": "10m"}}}),
                "count/pods=1 cpu=10m limits.memory=1Mi pods=1 requests.a.io/gpu=1 requests.cpu=10m",
            ),
            ("pods", json!({"status": {"phase": "Failed"}}), "count/pods=1"),
            ("pods", json!({"metadata": {"deletionTimestamp": "1969-01-01T00:00:00Z"}}), "count/pods=1"),
            (
                "services",
                json!({"spec": {"type": "LoadBalancer", "ports": [{}, {}]}}),
                "count/services=1 services=1 services.loadbalancers=1 services.nodeports=2",
            ),
            (
                "persistentvolumeclaims",
                json!({"spec": {"storageClassName": "x", "resources": {"requests": {"storage": "1Gi"}}}}),
                "count/persistentvolumeclaims=1 persistentvolumeclaims=1 requests.storage=1Gi \
                 x.storageclass.storage.k8s.io/persistentvolumeclaims=1 x.storageclass.storage.k8s.io/requests.storage=1Gi",
            ),
            ("serviceaccounts", Value::Null, "count/serviceaccounts=1"),
        ];
        for (plural, object, expected) in cases {
            let resource = Resource::new("", plural);
            let usage = usage(&resource, &object, Timestamp::UNIX_EPOCH);
            let listed: Vec<_> = usage.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
            assert_eq!(listed.join(" "), expected);
            usage.keys().for_each(|name| assert_eq!(consumer(name).as_ref(), Some(&resource), "{name}"));
        }
        assert!(tracks(
            &json!({"spec": {"hard": {"count/geese.farm.test": "1"}}}),
            &Resource::new("farm.test", "geese")
        ));
    }

    #[test]
    fn all_scopes_must_hold() {
        let high = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
        let cases = [
            (json!({}), json!({}), true),
            (json!({"scopes": ["BestEffort", "NotTerminating"]}), json!({"containers": [{}]}), true),
            (json!({"scopes": ["BestEffort"]}), json!({"containers": [asks("a", "1")]}), false),
            (json!({"scopes": ["Terminating"]}), json!({"activeDeadlineSeconds": 1}), true),
            (json!({"scopeSelector": high}), json!({"priorityClassName": "high"}), true),
            (json!({"scopeSelector": high}), json!({}), false),
        ];
        for (quota, pod, expected) in cases {
            let found = in_scope(&json!({"spec": quota}), &Resource::new("", "pods"), &json!({"spec": pod}));
            assert_eq!(found, expected, "{quota} {pod}");
        }
    }

    #[test]
    fn containers_must_name_what_is_limited() {
        let quota = json!({"spec": {"hard": {"cpu": "1", "limits.memory": "1Gi", "pods": "1"}}});
        let pod = json!({"spec": {"containers": [{"name": "b"}, asks("a", "1")]}});
        assert_eq!(json!(missing_requests(&quota, &pod)), json!({"cpu": ["b"], "limits.memory": ["a", "b"]}));
    }
}
