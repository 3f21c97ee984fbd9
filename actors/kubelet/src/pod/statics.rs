//! Static pods: manifests in a folder, which run with or without a control plane, and their mirrors in the API.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use troupe_model::meta::Uid;
use troupe_model::{Json, Key, Object, Revision, names, pod};

use crate::containerd::sha256;
use crate::error::{Error, Result};
use crate::host::{self, FolderWatch};
use crate::kubelet::Kubelet;

const HASH: &str = "kubernetes.io/config.hash";
const MIRROR: &str = "kubernetes.io/config.mirror";
const SOURCE: &str = "kubernetes.io/config.source";
const FILE: &str = "troupe.io/manifest";
const LARGEST_MANIFEST: u64 = 3 << 20;
/// An editor saves in several steps.
const SETTLING: Duration = Duration::from_millis(100);
/// For changes that give no event: the folder made anew, or the target of a link.
const LOOK_ANYWAY: Duration = Duration::from_secs(20);

/// Only a pod from a file has no revision.
pub fn is_static(pod: &Object) -> bool {
    pod.revision == Revision::default() && !pod.key.name.is_empty()
}

/// The static pod that `pod` is the mirror of.
pub fn mirrored_uid(pod: &Object) -> Option<Uid> {
    pod.decoded::<Pod>().ok()?.metadata.annotations.as_ref()?.get(MIRROR).map(Uid::from)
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

/// Follows the folder.
pub async fn watch(kubelet: Arc<Kubelet>) -> Result<()> {
    let mut folder = FolderWatch::new(manifests(&kubelet))?;
    let mut complaints = Vec::new();
    loop {
        let earlier = std::mem::replace(&mut complaints, adopt(&kubelet, folder.entries()?));
        for complaint in complaints.iter().filter(|complaint| !earlier.contains(complaint)) {
            tracing::warn!(complaint, "a static pod's manifest is not used");
        }
        if folder.changes_within(LOOK_ANYWAY).await? {
            tokio::time::sleep(SETTLING).await;
        }
    }
}

/// Reads the folder once. [`watch`] reports what is wrong in it.
pub fn load(kubelet: &Kubelet) -> Result<()> {
    adopt(kubelet, host::entries(&manifests(kubelet))?);
    Ok(())
}

fn manifests(kubelet: &Kubelet) -> PathBuf {
    kubelet.settings.data_dir.join("manifests")
}

/// Reads `files`, and wakes what has changed. A manifest that no longer reads leaves its pod as it was.
fn adopt(kubelet: &Kubelet, mut files: Vec<PathBuf>) -> Vec<String> {
    files.retain(|file| file.is_file() && !host::name_of(file).starts_with('.') && !host::name_of(file).ends_with('~'));
    files.sort();
    let before = kubelet.static_pods.lock().clone();
    let (mut after, mut complaints) = (BTreeMap::new(), Vec::new());
    for file in &files {
        let last_good = || {
            before.values().find(|pod| pod.field(&["metadata", "annotations", FILE]) == host::name_of(file)).cloned()
        };
        let read = read(file, &kubelet.settings.node_name);
        let read = read.inspect_err(|error| complaints.push(format!("{}: {error}", file.display())));
        let Some(pod) = read.ok().or_else(last_good) else { continue };
        if after.contains_key(&pod.key) {
            complaints.push(format!("{}: an earlier file has a pod of the same name", file.display()));
        }
        after.entry(pod.key.clone()).or_insert(pod);
    }
    kubelet.static_pods.lock().clone_from(&after);
    for (these, those) in [(&before, &after), (&after, &before)] {
        for pod in these.values().filter(|pod| those.get(&pod.key).is_none_or(|other| other.meta.uid != pod.meta.uid)) {
            kubelet.enlist(&pod.meta.uid).shown.lock().object.get_or_insert_with(|| pod.clone());
            kubelet.pod_wakes.wake(pod.meta.uid.clone());
            kubelet.report_wakes.wake(pod.key.clone());
        }
    }
    complaints
}

fn read(file: &Path, node: &str) -> Result<Arc<Object>> {
    if fs::metadata(file).map_err(Error::refused)?.len() > LARGEST_MANIFEST {
        return Err(Error::refused("it is larger than 3 MiB"));
    }
    parse(&fs::read_to_string(file).map_err(Error::refused)?, host::name_of(file), node)
}

fn parse(text: &str, file: &str, node: &str) -> Result<Arc<Object>> {
    let mut given: Value = serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(Error::refused)?;
    if given["kind"] != "Pod" || given["apiVersion"] != "v1" {
        return Err(Error::refused("it is not a v1 Pod"));
    }
    // Taken before any default is filled in, so that a new default in a later Troupe restarts nothing.
    let uid = sha256(format!("{node} {given}").as_bytes())[..32].to_owned();
    let (mut metadata, mut spec) = (given.remove("metadata"), given.remove("spec"));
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
    let (labels, annotations) = (metadata.remove("labels"), metadata.remove("annotations"));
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
        let uid = |text: &str| parse(text, "web.yaml", "node-1").unwrap().meta.uid.clone();
        assert_eq!(uid(WEB), uid(&format!("\u{feff}# A comment\r\n{}", WEB.replace('\n', "\r\n"))));
        assert_ne!(uid(WEB), uid(&WEB.replace("nginx", "redis")));
    }

    #[test]
    fn it_is_named_for_its_node_and_gets_its_defaults() {
        let pod = parse(WEB, "web.yaml", "node-1").unwrap();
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
            let error = parse(&WEB.replace(good, bad), "web.yaml", "node-1").unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
