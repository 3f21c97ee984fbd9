//! A Pod as the cache keeps it. The pods of one template have one spec between them, which is decoded once.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use k8s_openapi::api::core::v1::{self, PodSpec, PodStatus};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use smol_str::SmolStr;

type Annotations = BTreeMap<String, String>;

static SPECS: LazyLock<Interner<PodSpec>> = LazyLock::new(Interner::default);
static ANNOTATIONS: LazyLock<Interner<Annotations>> = LazyLock::new(Interner::default);

#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// Its `node_name` is always `None`: see [`super::node_name`].
    pub spec: Option<Arc<PodSpec>>,
    pub status: Option<PodStatus>,
    pub annotations: Option<Arc<Annotations>>,
    pub deletion_grace_seconds: Option<i64>,
    pub(super) node_name: Option<SmolStr>,
}

impl Pod {
    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(name).map(String::as_str)
    }
}

impl k8s_openapi::Resource for Pod {
    const API_VERSION: &str = v1::Pod::API_VERSION;
    const GROUP: &str = v1::Pod::GROUP;
    const KIND: &str = v1::Pod::KIND;
    const VERSION: &str = v1::Pod::VERSION;
    const URL_PATH_SEGMENT: &str = v1::Pod::URL_PATH_SEGMENT;
    type Scope = k8s_openapi::NamespaceResourceScope;
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredPod {
    metadata: StoredMetadata,
    spec: Option<Box<RawValue>>,
    status: Option<PodStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMetadata {
    annotations: Option<Box<RawValue>>,
    deletion_grace_period_seconds: Option<i64>,
}

impl<'de> Deserialize<'de> for Pod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        share(StoredPod::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

fn share(StoredPod { metadata, spec, mut status }: StoredPod) -> serde_json::Result<Pod> {
    if let Some(status) = &mut status {
        status.conditions.iter_mut().for_each(Vec::shrink_to_fit);
        let containers = [&mut status.container_statuses, &mut status.init_container_statuses];
        containers.into_iter().flatten().for_each(Vec::shrink_to_fit);
    }
    let annotations = metadata.annotations.map(|text| ANNOTATIONS.get(text.get(), || serde_json::from_str(text.get())));
    let deletion_grace_seconds = metadata.deletion_grace_period_seconds;
    let mut pod = Pod { status, annotations: annotations.transpose()?, deletion_grace_seconds, ..Pod::default() };
    if let Some(text) = spec {
        let mut members: BTreeMap<SmolStr, &RawValue> = serde_json::from_str(text.get())?;
        pod.node_name = members.remove("nodeName").map_or(Ok(None), |name| serde_json::from_str(name.get()))?;
        let rest = Vec::from_iter(members.iter().map(|(name, value)| (name, value.get())));
        pod.spec = Some(SPECS.get(rest, || read_spec(text.get()))?);
    }
    Ok(pod)
}

fn read_spec(text: &str) -> serde_json::Result<PodSpec> {
    let mut spec = PodSpec { node_name: None, ..serde_json::from_str(text)? };
    // A list is decoded with room for four, and one container or volume takes kilobytes.
    spec.containers.shrink_to_fit();
    spec.init_containers.iter_mut().for_each(Vec::shrink_to_fit);
    spec.volumes.iter_mut().for_each(Vec::shrink_to_fit);
    Ok(spec)
}

/// One value for each text, for as long as anyone holds it.
#[derive(Default)]
struct Interner<T> {
    /// Together they give a digest of 128 bits, whose keys no client knows.
    hashers: [RandomState; 2],
    known: Mutex<Known<T>>,
}

#[derive(Default)]
struct Known<T> {
    by_digest: HashMap<[u64; 2], Weak<T>>,
    /// What nobody holds any more is dropped whenever the map has doubled.
    sweep_at: usize,
}

impl<T> Interner<T> {
    fn get<E>(&self, text: impl Hash, decode: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        let digest = self.hashers.each_ref().map(|hasher| hasher.hash_one(&text));
        let lock = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = lock().by_digest.get(&digest).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let value = Arc::new(decode()?);
        let mut known = lock();
        if known.by_digest.len() >= known.sweep_at {
            known.by_digest.retain(|_, value| value.strong_count() > 0);
            known.sweep_at = known.by_digest.len() * 2;
        }
        known.by_digest.insert(digest, Arc::downgrade(&value));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pod::node_name;

    #[test]
    fn pods_that_differ_only_in_their_node_share_a_spec() {
        let pod = |node: Option<&str>, image| -> Pod {
            let spec = json!({"containers": [{"name": "main", "image": image}], "nodeName": node});
            serde_json::from_str(&json!({"metadata": {"annotations": {"a": image}}, "spec": spec}).to_string()).unwrap()
        };
        let pods = [pod(None, "shared:1"), pod(Some("a"), "shared:1"), pod(Some("a"), "shared:2")];
        let specs = pods.each_ref().map(|pod| Arc::as_ptr(pod.spec.as_ref().unwrap()));
        assert!(specs[0] == specs[1] && specs[1] != specs[2]);
        assert_eq!(pods.each_ref().map(node_name), [None, Some("a"), Some("a")]);
        assert_eq!(pods.each_ref().map(|pod| pod.annotation("a").unwrap()), ["shared:1", "shared:1", "shared:2"]);
    }
}
