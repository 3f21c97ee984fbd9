//! A kubelet for tests: real workers and a real reporter, between a fake runtime and a cluster in memory.

use std::path::Path;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use troupe_kinds::fixture;
use troupe_model::command::Answer;
use troupe_model::meta::Uid;
use troupe_model::{Action, Event, Json, Key, Revision, Snapshot, Status, Verb};

use crate::api::ApiWriter;
use crate::host::{Cgroups, Host, Layout, Machine};
use crate::pod::{self, WorkerContext, reporter};
use crate::runtime::fake::Fake;
use crate::static_pods;
use crate::{CgroupDriver, Settings, Tuning};

/// More than any pod here needs in order to come to rest.
const ROUNDS: usize = 8;

pub struct Rig {
    pub context: Arc<WorkerContext>,
    pub runtime: Arc<Fake>,
    pub cluster: Snapshot,
    /// While this is set, no status is written.
    pub cut_off: bool,
    pub directory: TempDir,
    events: Arc<Events>,
}

#[derive(Default)]
struct Events(Mutex<Vec<Event>>);

#[tonic::async_trait]
impl ApiWriter for Events {
    async fn send(&self, action: Action, _: Option<Revision>) -> Result<Answer, Status> {
        Err(Status::not_found(&action.target))
    }

    fn notify(&self, event: Event, _: Option<Revision>) {
        self.0.lock().push(event);
    }
}

pub fn settings(data_dir: &Path) -> Settings {
    Settings {
        node_name: "node-1".into(),
        address: [192, 0, 2, 1].into(),
        data_dir: data_dir.into(),
        cri_socket: data_dir.join("cri.sock"),
        cluster_dns: Some([10, 96, 0, 10].into()),
        cluster_domain: "cluster.local".into(),
        undo_window: std::time::Duration::from_secs(3600),
        tuning: Tuning {
            plugin_dir: data_dir.join("plugins"),
            pod_logs_dir: data_dir.join("log/pods"),
            container_logs_dir: data_dir.join("log/containers"),
            ..Default::default()
        },
    }
}

/// A pod on the node, whose `spec` has the one container `main` unless it names others.
pub fn pod(name: &str, mut spec: Value) -> Value {
    spec.set_default("containers", json!([{"name": "main", "image": "app"}]));
    spec.set("nodeName", "node-1");
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// Applies a JSON merge patch.
pub fn merge(into: &mut Value, patch: &Value) {
    for (name, value) in patch.entries() {
        if value.is_object() { merge(into.slot(name), value) } else { into.set(name, value.clone()) }
    }
    if into.is_null() {
        *into = json!({});
    }
}

fn start(directory: &Path, machine: Machine, runtime: &Arc<Fake>, events: &Arc<Events>) -> Arc<WorkerContext> {
    let cgroups = Cgroups::at(&directory.join("cgroups"), CgroupDriver::Cgroupfs);
    let settings = settings(directory);
    let host = Host { layout: Layout::new(&settings), settings, machine, cgroups };
    let context = WorkerContext::new(host, runtime.clone(), events.clone()).unwrap();
    std::fs::create_dir_all(&context.host.layout.home).unwrap();
    context.findings.update(|it| it.runtime = Some("fake://1".into()));
    context
}

impl Rig {
    /// The node has two cores.
    pub fn new() -> Self {
        Self::on(Machine::default())
    }

    pub fn on(machine: Machine) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let events = Arc::default();
        let runtime = Arc::new(Fake::new(directory.path().join("cgroups")));
        let status = json!({"allocatable": {"cpu": "2", "memory": "1Gi", "pods": "20"}});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}, "status": status});
        let context = start(directory.path(), machine, &runtime, &events);
        Self { context, runtime, cluster: fixture::cluster([node]), cut_off: false, directory, events }
    }

    /// Starts a new kubelet, which knows only what the runtime, the disk and the cluster have.
    pub async fn restart(&mut self) {
        self.context.workers.lock().clear();
        self.context = start(self.directory.path(), self.context.host.machine.clone(), &self.runtime, &self.events);
        pod::enlist_leftovers(&self.context).await.unwrap();
    }

    pub async fn create(&mut self, name: &str, spec: Value) {
        fixture::put(&mut self.cluster, pod(name, spec));
        self.settle().await;
    }

    pub fn patch(&mut self, name: &str, patch: &Value) {
        let mut pod = self.get(name);
        merge(&mut pod, patch);
        fixture::put(&mut self.cluster, pod);
    }

    /// Takes the pod out of the cluster at once.
    pub fn remove(&mut self, name: &str) {
        self.cluster.apply(Key::of::<Pod>("default", name), self.cluster.revision().next(), None);
    }

    /// The stored pod, or `null`.
    pub fn get(&self, name: &str) -> Value {
        self.cluster.find::<Pod>("default", name).map(|pod| pod.to_value().unwrap()).unwrap_or_default()
    }

    /// The stored status of the pod's first container.
    pub fn container(&self, name: &str) -> Value {
        self.get(name)["status"]["containerStatuses"][0].clone()
    }

    pub fn started(&self) -> Vec<String> {
        self.runtime.state.lock().started.clone()
    }

    /// Each warning so far, as `POD REASON`.
    pub fn warnings(&self) -> Vec<String> {
        self.events
            .0
            .lock()
            .iter()
            .filter(|it| it.warning)
            .map(|it| format!("{} {}", it.about.name, it.reason))
            .collect()
    }

    /// Gives every worker its reconciles, and writes what the reporter would.
    pub async fn settle(&mut self) {
        for _ in 0..ROUNDS {
            let stored = self.cluster.all::<Pod>(None).filter(|pod| static_pods::mirrored_uid(pod).is_none());
            let mut pods = Vec::from_iter(stored.cloned());
            pods.extend(self.context.static_pods.lock().values().cloned());
            let mut uids: Vec<Uid> = self.context.workers.lock().keys().cloned().collect();
            uids.extend(pods.iter().map(|pod| pod.meta.uid.clone()));
            for uid in uids {
                pod::sync_pod(&self.context, &uid, &self.cluster, None).await.unwrap();
                // Lets probes and stops run.
                tokio::task::yield_now().await;
            }
            pods.extend(self.cluster.all::<Pod>(None).cloned());
            pods.iter().for_each(|pod| self.report(&pod.key));
        }
    }

    pub fn report(&mut self, key: &Key) {
        let action = reporter::next_write(&self.context, key, &self.cluster).unwrap().filter(|_| !self.cut_off);
        match action.map(|action| action.verb) {
            None => {}
            Some(Verb::MergePatch(patch)) => self.patch(&key.name, &patch),
            Some(Verb::Create(pod)) => drop(fixture::put(&mut self.cluster, pod)),
            Some(_) => self.remove(&key.name),
        }
    }
}
