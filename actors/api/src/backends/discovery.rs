//! The resources that a backend says it serves, in both forms of discovery.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use serde_json::{Value, json};
use troupe_model::{Json, Status};

use super::Backend;

/// They are decoded, since one entry of the wrong shape would have clients refuse the discovery of the whole cluster.
#[derive(Default)]
pub struct Resources(Vec<APIResource>);

impl Resources {
    /// From an APIResourceList.
    pub fn read(mut list: Value) -> Result<Self, Status> {
        let resources = serde_json::from_value::<Option<_>>(list.remove("resources"));
        let unreadable = |error| Status::unavailable(format_args!("the answer is no APIResourceList: {error}"));
        Ok(Self(resources.map_err(unreadable)?.unwrap_or_default()))
    }

    /// Those whose objects can be listed and deleted.
    pub fn collectable(&self) -> impl Iterator<Item = &APIResource> {
        let allows = |resource: &APIResource, verb| resource.verbs.iter().any(|allowed| allowed == verb);
        self.0.iter().filter(move |it| !it.name.contains('/') && allows(it, "list") && allows(it, "delete"))
    }

    pub fn legacy(&self, backend: &Backend) -> Value {
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": backend.api_version(), "resources": self.0})
    }

    /// The `resources` of a version in aggregated discovery.
    pub fn aggregated(&self, backend: &Backend) -> Value {
        let mut entries = BTreeMap::new();
        for resource in &self.0 {
            let (plural, subresource) = resource.name.split_once('/').unwrap_or((&resource.name, ""));
            let scope = if resource.namespaced { "Namespaced" } else { "Cluster" };
            // Custom metrics are all subresources of resources that are not served. Clients skip those by their empty kind.
            let entry = entries.entry(plural).or_insert_with(|| {
                let no_kind = json!({"group": "", "version": "", "kind": ""});
                json!({"resource": plural, "scope": scope, "singularResource": "", "responseKind": no_kind, "verbs": []})
            });
            let kind = json!({
                "group": resource.group.as_deref().unwrap_or(&backend.group),
                "version": resource.version.as_deref().unwrap_or(&backend.version),
                "kind": resource.kind,
            });
            if subresource.is_empty() {
                entry.set("responseKind", kind);
                entry.set("singularResource", resource.singular_name.as_str());
                entry.set("verbs", json!(resource.verbs));
                entry.set("shortNames", json!(resource.short_names));
                entry.set("categories", json!(resource.categories));
            } else {
                let described = json!({"subresource": subresource, "responseKind": kind, "verbs": resource.verbs});
                entry.push("subresources", described);
            }
        }
        entries.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subresources_go_under_their_resource_whether_or_not_it_is_served() {
        let resources = Resources::read(json!({"resources": [
            {"name": "geese/scale", "namespaced": true, "kind": "Scale", "group": "autoscaling", "verbs": ["get"]},
            {"name": "geese", "namespaced": true, "kind": "Goose", "verbs": ["list", "delete"], "shortNames": ["g"]},
            {"name": "pods/eggs", "namespaced": true, "kind": "MetricValueList", "verbs": ["list", "delete"]},
        ]}));
        let resources = resources.unwrap();
        let entries = resources.aggregated(&Backend::of_the_farm());
        assert_eq!(entries[0]["responseKind"], json!({"group": "farm.test", "version": "v1", "kind": "Goose"}));
        assert_eq!(entries[0]["shortNames"], json!(["g"]));
        assert_eq!(entries[0]["subresources"][0]["responseKind"]["group"], "autoscaling");
        assert_eq!(entries[1]["responseKind"]["kind"], "");
        assert_eq!(entries[1]["subresources"][0]["subresource"], "eggs");
        assert_eq!(Vec::from_iter(resources.collectable().map(|it| &it.name)), ["geese"]);
    }

    #[test]
    fn a_list_of_the_wrong_shape_is_refused() {
        assert!(Resources::read(json!({"resources": [{"name": "geese", "verbs": "list"}]})).is_err());
        assert!(Resources::read(json!({"resources": null})).is_ok());
    }
}
