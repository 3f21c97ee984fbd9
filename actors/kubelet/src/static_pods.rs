//! Static pods: manifests in a directory, which run with or without a control plane, and their mirrors in the API.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use troupe_model::meta::Uid;
use troupe_model::pod::MIRROR;
use troupe_model::pod::Pod;
use troupe_model::{Json, Key, Object, Revision, names, pod};

use crate::error::{Error, Result};
use crate::host::{self, sha256};

const HASH: &str = "kubernetes.io/config.hash";
const SOURCE: &str = "kubernetes.io/config.source";
/// The name of the file that the pod is from.
pub const FILE: &str = "troupe.io/manifest";
const MAX_MANIFEST_BYTES: u64 = 3 << 20;

/// Only a pod from a file has no revision.
pub fn is_static(pod: &Object) -> bool {
    pod.revision == Revision::default() && !pod.key.name.is_empty()
}

/// The static pod that `pod` is the mirror of.
pub fn mirrored_uid(pod: &Object) -> Option<Uid> {
    pod.decoded::<Pod>().ok()?.annotation(MIRROR).map(Uid::from)
}

pub fn mirror(pod: &Object, node: &Object) -> Result<Value> {
    let mut mirror = pod.to_value()?;
    let metadata = mirror.slot("metadata");
    metadata.remove("resourceVersion");
    let uid = metadata.remove("uid");
    metadata.slot("annotations").set(MIRROR, uid);
    let owner =
        json!({"apiVersion": "v1", "kind": "Node", "name": node.key.name, "uid": node.meta.uid, "controller": true});
    metadata.set("ownerReferences", json!([owner]));
    Ok(mirror)
}

pub fn read(file: &Path, node: &str) -> Result<Arc<Object>> {
    if fs::metadata(file).map_err(Error::refused)?.len() > MAX_MANIFEST_BYTES {
        return Err(Error::refused("it is larger than 3 MiB"));
    }
    parse(&fs::read(file).map_err(Error::refused)?, host::name_of(file), node)
}

fn parse(text: &[u8], file: &str, node: &str) -> Result<Arc<Object>> {
    let mut given: Value = serde_saphyr::from_reader(text).map_err(Error::refused)?;
    if given["kind"] != "Pod" || given["apiVersion"] != "v1" {
        return Err(Error::refused("it is not a v1 Pod"));
    }
    // Taken before any default is filled in, so that a new default in a later Troupe restarts nothing.
    let uid = sha256(format!("{node} {given}").as_bytes())[..32].to_owned();
    let mut metadata = given.remove("metadata");
    let mut spec = given.remove("spec");
    let name = format!("{}-{node}", metadata["name"].text());
    let namespace = metadata["namespace"].as_str().unwrap_or("default").to_owned();
    metadata.slot("annotations").set(HASH, uid.as_str());
    metadata.slot("annotations").set(SOURCE, "file");
    metadata.slot("annotations").set(FILE, file);
    spec.set("nodeName", node);
    spec.push("tolerations", json!({"operator": "Exists", "effect": "NoExecute"}));
    for list in ["initContainers", "containers"] {
        spec.items_mut(list).iter_mut().for_each(fill_in);
    }
    let labels = metadata.remove("labels");
    let annotations = metadata.remove("annotations");
    let metadata =
        json!({"name": name, "namespace": namespace, "uid": uid, "labels": labels, "annotations": annotations});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    let pod = Object::new(Key::of::<Pod>(&namespace, &name), Revision::default(), Object::encode(&pod));
    check(&pod)?;
    Ok(Arc::new(pod))
}

/// The defaults that depend on other fields. The rest are assumed wherever a field is read.
fn fill_in(container: &mut Value) {
    let image = container["image"].text().rsplit('/').next().unwrap_or_default();
    let floats = image.ends_with(":latest") || !image.contains([':', '@']);
    container.set_default("imagePullPolicy", if floats { "Always" } else { "IfNotPresent" });
    let limits = container["resources"]["limits"].clone();
    for (name, limit) in limits.entries() {
        container.slot("resources").slot("requests").set_default(name, limit.clone());
    }
    for list in ["requests", "limits"] {
        let amounts = container["resources"][list].clone();
        for (name, number) in amounts.entries().filter(|(_, amount)| amount.is_number()) {
            container.slot("resources").slot(list).set(name, number.to_string());
        }
    }
}

/// No API server has seen this pod, and its names become paths.
fn check(object: &Object) -> Result<()> {
    let spec = object.decoded::<Pod>()?.spec.as_ref().filter(|spec| !spec.containers.is_empty());
    let spec = spec.ok_or_else(|| Error::refused("it has no containers"))?;
    let name = &object.key.name;
    names::dns_subdomain(name).map_err(|why| Error::refused(format!("the name {name:?}: {why}")))?;
    let containers: Vec<_> = pod::containers(spec).map(|container| container.name.as_str()).collect();
    let volumes: Vec<_> = spec.volumes.iter().flatten().map(|volume| volume.name.as_str()).collect();
    for list in [containers, volumes, vec![&object.key.namespace]] {
        for (position, name) in list.iter().enumerate() {
            let unique = if list[..position].contains(name) { Err("it is used twice".into()) } else { Ok(()) };
            unique.and(names::dns_label(name)).map_err(|why| Error::refused(format!("the name {name:?}: {why}")))?;
        }
    }
    match spec.ephemeral_containers {
        Some(_) => Err(Error::refused("it has ephemeral containers")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - {name: main, image: nginx, resources: {limits: {cpu: 1}}}\n";

    #[test]
    fn the_uid_follows_the_content_and_not_its_form() {
        let uid = |text: &str| parse(text.as_bytes(), "web.yaml", "node-1").unwrap().meta.uid.clone();
        assert_eq!(uid(WEB), uid(&format!("\u{feff}# A comment\r\n{}", WEB.replace('\n', "\r\n"))));
        assert_ne!(uid(WEB), uid(&WEB.replace("nginx", "redis")));
    }

    #[test]
    fn it_is_named_for_its_node_and_gets_its_defaults() {
        let pod = parse(WEB.as_bytes(), "web.yaml", "node-1").unwrap();
        let container = &pod.field(&["spec", "containers"])[0];
        assert_eq!(pod.key.to_string(), "pods/default/web-node-1");
        assert_eq!(
            (&container["imagePullPolicy"], &container["resources"]["requests"]["cpu"]),
            (&json!("Always"), &json!("1"))
        );
    }

    #[test]
    fn a_bad_manifest_is_refused_with_its_cause() {
        let cases = [
            ("name: main", "name: ../up", "\"../up\""),
            ("Pod", "Job", "not a v1 Pod"),
            ("containers", "other", "no containers"),
        ];
        for (good, bad, cause) in cases {
            let error = parse(WEB.replace(good, bad).as_bytes(), "web.yaml", "node-1").unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
