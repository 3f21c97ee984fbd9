//! The Node object: registering it, keeping its status true, and making the network that it is assigned.

pub mod lease;
mod status;

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{Value, json};
use tokio::time::Instant;
use troupe_bus::shell::{self, ActorEnded, Reconciler, Turn};
use troupe_bus::{Backoff, Cache};
use troupe_model::pod::{self, CPU, MEMORY, QosClass};
use troupe_model::storage::{CSI_NODES, FOLDERS_PATH};
use troupe_model::{Action, Event, Json, Key, Notice, Object, Resource, Snapshot};

use self::status::Standing;
use crate::error::{Error, Result};
use crate::host::{ARCHITECTURE, Group, Limits};
use crate::kubelet::Kubelet;
use crate::{Settings, containerd, csi};

/// A runtime that is back within this time was only restarted, and the node's pods are none the worse.
/// One that hangs gives no event, so a healthy one is asked this often.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(30);
/// CRI gives no event when its network becomes ready, so it is asked: at once at first, then less and less often.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(2));

pub async fn run(kubelet: Arc<Kubelet>, cache: Cache) -> Result<(), ActorEnded> {
    kubelet.node_wakes.wake(());
    let wakes = kubelet.node_wakes.stream();
    Err(shell::run(&cache, Arc::new(Registrar { kubelet, troubled_since: Default::default() }), wakes).await)
}

struct Registrar {
    kubelet: Arc<Kubelet>,
    troubled_since: parking_lot::Mutex<Option<Instant>>,
}

impl Reconciler for Registrar {
    type Key = ();
    type Error = Error;

    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(5), longest: Duration::from_secs(2) };

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Node>() || *resource == CSI_NODES
    }

    fn wakes(&self, event: &Event, _: &Snapshot) -> Vec<()> {
        Vec::from_iter((event.key.name == self.kubelet.settings.node_name).then_some(()))
    }

    async fn reconcile(&self, turn: Turn<()>) -> Result<Option<Duration>> {
        let (kubelet, settings) = (&self.kubelet, &self.kubelet.settings);
        let Some(object) = turn.cluster.find::<Node>("", &settings.node_name) else {
            let standing = Standing::Troubled("the node is starting".into());
            let status = status::status(kubelet, &Default::default(), &standing, Timestamp::now());
            let node =
                json!({"metadata": marks(settings), "spec": {"taints": settings.tuning.node_taints}, "status": status});
            kubelet.api.send(Action::create(Key::of::<Node>("", &settings.node_name), node), None).await?;
            return Ok(None);
        };
        let node: &Node = object.decoded()?;
        let (marks, metadata) = (marks(settings), object.field(&["metadata"]));
        if marks.entries().any(|(list, own)| own.entries().any(|(name, value)| metadata[list][name] != *value)) {
            let patch = Action::patch(object, json!({"metadata": marks}));
            return Ok(kubelet.api.send(patch, turn.cause).await.map(|_| None)?);
        }
        let trouble = self.trouble(node).await.err().map(|error| error.to_string());
        let troubled_for = {
            let mut since = self.troubled_since.lock();
            *since = trouble.as_ref().map(|_| since.unwrap_or_else(Instant::now));
            since.map(|since| since.elapsed())
        };
        let standing = match trouble.zip(troubled_for) {
            None => Standing::Ready,
            Some((_, time)) if time < RUNTIME_PATIENCE && kubelet.findings.lock().runtime.is_none() => {
                Standing::AsBefore
            }
            Some((_, time)) if time < ASK_AGAIN.1 => Standing::AsBefore,
            Some((why, _)) => Standing::Troubled(why),
        };
        let before = node.status.clone().unwrap_or_default();
        let after = status::status(kubelet, &before, &standing, Timestamp::now());
        if let Some(action) = Action::set_status(object, &before, &after) {
            kubelet.api.send(action, turn.cause).await?;
            status::news(object, &before, &after).into_iter().for_each(|notice| kubelet.api.notify(notice, turn.cause));
        } else if let Some(action) = csi::announce(&kubelet.csi, object, &turn.cluster) {
            kubelet.api.send(action, turn.cause).await?;
        }
        Ok(Some(troubled_for.map_or(RUNTIME_PATIENCE, |time| (time / 16).clamp(ASK_AGAIN.0, ASK_AGAIN.1))))
    }
}

impl Registrar {
    /// Why pods cannot run, if they cannot.
    async fn trouble(&self, node: &Node) -> Result<()> {
        let kubelet = &self.kubelet;
        let spec = node.spec.clone().unwrap_or_default();
        let ranges =
            spec.pod_cidrs.filter(|ranges| !ranges.is_empty()).unwrap_or_else(|| Vec::from_iter(spec.pod_cidr));
        let ranges: Vec<IpNet> = ranges.iter().filter_map(|range| range.parse().ok()).collect();
        if !ranges.is_empty() {
            containerd::configure_network(&kubelet.settings, &ranges)?;
        }
        if kubelet.findings.lock().runtime.is_none() {
            return Err(Error::refused("container runtime is down"));
        }
        let needed = |name: &str| matches!(name, "RuntimeReady" | "NetworkReady");
        match kubelet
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
        FOLDERS_PATH: settings.data_dir.join(crate::VOLUMES_DIR).to_string_lossy(),
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    });
    json!({"labels": Value::from_iter(standard.into_iter().chain(given)), "annotations": annotations})
}

/// What the cgroups of the QoS classes should allow, given the pods that are here.
pub fn class_limits(kubelet: &Kubelet) -> [(Group, Limits); 3] {
    let tuning = &kubelet.settings.tuning;
    let is_burstable = |object: &Object| {
        object.decoded::<Pod>().is_ok_and(|it| it.spec.as_ref().map(pod::qos_class) == Some(QosClass::Burstable))
    };
    let claims = kubelet.roster().into_iter().filter(|(object, _)| is_burstable(object)).filter_map(|(_, it)| it.claim);
    let burstable = claims.map(|claim| claim.resources.cpu_millis).sum::<i128>().try_into().unwrap_or(i64::MAX);
    let (allocatable, memory) = (kubelet.machine.allocatable(tuning), kubelet.machine.memory);
    // Eviction is meant to come before the kernel's own limit, so its threshold is added back.
    let ceiling = allocatable.get(MEMORY).map(|it| it.units() + tuning.eviction.memory_available.of(memory));
    let all = Limits {
        requested_millis: allocatable.get(CPU).map_or(0, |cpu| cpu.millis()),
        memory: ceiling.filter(|ceiling| *ceiling < memory),
        ..Default::default()
    };
    [
        (QosClass::Guaranteed, all),
        (QosClass::Burstable, Limits { requested_millis: burstable, ..Default::default() }),
        (QosClass::BestEffort, Limits::default()),
    ]
    .map(|(class, limits)| (Group::of_class(class), limits))
}

/// An Event about the Node.
fn announcement(node: &Object, reason: &str) -> Notice {
    Notice::normal(node, reason, format!("Node {} status is now: {reason}", node.key.name))
}
