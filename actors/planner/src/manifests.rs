//! The objects in a proposal's files.

use std::fmt::Display;

use serde_json::Value;
use troupe_model::plan::{Manifest, Reference};
use troupe_model::{Json, Status};
use troupe_schema::body;

/// In the order in which they are written, with each List's items in its place.
pub fn objects(manifests: &[Manifest]) -> Result<Vec<Value>, Status> {
    let mut objects = Vec::new();
    for Manifest { name, text } in manifests {
        let refuse = |cause: &dyn Display| Status::bad_request(format_args!("{name}: {cause}"));
        for (document, number) in body::decode_all(text).map_err(|error| refuse(&error))?.into_iter().zip(1..) {
            gather(document.value, &mut objects).map_err(|why| refuse(&format_args!("document {number} {why}")))?;
        }
    }
    if objects.is_empty() && !manifests.is_empty() {
        return Err(Status::bad_request("the manifests hold no objects"));
    }
    Ok(objects)
}

fn gather(mut document: Value, objects: &mut Vec<Value>) -> Result<(), &'static str> {
    if !document.is_object() {
        return Err("is not an object");
    } else if document["kind"].text().is_empty() || document["apiVersion"].text().is_empty() {
        return Err("must have an apiVersion and a kind");
    }
    let item_kind = document["kind"].text().strip_suffix("List").map(String::from);
    let Some(item_kind) = item_kind.filter(|_| document.get("items").is_some()) else {
        objects.push(document);
        return Ok(());
    };
    let api_version = document.remove("apiVersion");
    for item in document.items_mut("items") {
        // The items of a typed list, such as a PodList, need not say what they are.
        if item.is_object() && item["kind"].is_null() {
            item.set("kind", item_kind.as_str());
            item.set("apiVersion", api_version.clone());
        }
        gather(item.take(), objects)?;
    }
    Ok(())
}

pub fn reference(object: &Value) -> Reference {
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].text().into());
    Reference { kind: object["kind"].text().into(), api_version: object["apiVersion"].text().into(), namespace, name }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Result<String, String> {
        let found = objects(&[Manifest { name: "app.yaml".into(), text: text.into() }]).map_err(|it| it.message)?;
        Ok(Vec::from_iter(found.iter().map(reference).map(|it| format!("{}/{}", it.kind, it.name))).join(" "))
    }

    #[test]
    fn files_are_read_as_kubectl_reads_them() {
        let yaml = |name| format!("apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\n");
        let json = |name| format!(r#"{{"apiVersion": "v1", "kind": "Pod", "metadata": {{"name": "{name}"}}}}"#);
        let (a, b) = (yaml("a"), yaml("b"));
        let files = [
            format!("{a}---\n{b}"),
            format!("---\n# Source: chart/empty.yaml\n---\n{a}--- # next\n{b}---\n"),
            format!("\u{feff}{a}---\n{b}").replace('\n', "\r\n"),
            format!("{}\n{}", json("a"), json("b")),
            format!("{}\n---\n{b}", json("a")),
            format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{}, {}]}}"#, json("a"), json("b")),
            "{apiVersion: v1, kind: PodList, items: [{metadata: {name: a}}, {metadata: {name: b}}]}".into(),
        ];
        for file in files {
            assert_eq!(names(&file).as_deref(), Ok("Pod/a Pod/b"), "{file}");
        }
    }

    #[test]
    fn what_is_no_manifest_is_refused_by_name() {
        let cases = [
            ("# nothing\n", "the manifests hold no objects"),
            ("- a\n", "app.yaml: document 1 is not an object"),
            ("kind: Pod\napiVersion: v1\n---\nkind: Pod\n", "app.yaml: document 2 must have an apiVersion and a kind"),
            ("a: [\n", "app.yaml: error converting YAML to JSON"),
        ];
        for (file, start) in cases {
            let error = names(file).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
