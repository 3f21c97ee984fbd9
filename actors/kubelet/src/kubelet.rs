//! What the kubelet's actors share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::ContainerImage;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use troupe_bus::Client;
use troupe_model::command::Answer;
use troupe_model::meta::Uid;
use troupe_model::{Action, Key, Notice, Object, Revision, Status};

use crate::csi::Csi;
use crate::devices::Devices;
use crate::host::{Cgroups, Layout, Machine};
use crate::housekeeping::Pressure;
use crate::pod::{Shown, Starts, Worker};
use crate::runtime::Runtime;
use crate::wakes::Wakes;
use crate::{Error, Settings};

/// The control plane, as far as the kubelet writes to it.
#[tonic::async_trait]
pub trait Api: Send + Sync {
    async fn send(&self, action: Action, cause: Option<Revision>) -> Result<Answer, Status>;
    fn notify(&self, notice: Notice, cause: Option<Revision>);
}

#[tonic::async_trait]
impl Api for Client {
    async fn send(&self, action: Action, cause: Option<Revision>) -> Result<Answer, Status> {
        Client::send(self, action, cause).await
    }

    fn notify(&self, notice: Notice, cause: Option<Revision>) {
        Client::notify(self, notice, cause);
    }
}

pub struct Kubelet {
    pub settings: Settings,
    pub layout: Layout,
    pub machine: Machine,
    pub cgroups: Cgroups,
    pub devices: Devices,
    pub csi: Csi,
    pub runtime: Arc<dyn Runtime>,
    pub api: Arc<dyn Api>,
    pub pulls: Semaphore,
    pub starts: Starts,
    pub findings: Mutex<Findings>,
    pub workers: Mutex<HashMap<Uid, Arc<Worker>>>,
    /// The pods in the manifests folder.
    pub static_pods: Mutex<BTreeMap<Key, Arc<Object>>>,
    pub pod_wakes: Wakes<Uid>,
    pub report_wakes: Wakes<Key>,
    pub node_wakes: Wakes<()>,
}

/// What is known of the host and belongs in the Node's status.
#[derive(Clone, Default, PartialEq)]
pub struct Findings {
    /// Such as `containerd://1.7.0`, while the runtime can run pods.
    pub runtime: Option<String>,
    pub pressures: Vec<Pressure>,
    pub images: Vec<ContainerImage>,
}

impl Kubelet {
    pub fn new(
        settings: Settings,
        machine: Machine,
        cgroups: Cgroups,
        runtime: Arc<dyn Runtime>,
        api: Arc<dyn Api>,
    ) -> Result<Arc<Self>, Error> {
        let layout = Layout::new(&settings);
        Ok(Arc::new(Self {
            devices: Devices::load(layout.home.join("devices.json"))?,
            csi: Csi::load(&layout)?,
            layout,
            pulls: Semaphore::new(settings.tuning.parallel_pulls.max(1).into()),
            starts: Starts::new(machine.cores),
            settings,
            machine,
            cgroups,
            runtime,
            api,
            findings: Mutex::default(),
            workers: Mutex::default(),
            static_pods: Mutex::default(),
            pod_wakes: Wakes::default(),
            report_wakes: Wakes::default(),
            node_wakes: Wakes::default(),
        }))
    }

    /// The worker for `uid`, which is made if there is none.
    pub fn enlist(&self, uid: &Uid) -> Arc<Worker> {
        self.workers.lock().entry(uid.clone()).or_default().clone()
    }

    /// What the worker for `uid` last saw and decided.
    pub fn shown(&self, uid: &Uid) -> Option<Shown> {
        self.workers.lock().get(uid).map(|worker| worker.shown.lock().clone())
    }

    /// Every pod that has a worker, with what the worker last saw and decided.
    pub fn roster(&self) -> Vec<(Arc<Object>, Shown)> {
        let workers = self.workers.lock();
        let shown = workers.values().map(|worker| worker.shown.lock().clone());
        shown.filter_map(|shown| Some((shown.object.clone()?, shown))).collect()
    }

    pub fn wake_every_pod(&self) {
        self.workers.lock().keys().for_each(|uid| self.pod_wakes.wake(uid.clone()));
    }

    /// Changes the findings, and has the Node's status follow.
    pub fn find(&self, change: impl FnOnce(&mut Findings)) {
        let mut findings = self.findings.lock();
        let before = findings.clone();
        change(&mut findings);
        if *findings != before {
            self.node_wakes.wake(());
        }
    }
}
