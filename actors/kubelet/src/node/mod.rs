//! The Node object: registering it, keeping its status true, and making the network that it is assigned.

pub mod lease;
mod status;

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use tokio::time::Instant;
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_bus::{ActorEnded, Backoff, Runtime};
use troupe_model::storage::{CSI_NODES, DIRECTORIES_PATH};
use troupe_model::{Action, Delta, Event, Json, Key, Object, Resource, Snapshot};

use self::status::Readiness;
use crate::api::ApiWriter;
use crate::csi::Csi;
use crate::devices::Devices;
use crate::error::{Error, Result};
use crate::findings::SharedFindings;
use crate::host::{ARCHITECTURE, Host};
use crate::runtime::ContainerRuntime;
use crate::wakes::Wakes;
use crate::{Settings, containerd, csi};

/// A runtime that is back within this time was only restarted, and the node's pods are none the worse.
/// One that hangs gives no event, so a healthy one is asked this often.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(30);
/// CRI gives no event when its network becomes ready, so it is asked: at once at first, then less and less often.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(2));

/// What the Node's status is made from.
pub struct NodeAgent {
    pub host: Arc<Host>,
    pub runtime: Arc<dyn ContainerRuntime>,
    pub api: Arc<dyn ApiWriter>,
    pub findings: Arc<SharedFindings>,
    pub csi: Arc<Csi>,
    pub devices: Arc<Devices>,
    pub node_wakes: Wakes<()>,
}

pub async fn run(actor_runtime: Runtime, agent: Arc<NodeAgent>) -> Result<(), ActorEnded> {
    agent.node_wakes.wake(());
    let wakes = agent.node_wakes.stream();
    Err(runner::run(&actor_runtime, Arc::new(Registrar { agent, troubled_since: Default::default() }), wakes).await)
}

struct Registrar {
    agent: Arc<NodeAgent>,
    troubled_since: parking_lot::Mutex<Option<Instant>>,
}

impl Reconciler for Registrar {
    type Key = ();
    type Error = Error;

    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(5), max: Duration::from_secs(2) };

    fn name(&self) -> &'static str {
        "kubelet_node"
    }

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Node>() || *resource == CSI_NODES
    }

    fn wakes(&self, delta: &Delta, _: &Snapshot) -> Vec<()> {
        Vec::from_iter((delta.key.name == self.agent.host.settings.node_name).then_some(()))
    }

    async fn reconcile(&self, request: ReconcileRequest<()>) -> Result<Option<Duration>> {
        let agent = &self.agent;
        let settings = &self.agent.host.settings;
        let Some(object) = request.cluster.find::<Node>("", &settings.node_name) else {
            let standing = Readiness::Troubled("the node is starting".into());
            let status = status::status(agent, &Default::default(), &standing, Timestamp::now());
            let node =
                json!({"metadata": marks(settings), "spec": {"taints": settings.tuning.node_taints}, "status": status});
            agent.api.send(Action::create(Key::of::<Node>("", &settings.node_name), node), None).await?;
            return Ok(None);
        };
        let node: &Node = object.decoded()?;
        let marks = marks(settings);
        let metadata = object.field(&["metadata"]);
        if marks.entries().any(|(list, own)| own.entries().any(|(name, value)| metadata[list][name] != *value)) {
            let patch = Action::patch(object, json!({"metadata": marks}));
            return Ok(agent.api.send(patch, request.cause).await.map(|_| None)?);
        }
        let trouble = self.trouble(node).await.err().map(|error| error.to_string());
        let troubled_for = {
            let mut since = self.troubled_since.lock();
            *since = trouble.as_ref().map(|_| since.unwrap_or_else(Instant::now));
            since.map(|since| since.elapsed())
        };
        let standing = match trouble.zip(troubled_for) {
            None => Readiness::Ready,
            Some((_, time)) if time < RUNTIME_TIMEOUT && agent.findings.read().runtime.is_none() => Readiness::AsBefore,
            Some((_, time)) if time < ASK_AGAIN.1 => Readiness::AsBefore,
            Some((why, _)) => Readiness::Troubled(why),
        };
        let before = node.status.clone().unwrap_or_default();
        let after = status::status(agent, &before, &standing, Timestamp::now());
        if let Some(action) = Action::set_status(object, &before, &after) {
            agent.api.send(action, request.cause).await?;
            status::news(object, &before, &after).into_iter().for_each(|event| agent.api.notify(event, request.cause));
        } else if let Some(action) = csi::announce(&agent.csi, object, &request.cluster) {
            agent.api.send(action, request.cause).await?;
        }
        Ok(Some(troubled_for.map_or(RUNTIME_TIMEOUT, |time| (time / 16).clamp(ASK_AGAIN.0, ASK_AGAIN.1))))
    }
}

impl Registrar {
    /// Why pods cannot run, if they cannot.
    async fn trouble(&self, node: &Node) -> Result<()> {
        let agent = &self.agent;
        let spec = node.spec.clone().unwrap_or_default();
        let cidrs = spec.pod_cidrs.filter(|cidrs| !cidrs.is_empty()).unwrap_or_else(|| Vec::from_iter(spec.pod_cidr));
        let cidrs: Vec<IpNet> = cidrs.iter().filter_map(|cidr| cidr.parse().ok()).collect();
        if !cidrs.is_empty() {
            containerd::configure_network(&agent.host.settings, &cidrs)?;
        }
        if agent.findings.read().runtime.is_none() {
            return Err(Error::refused("container runtime is down"));
        }
        let needed = |name: &str| matches!(name, "RuntimeReady" | "NetworkReady");
        match agent
            .runtime
            .conditions()
            .await?
            .into_iter()
            .find(|condition| !condition.status && needed(&condition.r#type))
        {
            Some(unmet) => {
                Err(Error::refused(format!("container runtime not ready: {}: {}", unmet.reason, unmet.message)))
            }
            None => Ok(()),
        }
    }
}

/// The labels and annotations that the kubelet keeps on its Node.
fn marks(settings: &Settings) -> Value {
    let standard = [
        ("kubernetes.io/hostname", settings.node_name.as_str()),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", ARCHITECTURE),
        ("beta.kubernetes.io/os", "linux"),
        ("beta.kubernetes.io/arch", ARCHITECTURE),
    ];
    let given = settings.tuning.node_labels.iter().map(|(name, value)| (&**name, &**value));
    let annotations = json!({
        DIRECTORIES_PATH: settings.data_dir.join(crate::volumes::directories::VOLUMES_DIR).to_string_lossy(),
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    });
    json!({"labels": Value::from_iter(standard.into_iter().chain(given)), "annotations": annotations})
}

/// An Event about the Node.
fn announcement(node: &Object, reason: &str) -> Event {
    Event::normal(node, reason, format!("Node {} status is now: {reason}", node.key.name))
}
