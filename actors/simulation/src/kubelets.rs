//! Stand-ins for kubelets. Containers are entries in a map, and run on while their node is cut off.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use rand::RngExt;
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::meta::Uid;
use troupe_model::node::NODE_LEASE_NAMESPACE;
use troupe_model::pod::Pod;
use troupe_model::storage::{DIRECTORIES_PATH, is_directory_on};
use troupe_model::{Action, Json, Key, Object, Revision, Snapshot, Timestamp, Verb, condition, pod, time};

use crate::{Clock, Random};

pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// Between the first heartbeats of two nodes.
const STAGGER: Duration = Duration::from_millis(35);
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 0);
/// A pod that has this image never becomes ready.
pub const BROKEN: &str = "broken";
/// How many pods of Jobs fail, at most.
const MAX_FAILURES: u32 = 2;

enum KubeletTask {
    Start(Arc<Object>),
    BecomeReady(Arc<Object>),
    Exit(Arc<Object>),
    Kill(Arc<Object>),
    /// A pod that has stopped, or a volume that has been released.
    Remove(Arc<Object>),
    /// A container whose pod has left the API.
    Sweep(Uid),
}

pub struct Kubelets {
    /// When each node that is not cut off next reports.
    next_heartbeats: BTreeMap<String, Duration>,
    /// Each container's pod, and its node.
    running: BTreeMap<Uid, (Key, String)>,
    /// What there is to do, and on which node, as of `tasks_at`.
    tasks: Vec<(String, KubeletTask)>,
    tasks_at: Option<Revision>,
    failures: u32,
}

/// An action, and the node that it is from.
pub(crate) type NodeAction = (String, Action);

impl Kubelets {
    pub(crate) fn new(nodes: &[&str]) -> Self {
        let first_heartbeats = nodes.iter().zip(0..).map(|(node, place)| (node.to_string(), STAGGER * place));
        let next_heartbeats = first_heartbeats.collect();
        Self { next_heartbeats, running: BTreeMap::new(), tasks: Vec::new(), tasks_at: None, failures: 0 }
    }

    pub fn cut_off(&mut self, node: &str) {
        self.next_heartbeats.remove(node);
        self.tasks_at = None;
    }

    pub fn reconnect(&mut self, node: &str) {
        self.next_heartbeats.entry(node.into()).or_default();
        self.tasks_at = None;
    }

    /// The pod of each container that runs, on any node.
    pub fn running(&self) -> impl Iterator<Item = &Key> {
        self.running.values().map(|(pod, _)| pod)
    }

    pub(crate) fn next_heartbeat(&self) -> Option<Duration> {
        self.next_heartbeats.values().min().copied()
    }

    pub(crate) fn heartbeats(&mut self, cluster: &Snapshot, clock: Clock) -> Vec<NodeAction> {
        let mut actions = Vec::new();
        for (name, due) in self.next_heartbeats.iter_mut().filter(|(_, due)| **due <= clock.elapsed) {
            *due = clock.elapsed + HEARTBEAT;
            actions.extend(heartbeat(name, cluster, clock.date()).into_iter().map(|action| (name.clone(), action)));
        }
        actions
    }

    pub(crate) fn has_tasks(&mut self, cluster: &Snapshot) -> bool {
        if self.tasks_at.replace(cluster.revision()) != Some(cluster.revision()) {
            let of_pods = cluster.all::<Pod>(None).filter_map(|pod| self.task_for(pod));
            let of_volumes = cluster.all::<PersistentVolume>(None).filter_map(|volume| {
                let is_released = volume.field(&["status", "phase"]) == "Released" && !volume.meta.is_deleting();
                let node = self.next_heartbeats.keys().find(|node| is_released && is_directory_on(volume, node))?;
                Some((node.clone(), KubeletTask::Remove(volume.clone())))
            });
            let abandoned = self.running.iter().filter(|(uid, (key, node))| {
                self.next_heartbeats.contains_key(node) && cluster.get(key).is_none_or(|pod| pod.meta.uid != **uid)
            });
            let sweeps = abandoned.map(|(uid, (_, node))| (node.clone(), KubeletTask::Sweep(uid.clone())));
            self.tasks = of_pods.chain(of_volumes).chain(sweeps).collect();
        }
        !self.tasks.is_empty()
    }

    fn task_for(&self, object: &Arc<Object>) -> Option<(String, KubeletTask)> {
        let pod: &Pod = object.decoded().ok()?;
        let spec = pod.spec.as_ref()?;
        let node = pod::node_name(pod).filter(|node| self.next_heartbeats.contains_key(*node))?;
        let is_broken = spec.containers.iter().any(|container| container.image.as_deref() == Some(BROKEN));
        let task = match pod.deletion_grace_seconds {
            Some(0) if pod::is_finished(pod) => return None,
            Some(_) if pod::is_finished(pod) => KubeletTask::Remove,
            Some(_) => KubeletTask::Kill,
            None if pod::is_finished(pod) => return None,
            None if !self.running.contains_key(&object.meta.uid) => KubeletTask::Start,
            None if spec.restart_policy.as_deref() == Some("Never") => KubeletTask::Exit,
            None if pod::is_ready(pod) || is_broken => return None,
            None => KubeletTask::BecomeReady,
        };
        Some((node.into(), task(object.clone())))
    }

    pub(crate) fn do_a_task(&mut self, cluster: &Snapshot, now: Timestamp, random: &mut Random) -> Option<NodeAction> {
        let report = |pod: &Object, phase, ready, status| report(pod, phase, ready, status, now);
        self.tasks_at = None;
        let (node, task) = self.tasks.swap_remove(random.random_range(0..self.tasks.len()));
        let action = match task {
            KubeletTask::Start(pod) => {
                self.running.insert(pod.meta.uid.clone(), (pod.key.clone(), node.clone()));
                let address = Ipv4Addr::from_bits(FIRST_POD_ADDRESS.to_bits() + cluster.revision().0 as u32);
                report(&pod, "Running", "False", json!({"podIP": address, "podIPs": [{"ip": address}]}))
            }
            KubeletTask::BecomeReady(pod) => report(&pod, "Running", "True", json!({})),
            KubeletTask::Exit(pod) => {
                self.running.remove(&pod.meta.uid);
                let fails = self.failures < MAX_FAILURES && random.random_bool(0.3);
                self.failures += u32::from(fails);
                report(&pod, if fails { "Failed" } else { "Succeeded" }, "False", json!({}))
            }
            KubeletTask::Kill(pod) => {
                self.running.remove(&pod.meta.uid);
                report(&pod, "Failed", "False", json!({}))
            }
            KubeletTask::Remove(object) => {
                Action::on(&object, Verb::Delete { grace_seconds: Some(0), propagation: None })
            }
            KubeletTask::Sweep(uid) => {
                self.running.remove(&uid);
                return None;
            }
        };
        Some((node, action))
    }
}

/// Writes a pod's phase, whether it is ready, and any further `status`.
pub(crate) fn report(pod: &Object, phase: &str, ready: &str, mut status: Value, now: Timestamp) -> Action {
    status.set("phase", phase);
    status.push("conditions", json!({"type": "Ready", "status": ready, "lastTransitionTime": time::seconds(now)}));
    Action::on(pod, Verb::StrategicPatch(json!({"status": status}))).through(Subresource::Status)
}

/// Registers the node, or renews its Lease and makes it ready again.
fn heartbeat(name: &str, cluster: &Snapshot, now: Timestamp) -> Vec<Action> {
    let lease = Key::of::<Lease>(NODE_LEASE_NAMESPACE, name);
    let renewal = json!({"spec": {"renewTime": time::microseconds(now)}});
    let status = || {
        let now = time::seconds(now);
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now});
        json!({"conditions": [ready], "capacity": {"cpu": "4", "memory": "8Gi", "pods": "110"}})
    };
    let Some(node) = cluster.find::<Node>("", name) else {
        let metadata = json!({"labels": {"kubernetes.io/hostname": name}, "annotations": {DIRECTORIES_PATH: "/data"}});
        let node = json!({"metadata": metadata, "status": status()});
        return vec![Action::create(Key::of::<Node>("", name), node), Action::create(lease, renewal)];
    };
    let mut actions = vec![Action::new(lease, Verb::MergePatch(renewal))];
    if !condition::holds(&node.field(&["status"]), "Ready") {
        actions.push(Action::patch(node, json!({"status": status()})).through(Subresource::Status));
    }
    actions
}
