//! Kubelets that start what is bound and stop what is deleted, at once. They look only at what has been touched.

use std::collections::{BTreeSet, HashSet};
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolume, Secret};
use serde_json::{Value, json};
use smol_str::SmolStr;
use troupe_model::meta::Uid;
use troupe_model::pod::Pod;
use troupe_model::storage::DIRECTORY_NODE;
use troupe_model::{Action, Delta, Json, Key, Object, Snapshot, Timestamp, Verb, condition, pod, time};
use troupe_pipeline::Env;

use super::needs;
use crate::api::MemoryApi;
use crate::kubelets::report;

/// A pod that is older, and runs but is not ready, is taken to stay so.
const START_SECONDS: i64 = 120;
const MISSING_CONFIGURATION: &str = "CreateContainerConfigError";
/// In the block that is set aside for benchmarks, so that no real pod has the same.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);

#[derive(Default)]
pub struct Kubelets {
    due: BTreeSet<Key>,
    /// Pods that wait for a ConfigMap or a Secret.
    blocked: BTreeSet<Key>,
    /// The objects whose dependents have been looked at.
    visited: HashSet<Uid>,
    lost: HashSet<SmolStr>,
    addresses: u32,
}

impl Kubelets {
    pub fn lose(&mut self, node: &str) {
        self.lost.insert(node.into());
    }

    pub fn notice(&mut self, delta: &Delta, cluster: &Snapshot) {
        if delta.key.is::<ConfigMap>() || delta.key.is::<Secret>() {
            self.due.append(&mut self.blocked);
        }
        // A touched workload may have pods that were starting or stopping when the fork was made.
        let mut objects = Vec::from_iter(&delta.after);
        while let Some(object) = objects.pop() {
            if object.key.is::<Pod>() || object.key.is::<PersistentVolume>() {
                self.due.insert(object.key.clone());
            } else if self.visited.insert(object.meta.uid.clone()) {
                objects.extend(cluster.dependents(&object.meta.uid));
            }
        }
    }

    pub fn take_due(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.due)
    }

    /// What the object's node does about it next.
    pub fn step(&mut self, key: &Key, cluster: &Snapshot, api: &MemoryApi<impl Env>) -> Option<Action> {
        let object = cluster.get(key)?;
        let now = api.env.now();
        let remove = || Action::on(object, Verb::Delete { grace_seconds: Some(0), propagation: None });
        if key.is::<PersistentVolume>() {
            let is_released = object.field(&["status", "phase"]) == "Released" && !object.meta.is_deleting();
            let is_kept = object.field(&["spec", "persistentVolumeReclaimPolicy"]) != "Delete";
            let node = object.field(&["metadata", "annotations", DIRECTORY_NODE]);
            return (is_released && !is_kept && self.is_up(node.as_str()?, cluster)).then(remove);
        }
        let pod: &Pod = object.decoded().ok()?;
        if !self.is_up(pod::node_name(pod)?, cluster) {
            return None;
        }
        match object.field(&["metadata", "deletionGracePeriodSeconds"]).as_i64() {
            Some(0) if pod::is_finished(pod) => None,
            Some(_) if pod::is_finished(pod) => Some(remove()),
            Some(_) => Some(report(object, "Failed", "False", json!({}), now)),
            None if pod::is_finished(pod) || pod::is_ready(pod) || is_failing(object, now) => None,
            None => Some(self.start(object, cluster, api)),
        }
    }

    fn is_up(&self, node: &str, cluster: &Snapshot) -> bool {
        let is_ready = |node: &_| condition::holds(&Object::field(node, &["status"]), "Ready");
        !self.lost.contains(node) && cluster.find::<Node>("", node).is_some_and(|node| is_ready(node))
    }

    fn start(&mut self, pod: &Object, cluster: &Snapshot, api: &MemoryApi<impl Env>) -> Action {
        let now = api.env.now();
        let spec = pod.field(&["spec"]);
        let containers = |state: Value| {
            let status = |it: &Value| json!({"name": it["name"], "image": it["image"], "state": state, "ready": state["running"].is_object()});
            Value::from_iter(spec["containers"].items().iter().map(status))
        };
        if let Some(message) = needs::first_missing(&pod.key.namespace, &spec, cluster, api) {
            self.blocked.insert(pod.key.clone());
            let statuses = containers(json!({"waiting": {"reason": MISSING_CONFIGURATION, "message": message}}));
            return report(pod, "Pending", "False", json!({"containerStatuses": statuses}), pod.meta.created);
        }
        self.addresses += 1;
        let fresh = || Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.addresses).to_string();
        let address = pod.field(&["status", "podIP"]).as_str().map_or_else(fresh, String::from);
        let statuses = containers(json!({"running": {"startedAt": time::seconds(now)}}));
        let status = json!({"podIP": address, "podIPs": [{"ip": address}], "containerStatuses": statuses});
        report(pod, "Running", "True", status, now)
    }
}

/// Whether the real kubelet has already found that the pod does not start.
fn is_failing(pod: &Object, now: Timestamp) -> bool {
    let status = pod.field(&["status"]);
    let is_old = now > time::after(pod.meta.created, START_SECONDS);
    let mut containers = ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|it| status[it].items());
    containers.any(|container| match container["state"]["waiting"]["reason"].text() {
        _ if container["restartCount"].integer() > 0 => true,
        MISSING_CONFIGURATION | "PodInitializing" => false,
        "" | "ContainerCreating" => is_old,
        _ => true,
    })
}

/// What has really become of a pod whose node is lost.
pub fn stop_serving(pod: &Object, now: Timestamp) -> Option<Action> {
    pod.decoded().is_ok_and(pod::is_ready).then(|| report(pod, "Running", "False", json!({}), now))
}
