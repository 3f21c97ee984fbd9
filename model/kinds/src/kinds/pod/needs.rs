//! What a pod's node needs in order to run it.

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret, ServiceAccount};
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::pod::Pod;
use troupe_model::{Json, Key, Object, Resource, Typed, network_policy, pod};

use crate::nodes::{CHANGE, Edge, Grant, NodeAccess, READ, Scope, Vertex, outline_of};

pub const ACCESS: NodeAccess = NodeAccess::NEEDED.leading_to(edges).outlined_by(outline).granting(&[
    Grant::new(READ, Scope::Selected),
    Grant::any(&["create", "delete"]),
    Grant::any(&["create"]).on(Subresource::Eviction),
    Grant::any(CHANGE).on(Subresource::Status),
    Grant::new(&["get"], Scope::Needed).on(Subresource::Status),
]);

fn edges(pod: &Object) -> Vec<Edge> {
    let spec = pod.field(&["spec"]);
    let Some(node) = spec["nodeName"].as_str() else { return Vec::new() };
    let needed = named_by(&pod.key, &spec).into_iter().chain([pod.key.clone()]);
    let needed = needed.map(Vertex::from).chain([Vertex::Namespace(pod.key.namespace.clone())]);
    needed.map(|vertex| Edge::new(Vertex::node(node), vertex)).collect()
}

/// What a policy can select a pod by: its labels, its address and its named ports.
fn outline(object: &Object) -> Option<Value> {
    let address = network_policy::address_of(object)?;
    let pod = object.decoded::<Pod>().ok()?;
    let spec = pod.spec.as_ref()?;
    let ports = pod::containers(spec).flat_map(|container| container.ports.iter().flatten());
    let ports = ports.filter(|port| port.name.is_some());
    let ports: Value =
        ports.map(|it| json!({"name": it.name, "protocol": it.protocol, "containerPort": it.container_port})).collect();
    let mut outline = outline_of(object, "Pod");
    outline.set("spec", json!({"nodeName": pod::node_name(pod), "containers": [{"name": "", "ports": ports}]}));
    outline.set("status", json!({"podIP": address}));
    Some(outline)
}

/// The objects that the spec of the pod at `pod` names.
pub fn named_by(pod: &Key, spec: &Value) -> Vec<Key> {
    let mut keys = Vec::new();
    let mut add =
        |resource: Resource, name: &Value| keys.extend(name.as_str().map(|name| resource.key(&pod.namespace, name)));
    add(ServiceAccount::RESOURCE, &spec["serviceAccountName"]);
    spec["imagePullSecrets"].items().iter().for_each(|secret| add(Secret::RESOURCE, &secret["name"]));
    for container in ["initContainers", "containers", "ephemeralContainers"].iter().flat_map(|list| spec[list].items())
    {
        for source in container["env"].items().iter().map(|variable| &variable["valueFrom"]) {
            add(Secret::RESOURCE, &source["secretKeyRef"]["name"]);
            add(ConfigMap::RESOURCE, &source["configMapKeyRef"]["name"]);
        }
        for source in container["envFrom"].items() {
            add(Secret::RESOURCE, &source["secretRef"]["name"]);
            add(ConfigMap::RESOURCE, &source["configMapRef"]["name"]);
        }
    }
    for volume in spec["volumes"].items() {
        for source in volume["projected"]["sources"].items().iter().chain([volume]) {
            add(Secret::RESOURCE, &source["secret"]["name"]);
            add(ConfigMap::RESOURCE, &source["configMap"]["name"]);
        }
        for (_, source) in volume.entries() {
            for name in [&source["secretName"], &source["secretRef"]["name"], &source["nodePublishSecretRef"]["name"]] {
                add(Secret::RESOURCE, name);
            }
        }
        add(PersistentVolumeClaim::RESOURCE, &volume["persistentVolumeClaim"]["claimName"]);
        if volume["ephemeral"].is_object() {
            add(PersistentVolumeClaim::RESOURCE, &format!("{}-{}", pod.name, volume["name"].text()).into());
        }
    }
    keys
}
