//! What an object's `scale` subresource would say, read from the cache.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::ReplicationController;
use serde_json::Value;
use troupe_model::kinds::CUSTOM_RESOURCE_DEFINITIONS;
use troupe_model::{Json, Object, Selector, Snapshot};

pub struct Scale {
    pub replicas: i64,
    /// Picks its pods. A custom resource need not have one.
    pub selector: Option<Selector>,
}

impl Scale {
    /// `None` if the object's kind has no such subresource.
    pub fn of(object: &Object, cluster: &Snapshot) -> Option<Self> {
        let key = &object.key;
        let (replicas, selector) = (object.field(&["spec", "replicas"]).integer(), object.field(&["spec", "selector"]));
        if key.is::<ReplicationController>() {
            let labels = selector.entries().map(|(name, value)| (name, value.text()));
            return Some(Self { replicas, selector: Some(Selector::from_labels(labels)) });
        }
        if key.is::<Deployment>() || key.is::<ReplicaSet>() || key.is::<StatefulSet>() {
            return Some(Self { replicas, selector: Some(Selector::from_json(&selector)) });
        }
        let definition = cluster.get(&CUSTOM_RESOURCE_DEFINITIONS.key("", &key.resource.to_string()))?;
        let versions = definition.field(&["spec", "versions"]);
        let paths = versions.items().iter().map(|it| &it["subresources"]["scale"]).find(|paths| !paths.is_null())?;
        let at = |name: &str| match paths[name].as_str() {
            Some(path) => object.field(&path.split('.').skip(1).collect::<Vec<_>>()),
            None => Value::Null,
        };
        let selector = at("labelSelectorPath").text().parse().ok().filter(|it: &Selector| !it.is_empty());
        Some(Self { replicas: at("specReplicasPath").integer(), selector })
    }
}
