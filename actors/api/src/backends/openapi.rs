//! A backend's OpenAPI documents. Version 2 is merged into the cluster's, and version 3 is passed on.

use std::sync::Arc;

use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde_json::{Map, Value, json};
use troupe_model::{Json, Status};
use troupe_pki::sealer::fingerprint;

use super::{Backend, BackendClient};

/// A backend need have neither.
#[derive(Clone, Default)]
pub struct Documents {
    pub v2: Option<Arc<V2>>,
    /// The path of its version 3 document, with the query that names its content.
    pub v3_url: Option<String>,
}

/// What a backend's version 2 document says of its own group and version.
pub struct V2 {
    pub hash: String,
    etag: Option<HeaderValue>,
    paths: Map<String, Value>,
    definitions: Map<String, Value>,
}

impl Documents {
    /// A document that cannot be had now stays as it was.
    pub async fn refreshed(&self, client: &BackendClient, backend: &Backend) -> Self {
        let (v2, index) = tokio::join!(self.fetch_v2(client, backend), client.get("/openapi/v3"));
        Self {
            v2: v2.unwrap_or_else(|_| self.v2.clone()),
            v3_url: index.map_or_else(|_| self.v3_url.clone(), |index| v3_url(&index, backend)),
        }
    }

    async fn fetch_v2(&self, client: &BackendClient, backend: &Backend) -> Result<Option<Arc<V2>>, Status> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        headers.extend(self.v2.as_ref().and_then(|known| Some((IF_NONE_MATCH, known.etag.clone()?))));
        let response = client.call(Method::GET, "/openapi/v2", headers, String::new()).await?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(self.v2.clone());
        }
        let backend = backend.clone();
        let read = move || V2::read(response.body(), response.headers().get(ETAG).cloned(), &backend).map(Arc::new);
        tokio::task::spawn_blocking(read).await.map_err(Status::internal)
    }
}

/// Only the query is the backend's to choose.
fn v3_url(index: &Value, backend: &Backend) -> Option<String> {
    let path = backend.path();
    let url = index["paths"][path.trim_start_matches('/')]["serverRelativeURL"].as_str()?;
    let query = url.split_once('?').map(|(_, query)| format!("?{query}")).unwrap_or_default();
    Some(format!("/openapi/v3{path}{query}"))
}

impl V2 {
    /// `None` if a reference leads nowhere, for which clients would refuse the whole merged document.
    fn read(text: &[u8], etag: Option<HeaderValue>, backend: &Backend) -> Option<Self> {
        let document: Value = serde_json::from_slice(text).ok()?;
        let prefix = format!("{}/", backend.path());
        let mut paths = Map::new();
        let mut pending = Vec::new();
        for (path, item) in document["paths"].entries().filter(|(path, _)| path.starts_with(&prefix)) {
            let mut item = item.clone();
            inline_parameters(&mut item, &document);
            references(&item, &mut pending);
            paths.insert(path.into(), item);
        }
        let mut definitions = Map::new();
        while let Some(reference) = pending.pop() {
            let name = reference.strip_prefix("#/definitions/")?;
            if !definitions.contains_key(name) {
                let mut definition = document["definitions"].get(name)?.clone();
                references(&definition, &mut pending);
                keep_own_kinds(&mut definition, backend);
                definitions.insert(name.into(), definition);
            }
        }
        Some(Self { hash: fingerprint(text), etag, paths, definitions })
    }

    /// What `document` defines already, such as `ObjectMeta`, stays as it is.
    pub fn merge_into(&self, document: &mut Value) {
        for (section, entries) in [("paths", &self.paths), ("definitions", &self.definitions)] {
            entries.iter().for_each(|(name, entry)| document.slot(section).set_default(name, entry.clone()));
        }
    }
}

/// The cluster's document has no shared parameters to refer to.
fn inline_parameters(item: &mut Value, document: &Value) {
    let inline = |holder: &mut Value| {
        for parameter in holder.items_mut("parameters") {
            let name = parameter["$ref"].text().strip_prefix("#/parameters/");
            if let Some(shared) = name.and_then(|name| document["parameters"].get(name)) {
                *parameter = shared.clone();
            }
        }
    };
    inline(item);
    item.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(inline);
}

fn references(part: &Value, found: &mut Vec<String>) {
    found.extend(part["$ref"].as_str().map(String::from));
    for inner in part.items().iter().chain(part.entries().map(|(_, member)| member)) {
        references(inner, found);
    }
}

/// Clients find a kind's schema by this list, so a backend could otherwise describe a kind that is not its own.
fn keep_own_kinds(definition: &mut Value, backend: &Backend) {
    const KINDS: &str = "x-kubernetes-group-version-kind";
    let kinds = definition.remove(KINDS);
    let own = Vec::from_iter(kinds.items().iter().filter(|kind| kind["group"] == *backend.group));
    definition.set(KINDS, (!own.is_empty()).then(|| json!(own)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(goose: &Value) -> Option<V2> {
        let get = json!({
            "parameters": [{"$ref": "#/parameters/pretty"}],
            "responses": {"200": {"schema": {"$ref": "#/definitions/Goose"}}},
        });
        let document = json!({
            "paths": {"/apis/farm.test/v1/geese": {"get": get}, "/apis/apps/v1/deployments": {}, "/version": {}},
            "parameters": {"pretty": {"name": "pretty", "in": "query"}},
            "definitions": {"Goose": goose, "Meta": {"type": "string"}, "Unused": {}},
        });
        V2::read(document.to_string().as_bytes(), None, &Backend::of_the_farm())
    }

    #[test]
    fn a_backend_adds_only_what_is_its_own() {
        let goose = json!({
            "properties": {"metadata": {"$ref": "#/definitions/Meta"}, "mother": {"$ref": "#/definitions/Goose"}},
            "x-kubernetes-group-version-kind": [{"group": "apps"}, {"group": "farm.test"}],
        });
        let mut merged = json!({"paths": {}, "definitions": {"Meta": {"type": "object"}}});
        read(&goose).unwrap().merge_into(&mut merged);
        assert_eq!(merged["paths"].entries().count(), 1);
        assert_eq!(merged["paths"]["/apis/farm.test/v1/geese"]["get"]["parameters"][0]["name"], "pretty");
        assert_eq!(merged["definitions"]["Goose"]["x-kubernetes-group-version-kind"], json!([{"group": "farm.test"}]));
        assert_eq!(merged["definitions"]["Meta"]["type"], "object");
        assert_eq!(merged["definitions"]["Unused"], Value::Null);
    }

    #[test]
    fn a_document_with_a_loose_reference_is_left_out() {
        assert!(read(&json!({"items": {"$ref": "#/definitions/Absent"}})).is_none());
    }
}
