//! What an object's `scale` subresource would say, read from the cache.

use serde_json::Value;
use troupe_model::kinds::{CRDS, Subresource};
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
        if let Some(declaration) = troupe_kinds::declaration_of(&key.resource) {
            return declaration.names.has(Subresource::Scale).then(|| Self {
                replicas: object.field(&["spec", "replicas"]).integer(),
                selector: Some((declaration.selector)(&object.field(&["spec", "selector"]))),
            });
        }
        let crd = cluster.get(&CRDS.key("", &key.resource.to_string()))?;
        let versions = crd.field(&["spec", "versions"]);
        let paths = versions.items().iter().map(|it| &it["subresources"]["scale"]).find(|paths| !paths.is_null())?;
        let at = |name: &str| match paths[name].as_str() {
            Some(path) => object.field(&path.split('.').skip(1).collect::<Vec<_>>()),
            None => Value::Null,
        };
        let selector = at("labelSelectorPath").text().parse().ok().filter(|it: &Selector| !it.is_empty());
        Some(Self { replicas: at("specReplicasPath").integer(), selector })
    }
}
