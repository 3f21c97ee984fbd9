//! The configuration without which a kubelet does not start a pod.

use futures::executor::block_on;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;
use troupe_model::{Json, Resource, Snapshot, Typed};
use troupe_pipeline::Env;

use crate::api::MemoryApi;

/// Names the first ConfigMap, Secret or key that the pod's `spec` requires and the cluster lacks.
pub fn first_missing(namespace: &str, spec: &Value, cluster: &Snapshot, api: &MemoryApi<impl Env>) -> Option<String> {
    let containers = ["initContainers", "containers"].into_iter().flat_map(|list| spec[list].items());
    let variables = containers.flat_map(|container| {
        let single = container["env"].items().iter().map(|it| &it["valueFrom"]);
        let single = single.map(|it| [&it["configMapKeyRef"], &it["secretKeyRef"]]);
        single.chain(container["envFrom"].items().iter().map(|it| [&it["configMapRef"], &it["secretRef"]]))
    });
    let volumes = spec["volumes"].items().iter().flat_map(|it| it["projected"]["sources"].items().iter().chain([it]));
    let sources = variables.chain(volumes.map(|volume| [&volume["configMap"], &volume["secret"]]));
    let references = sources.flat_map(|pair| [ConfigMap::RESOURCE, Secret::RESOURCE].into_iter().zip(pair));
    let mut required = references.filter(|(_, reference)| reference.is_object() && !reference["optional"].flag());
    required.find_map(|(resource, reference)| missing(namespace, &resource, reference, cluster, api))
}

fn missing(
    namespace: &str,
    resource: &Resource,
    reference: &Value,
    cluster: &Snapshot,
    api: &MemoryApi<impl Env>,
) -> Option<String> {
    let served = api.pipeline.registry.find(cluster, resource, None).ok()?;
    let name = reference["secretName"].as_str().unwrap_or(reference["name"].text());
    let Some(stored) = cluster.get(&resource.key(namespace, name)) else {
        return Some(format!("{} {name:?} not found", served.kind.singular));
    };
    let keys = reference["items"].items().iter().chain([reference]).filter_map(|it| it["key"].as_str());
    let mut keys = keys.peekable();
    keys.peek()?;
    let object = block_on(served.load(&api.env, stored)).ok()?;
    let absent = keys.find(|key| object["data"][key].is_null() && object["binaryData"][key].is_null())?;
    Some(format!("couldn't find key {absent} in {} {namespace}/{name}", served.kind.name))
}
