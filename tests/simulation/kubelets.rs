//! Stand-ins for three kubelets. Containers are entries in a map, and run on while their node is cut off.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use rand::RngExt;
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::meta::Uid;
use troupe_model::storage::{FOLDERS_PATH, is_folder_on};
use troupe_model::{Action, Key, Object, Revision, Snapshot, Verb, pod, time};

use crate::simulation::{Clock, Random};

pub const NODES: [&str; 3] = ["a", "b", "c"];
pub const LEASES: &str = "kube-node-lease";
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// A pod that has this image never becomes ready.
pub const BROKEN: &str = "broken";
/// How many pods of Jobs fail, at most.
const MOST_FAILURES: u32 = 2;

enum Chore {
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
    next_heartbeats: BTreeMap<&'static str, Duration>,
    /// Each container's pod, and its node.
    running: BTreeMap<Uid, (Key, String)>,
    chores: Vec<Chore>,
    chores_at: Option<Revision>,
    failures: u32,
}

impl Kubelets {
    pub fn new() -> Self {
        let next_heartbeats = NODES.into_iter().zip([0, 30, 70].map(Duration::from_millis)).collect();
        Self { next_heartbeats, running: BTreeMap::new(), chores: Vec::new(), chores_at: None, failures: 0 }
    }

    pub fn cut_off(&mut self, node: &str) {
        self.next_heartbeats.remove(node);
        self.chores_at = None;
    }

    pub fn reconnect(&mut self, node: &'static str) {
        self.next_heartbeats.entry(node).or_default();
        self.chores_at = None;
    }

    pub fn next_heartbeat(&self) -> Option<Duration> {
        self.next_heartbeats.values().min().copied()
    }

    pub fn heartbeats(&mut self, cluster: &Snapshot, clock: Clock) -> Vec<Action> {
        let mut actions = Vec::new();
        for (name, due) in self.next_heartbeats.iter_mut().filter(|(_, due)| **due <= clock.elapsed) {
            *due = clock.elapsed + HEARTBEAT;
            let now = time::seconds(clock.date());
            let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now});
            let status = json!({"conditions": [ready], "capacity": {"cpu": "4", "memory": "8Gi", "pods": "110"}});
            let renewal = json!({"spec": {"renewTime": time::microseconds(clock.date())}});
            let Some(node) = cluster.find::<Node>("", name) else {
                let metadata =
                    json!({"labels": {"kubernetes.io/hostname": name}, "annotations": {FOLDERS_PATH: "/data"}});
                actions
                    .push(Action::create(Key::of::<Node>("", name), json!({"metadata": metadata, "status": status})));
                actions.push(Action::create(Key::of::<Lease>(LEASES, name), renewal));
                continue;
            };
            actions.push(Action::new(Key::of::<Lease>(LEASES, name), Verb::MergePatch(renewal)));
            if node.field(&["status", "conditions"])[0]["status"] != "True" {
                actions.push(Action::patch(node, json!({"status": status})).through(Subresource::Status));
            }
        }
        actions
    }

    pub fn has_chores(&mut self, cluster: &Snapshot) -> bool {
        if self.chores_at.replace(cluster.revision()) != Some(cluster.revision()) {
            let of_pods = cluster.all::<Pod>(None).filter_map(|pod| self.chore_for(pod));
            let of_volumes = cluster.all::<PersistentVolume>(None).filter(|volume| {
                let is_ours = || self.next_heartbeats.keys().any(|node| is_folder_on(volume, node));
                volume.field(&["status", "phase"]) == "Released" && !volume.meta.is_deleting() && is_ours()
            });
            let abandoned = self.running.iter().filter(|(uid, (key, node))| {
                self.next_heartbeats.contains_key(&**node) && cluster.get(key).is_none_or(|pod| pod.meta.uid != **uid)
            });
            let chores = of_pods.chain(of_volumes.cloned().map(Chore::Remove));
            self.chores = chores.chain(abandoned.map(|(uid, _)| Chore::Sweep(uid.clone()))).collect();
        }
        !self.chores.is_empty()
    }

    fn chore_for(&self, object: &Arc<Object>) -> Option<Chore> {
        let pod: &Pod = object.decoded().unwrap();
        let spec = pod.spec.as_ref()?;
        self.next_heartbeats.get(pod::node_name(pod)?)?;
        let chore = match pod.metadata.deletion_grace_period_seconds {
            Some(0) if pod::is_finished(pod) => return None,
            Some(_) if pod::is_finished(pod) => Chore::Remove,
            Some(_) => Chore::Kill,
            None if pod::is_finished(pod) => return None,
            None if !self.running.contains_key(&object.meta.uid) => Chore::Start,
            None if spec.restart_policy.as_deref() == Some("Never") => Chore::Exit,
            None if pod::is_ready(pod) || spec.containers[0].image.as_deref() == Some(BROKEN) => return None,
            None => Chore::BecomeReady,
        };
        Some(chore(object.clone()))
    }

    pub fn do_a_chore(&mut self, cluster: &Snapshot, now: Timestamp, random: &mut Random) -> Option<Action> {
        let report = |pod: &Object, phase: &str, ready: &str, more: Value| {
            let ready = json!({"type": "Ready", "status": ready, "lastTransitionTime": time::seconds(now)});
            let mut patch = json!({"status": {"phase": phase, "conditions": [ready]}});
            json_patch::merge(&mut patch["status"], &more);
            Action::on(pod, Verb::StrategicPatch(patch)).through(Subresource::Status)
        };
        self.chores_at = None;
        Some(match self.chores.swap_remove(random.random_range(0..self.chores.len())) {
            Chore::Start(pod) => {
                let twin = self.running.values().find(|(key, _)| *key == pod.key);
                assert_eq!(twin, None, "two pods would run under one name");
                let node = pod::node_name(pod.decoded().unwrap()).unwrap();
                self.running.insert(pod.meta.uid.clone(), (pod.key.clone(), node.into()));
                let address = std::net::Ipv4Addr::from_bits(0x0AF4_0000 + u32::try_from(cluster.revision().0).unwrap());
                report(&pod, "Running", "False", json!({"podIP": address, "podIPs": [{"ip": address}]}))
            }
            Chore::BecomeReady(pod) => report(&pod, "Running", "True", json!({})),
            Chore::Exit(pod) => {
                self.running.remove(&pod.meta.uid);
                let fails = self.failures < MOST_FAILURES && random.random_bool(0.3);
                self.failures += u32::from(fails);
                report(&pod, if fails { "Failed" } else { "Succeeded" }, "False", json!({}))
            }
            Chore::Kill(pod) => {
                self.running.remove(&pod.meta.uid);
                report(&pod, "Failed", "False", json!({}))
            }
            Chore::Remove(object) => Action::on(&object, Verb::Delete { grace_seconds: Some(0), propagation: None }),
            Chore::Sweep(uid) => {
                self.running.remove(&uid);
                return None;
            }
        })
    }
}
