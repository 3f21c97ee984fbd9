//! The objects that every cluster has.

use serde_json::{Value, json};
use troupe_kinds::BUILT_IN;
use troupe_model::kinds::{Kind, group_of};
use troupe_model::node::NODE_LEASE_NAMESPACE;
use troupe_model::{Action, Json, Object, Resource, Snapshot, Status, Timestamp, ingress, time};

use crate::pipeline::Pipeline;

const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";
const ROLES: &str = include_str!("roles.yaml");

/// The writes that give `cluster` those of `objects` that it lacks, and its default roles the rules that they lack.
pub fn missing(cluster: &Snapshot, objects: Vec<Value>) -> Vec<Action> {
    let create = |object: Value| {
        let group = group_of(object["apiVersion"].text());
        let (resource, _) = troupe_kinds::resource_of(cluster, group, object["kind"].text())?;
        let key = resource.key(object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
        match cluster.get(&key) {
            Some(stored) => brought_up_to_date(stored, &object),
            None => Some(Action::create(key, object)),
        }
    };
    objects.into_iter().filter_map(create).collect()
}

/// As in Kubernetes, nothing is taken out of a role or a binding, and an annotation can turn this off.
fn brought_up_to_date(stored: &Object, default: &Value) -> Option<Action> {
    let is_default = default["metadata"]["annotations"][AUTOUPDATE] == "true";
    if !is_default || stored.field(&["metadata", "annotations", AUTOUPDATE]) == "false" {
        return None;
    }
    let list = if default["rules"].is_null() { "subjects" } else { "rules" };
    let held = stored.field(&[list]);
    // The API fills in a subject's `apiGroup`.
    let is_held = |wanted: &&Value| {
        let is_same = |had: &Value| {
            if list == "rules" { had == *wanted } else { wanted.entries().all(|(name, value)| had[name] == *value) }
        };
        held.items().iter().any(is_same)
    };
    let lacking: Vec<_> = default[list].items().iter().filter(|wanted| !is_held(wanted)).collect();
    (!lacking.is_empty())
        .then(|| Action::patch(stored, json!({list: Vec::from_iter(held.items().iter().chain(lacking))})))
}

/// All but the [`namespaces`], which must be made first. The API is on `port`.
pub fn objects(pipeline: &Pipeline, port: u16, now: Timestamp) -> Result<Vec<Value>, Status> {
    Ok([roles()?, defaults(), descriptions(pipeline, now), vec![service(pipeline, port)]].concat())
}

pub fn namespaces() -> Vec<Value> {
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    ["default", "kube-system", "kube-public", NODE_LEASE_NAMESPACE].map(namespace).into()
}

/// The default roles and bindings, which the file has without what they all share.
fn roles() -> Result<Vec<Value>, Status> {
    let mut objects = Vec::new();
    for (kind, listed) in troupe_schema::body::decode("application/yaml", ROLES.as_bytes())?.value.entries() {
        for (name, body) in listed.entries() {
            let (namespace, name) = name.split_once('/').unwrap_or(("", name));
            let mut object = body.clone();
            let mut labels = object.remove("labels");
            labels.set("kubernetes.io/bootstrapping", "rbac-defaults");
            let annotations = json!({AUTOUPDATE: "true"});
            object.set(
                "metadata",
                json!({"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}),
            );
            object.set("apiVersion", "rbac.authorization.k8s.io/v1");
            object.set("kind", kind);
            objects.push(object);
        }
    }
    Ok(objects)
}

/// The built-in priorities, the Ingress class, and the right to `kubectl top` for those who may `view`.
fn defaults() -> Vec<Value> {
    let priority = |name, value: i32, description| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value, "description": description});
    vec![
        priority("system-node-critical", 2_000_001_000, "For pods that a node cannot do without."),
        priority("system-cluster-critical", 2_000_000_000, "For pods that the cluster cannot do without."),
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": "troupe"},
            "spec": {"controller": ingress::CONTROLLER},
        }),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
            "metadata": {"name": "troupe:metrics-reader", "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
            "rules": [{"apiGroups": ["metrics.k8s.io"], "resources": ["nodes", "pods"], "verbs": ["get", "list"]}],
        }),
    ]
}

/// What tells other programs about this cluster: its groups and its service CIDR.
fn descriptions(pipeline: &Pipeline, now: Timestamp) -> Vec<Value> {
    let mut objects = vec![json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "kubernetes"},
        "spec": {"cidrs": [pipeline.settings.service_cidr.trunc()]},
        "status": {"conditions": [{
            "type": "Ready", "status": "True", "message": "Kubernetes default Service CIDR is ready",
            "lastTransitionTime": time::seconds(now),
        }]},
    })];
    for kinds in BUILT_IN.chunk_by(|left, right| left.names.api_version == right.names.api_version) {
        let Kind { resource: Resource { group, .. }, version, .. } = kinds[0].names.to_kind();
        objects.push(json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("{version}.{group}"), "labels": {"kube-aggregator.kubernetes.io/automanaged": "onstart"}},
            "spec": {"group": group, "version": version, "groupPriorityMinimum": 18_000, "versionPriority": 15},
        }));
    }
    objects
}

/// The `kubernetes` Service, for an API on `port`.
pub fn service(pipeline: &Pipeline, port: u16) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"namespace": "default", "name": "kubernetes", "labels": {"component": "apiserver", "provider": "kubernetes"}},
        "spec": {"clusterIP": pipeline.service_address(), "ports": [{"name": "https", "port": 443, "targetPort": port}]},
    })
}

#[cfg(test)]
mod tests {
    use troupe_kinds::fixture;

    use super::*;

    #[test]
    fn a_default_role_gets_back_the_rules_that_it_lacks_unless_it_opts_out() {
        let role = roles()
            .unwrap()
            .into_iter()
            .find(|it| it["metadata"]["name"] == "system:basic-user" && it["kind"] == "ClusterRole")
            .unwrap();
        let own = json!({"nonResourceURLs": ["/own"], "verbs": ["get"]});
        let writes = |rules: Value, autoupdate: &str| {
            let mut stored = role.clone();
            stored["rules"] = rules;
            stored["metadata"]["annotations"][AUTOUPDATE] = autoupdate.into();
            missing(&fixture::cluster([stored]), vec![role.clone()])
                .iter()
                .map(|it| it.body().clone())
                .collect::<Vec<_>>()
        };
        let merged = [std::slice::from_ref(&own), role["rules"].items()].concat();
        assert_eq!(writes(json!([own]), "true"), [json!({"rules": merged})]);
        assert!(writes(json!([own]), "false").is_empty() && writes(merged.into(), "true").is_empty());
    }
}
