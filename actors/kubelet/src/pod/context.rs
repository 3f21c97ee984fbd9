//! What the pods' workers work with.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use troupe_model::{Key, Object, Snapshot};

use super::isolation::IsolatedStaticPods;
use super::starts::Starts;
use super::workers::Workers;
use crate::api::ApiWriter;
use crate::csi::Csi;
use crate::desired::DesiredPod;
use crate::devices::Devices;
use crate::error::Result;
use crate::findings::SharedFindings;
use crate::host::Host;
use crate::inputs::{Inputs, SourceCache};
use crate::runtime::ContainerRuntime;
use crate::wakes::Wakes;

pub struct WorkerContext {
    pub host: Arc<Host>,
    pub runtime: Arc<dyn ContainerRuntime>,
    pub api: Arc<dyn ApiWriter>,
    pub devices: Arc<Devices>,
    pub csi: Arc<Csi>,
    pub findings: Arc<SharedFindings>,
    pub workers: Arc<Workers>,
    pub node_wakes: Wakes<()>,
    /// The pods in the manifests directory.
    pub static_pods: Mutex<BTreeMap<Key, Arc<Object>>>,
    pub(super) isolated_static_pods: IsolatedStaticPods,
    pub(super) pulls: Semaphore,
    pub(super) starts: Starts,
    pub(super) report_wakes: Wakes<Key>,
}

impl WorkerContext {
    pub fn new(host: Host, runtime: Arc<dyn ContainerRuntime>, api: Arc<dyn ApiWriter>) -> Result<Arc<Self>> {
        let node_wakes = Wakes::default();
        Ok(Arc::new(Self {
            devices: Devices::load(host.layout.home.join("devices.json"))?.into(),
            csi: Csi::load(&host.layout, node_wakes.clone())?.into(),
            findings: SharedFindings::new(node_wakes.clone()).into(),
            workers: Workers::new(api.clone()).into(),
            pulls: Semaphore::new(host.settings.tuning.parallel_pulls.max(1).into()),
            starts: Starts::new(host.machine.cores),
            static_pods: Mutex::default(),
            isolated_static_pods: IsolatedStaticPods::load(&host.layout)?,
            report_wakes: Wakes::default(),
            host: host.into(),
            runtime,
            api,
            node_wakes,
        }))
    }

    pub(super) fn inputs<'a>(
        &'a self,
        desired: &'a DesiredPod<'a>,
        cluster: &'a Snapshot,
        addresses: &'a [String],
        sources: &'a mut SourceCache,
    ) -> Inputs<'a> {
        Inputs {
            host: &self.host,
            api: &self.api,
            pod_wakes: &self.workers.wakes,
            desired,
            cluster,
            addresses,
            sources,
        }
    }
}
