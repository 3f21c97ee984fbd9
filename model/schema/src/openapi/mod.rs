//! The OpenAPI documents, from which clients learn paths, fields and patch strategies.

mod definitions;
mod descriptions;
mod gnostic;
mod paths;

use serde_json::{Value, json};
use troupe_model::kinds::Kind;

use self::definitions::Definitions;
pub use self::gnostic::v2_protobuf;

/// A kind that the API serves.
#[derive(Clone, Copy, Debug)]
pub struct DescribedKind<'a> {
    pub kind: &'a Kind,
    /// The `openAPIV3Schema` of a custom resource's version.
    pub custom: Option<&'a Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    V2,
    V3,
}

fn describe(kinds: &[DescribedKind<'_>], dialect: Dialect) -> (Value, Value) {
    let mut definitions = Definitions::new(dialect);
    let paths = kinds.iter().flat_map(|served| paths::of(served, &mut definitions)).collect();
    (paths, definitions.finish())
}

fn info() -> Value {
    json!({"title": "Kubernetes", "version": "1.34"})
}

/// The document at `/openapi/v3/apis/GROUP/VERSION`.
pub fn v3(kinds_of_one_group_version: &[DescribedKind<'_>]) -> Vec<u8> {
    let mut document = json!({"openapi": "3.0.0", "info": info()});
    (document["paths"], document["components"]["schemas"]) = describe(kinds_of_one_group_version, Dialect::V3);
    document.to_string().into_bytes()
}

/// The document at `/openapi/v2`.
pub fn v2(all: &[DescribedKind<'_>]) -> Value {
    let mut document = json!({"swagger": "2.0", "info": info()});
    (document["paths"], document["definitions"]) = describe(all, Dialect::V2);
    document
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use troupe_kinds::BUILT_IN;
    use troupe_model::Json;

    use super::*;
    use crate::protobuf::wire;

    fn built_in(api_version: &str) -> Vec<DescribedKind<'static>> {
        static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| BUILT_IN.iter().map(|it| it.names.to_kind()).collect());
        let kinds = KINDS.iter().filter(|kind| kind.api_version.starts_with(api_version));
        kinds.map(|kind| DescribedKind { kind, custom: None }).collect()
    }

    fn assert_references_resolve(document: &Value, part: &Value) {
        if let Some(reference) = part["$ref"].as_str() {
            assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
        }
        for inner in part.items().iter().chain(part.entries().map(|(_, member)| member)) {
            assert_references_resolve(document, inner);
        }
    }

    #[test]
    fn v3_has_what_kubectl_looks_for() {
        let document: Value = serde_json::from_slice(&v3(&built_in("apps/v1"))).unwrap();
        assert_references_resolve(&document, &document);
        let patch = &document["paths"]["/apis/apps/v1/namespaces/{namespace}/deployments/{name}"]["patch"];
        assert_eq!(
            patch["x-kubernetes-group-version-kind"],
            json!({"group": "apps", "version": "v1", "kind": "Deployment"})
        );
        assert!(patch["parameters"].items().iter().any(|parameter| parameter["name"] == "fieldValidation"));
        assert!(patch["requestBody"]["content"]["application/strategic-merge-patch+json"].is_object());
        let pod = &document["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"];
        assert_eq!(pod["required"], json!(["containers"]));
        assert_eq!(pod["properties"]["containers"]["x-kubernetes-patch-merge-key"], "name");
        assert!(pod["properties"]["containers"]["description"].is_string());
    }

    #[test]
    fn v2_describes_every_kind() {
        let document = v2(&built_in(""));
        assert_references_resolve(&document, &document);
        for (name, definition) in document["definitions"].entries() {
            let is_kind = definition["x-kubernetes-group-version-kind"].is_array() && !name.ends_with("List");
            assert!(!is_kind || definition["description"].is_string(), "{name}");
        }
        let bytes = v2_protobuf(&document);
        let definitions = wire::fields(wire::last_bytes(&bytes, 9).unwrap());
        let names = definitions.map(|field| wire::last_text(field.unwrap().1.bytes().unwrap(), 1).unwrap());
        assert!(names.eq(document["definitions"].entries().map(|(name, _)| name)));
    }

    #[test]
    fn custom_resources_gain_metadata_and_lose_what_v2_cannot_say() {
        let kind = Kind::new("farm.test/v1", "Goose", "geese", false);
        let schema = json!({"type": "object", "required": ["age"], "properties": {
            "age": {"type": "integer", "nullable": true},
            "diet": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"a": {}}},
        }});
        let served = [DescribedKind { kind: &kind, custom: Some(&schema) }];
        let document: Value = serde_json::from_slice(&v3(&served)).unwrap();
        assert_references_resolve(&document, &document);
        let goose = &document["components"]["schemas"]["test.farm.v1.Goose"]["properties"];
        assert!(goose["age"] == schema["properties"]["age"] && goose["metadata"]["allOf"].is_array());
        let goose = &v2(&served)["definitions"]["test.farm.v1.Goose"];
        assert_eq!((&goose["properties"]["age"], &goose["required"]), (&json!({}), &Value::Null));
        assert_eq!(goose["properties"]["diet"], json!({"x-kubernetes-preserve-unknown-fields": true}));
    }

    #[test]
    fn a_schemaless_resource_has_the_standard_fields_in_v3_and_nothing_in_v2() {
        let kind = Kind::new("farm.test/v1", "Goose", "geese", false);
        let schema = json!({"type": "object", "description": "Any.", "x-kubernetes-preserve-unknown-fields": true});
        let served = [DescribedKind { kind: &kind, custom: Some(&schema) }];
        let document: Value = serde_json::from_slice(&v3(&served)).unwrap();
        let cases = [
            ("Goose", "apiVersion", "APIVersion defines"),
            ("Goose", "kind", "Kind is a string value"),
            ("Goose", "metadata", "Standard object's metadata"),
            ("GooseList", "metadata", "Standard list metadata"),
        ];
        for (name, field, words) in cases {
            let property = &document["components"]["schemas"][format!("test.farm.v1.{name}")]["properties"][field];
            assert!(property["description"].text().starts_with(words), "{name} {field}: {property}");
        }
        let mut goose = v2(&served)["definitions"]["test.farm.v1.Goose"].take();
        goose.remove("x-kubernetes-group-version-kind");
        assert_eq!(goose, json!({"type": "object"}));
    }
}
