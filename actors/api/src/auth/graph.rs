//! Which objects each node needs: its pods, and what those pods name.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, PersistentVolumeClaim, Pod, Secret, ServiceAccount};
use parking_lot::Mutex;
use serde_json::Value;
use smol_str::SmolStr;
use troupe_model::ingress::{self, is_built_in};
use troupe_model::storage::{self, CSI_NODES, VOLUME_ATTACHMENTS};
use troupe_model::{Json, Key, Object, Resource, Snapshot, Typed};

pub const INGRESSES: Resource = Resource::fixed("networking.k8s.io", "ingresses");
/// The controller of the IngressClass that every node's proxy serves.
pub const INGRESS_CONTROLLER: &str = ingress::CONTROLLER;

/// An index that follows the cache on demand, so it costs nothing while no node asks.
#[derive(Default)]
pub struct NodeGraph(Mutex<Index>);

#[derive(Default)]
struct Index {
    seen: Snapshot,
    /// For each node, how many of its pods need each key.
    needs: HashMap<SmolStr, HashMap<Key, u32>>,
}

impl NodeGraph {
    /// Whether `node` needs the object at `key`, as of `cluster` or later.
    pub fn needs(&self, cluster: &Snapshot, node: &str, key: &Key) -> bool {
        let mut index = self.0.lock();
        index.advance(cluster);
        index.needs.get(node).is_some_and(|needs| needs.contains_key(key))
            || indirect(cluster, node, index.direct(node)).any(|found| found == *key)
    }

    /// All that `node` needs, and the snapshot in which it does: `cluster` or a later one.
    pub fn all_needs(&self, cluster: &Snapshot, node: &str) -> (Snapshot, Vec<Key>) {
        let (cluster, mut needs) = {
            let mut index = self.0.lock();
            index.advance(cluster);
            (index.seen.clone(), index.direct(node).cloned().collect::<Vec<_>>())
        };
        needs.extend(indirect(&cluster, node, needs.iter()).collect::<Vec<_>>());
        (cluster, needs)
    }
}

/// Whether objects of `resource` say in `spec.nodeName` whose they are.
pub fn is_bound_to_nodes(resource: &Resource) -> bool {
    resource.is::<Pod>() || *resource == VOLUME_ATTACHMENTS
}

/// Whether a node can need objects of `resource`.
pub fn covers(resource: &Resource) -> bool {
    let named = [Secret::RESOURCE, ConfigMap::RESOURCE, ServiceAccount::RESOURCE];
    let storage = [PersistentVolumeClaim::RESOURCE, PersistentVolume::RESOURCE, CSI_NODES];
    is_bound_to_nodes(resource) || named.contains(resource) || storage.contains(resource)
}

impl Index {
    fn direct(&self, node: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.needs.get(node).into_iter().flat_map(HashMap::keys)
    }

    fn advance(&mut self, cluster: &Snapshot) {
        if cluster.revision() <= self.seen.revision() {
            return;
        }
        for event in cluster.changes_since(&self.seen, is_bound_to_nodes) {
            for (node, keys) in event.before.iter().filter_map(|pod| needs_of(pod)) {
                let needs = self.needs.entry(node.clone()).or_default();
                for key in keys {
                    if needs.get_mut(&key).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
                        needs.remove(&key);
                    }
                }
                if needs.is_empty() {
                    self.needs.remove(&node);
                }
            }
            for (node, keys) in event.after.iter().filter_map(|pod| needs_of(pod)) {
                let needs = self.needs.entry(node).or_default();
                keys.into_iter().for_each(|key| *needs.entry(key).or_default() += 1);
            }
        }
        self.seen = cluster.clone();
    }
}

/// The node of a bound pod or an attachment, and the keys that it needs there, its own among them.
fn needs_of(pod: &Object) -> Option<(SmolStr, Vec<Key>)> {
    let spec = pod.field(&["spec"]);
    let node = spec["nodeName"].as_str()?.into();
    Some((node, named_by(&pod.key, &spec).into_iter().chain([pod.key.clone()]).collect()))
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

/// What follows from the `direct` needs: the volume of each claim, and that volume's Secrets for nodes. Every node
/// also needs its CSINode, the volumes that are its folders, and the certificates of the Ingresses that it serves.
fn indirect<'a>(
    cluster: &'a Snapshot,
    node: &'a str,
    direct: impl Iterator<Item = &'a Key>,
) -> impl Iterator<Item = Key> {
    let claims = direct.filter(|key| key.is::<PersistentVolumeClaim>()).filter_map(|key| cluster.get(key));
    let volumes = claims.filter_map(|claim| {
        let volume = cluster.find::<PersistentVolume>("", claim.field(&["spec", "volumeName"]).as_str()?)?;
        // Anyone can name a volume in a claim. It counts only if the volume names the claim in return.
        let holder = volume.field(&["spec", "claimRef"]);
        (holder["namespace"] == *claim.key.namespace && holder["name"] == *claim.key.name).then_some(volume)
    });
    let storage = volumes.flat_map(|volume| {
        let csi = volume.field(&["spec", "csi"]);
        let references = csi.entries().filter(|(field, _)| field.starts_with("node") && field.ends_with("SecretRef"));
        let secrets =
            references.map(|(_, secret)| Key::of::<Secret>(secret["namespace"].text(), secret["name"].text()));
        secrets.chain([volume.key.clone()]).collect::<Vec<_>>()
    });
    let certificates =
        cluster.list(&INGRESSES, None).filter(|ingress| is_built_in(ingress, cluster)).flat_map(|ingress| {
            let tls = ingress.field(&["spec", "tls"]);
            tls.items()
                .iter()
                .map(|entry| Key::of::<Secret>(&ingress.key.namespace, entry["secretName"].text()))
                .collect::<Vec<_>>()
        });
    let folders = cluster.all::<PersistentVolume>(None).filter(|volume| storage::is_folder_on(volume, node));
    storage.chain(folders.map(|volume| volume.key.clone())).chain([CSI_NODES.key("", node)]).chain(certificates)
}
