//! All that takes a pass through the whole cluster to know, worked out once for all users.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Event, Node, Pod, PodSpec};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;
use troupe_model::pod::{self, Amounts, Resources};
use troupe_model::problems::Survey;
use troupe_model::{Json, Key, Object, Revision, Snapshot, Timestamp, time};

use super::health::Rated;
use crate::diagnosis::Examiner;
use crate::survey::look;

/// A digest serves for a second for each so many objects, so that a large cluster spends no more on them than a small.
const OBJECTS_FOR_A_SECOND: usize = 500;
/// Below this it is made anew for each question, unless nothing has changed.
const MIN_LAG_SECONDS: i64 = 4;
const MAX_LAG_SECONDS: i64 = 90;
/// Some troubles begin or end with time alone, within this long of the last change.
const AFTERMATH_SECONDS: i64 = 31;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub cpu_millis: f64,
    pub memory: f64,
    pub pods: f64,
}

impl From<&Resources> for Load {
    fn from(resources: &Resources) -> Self {
        Self { cpu_millis: resources.cpu_millis as f64, memory: resources.memory as f64, pods: resources.pods as f64 }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeLoad {
    #[serde(flatten)]
    pub node: Rated,
    pub allocatable: Load,
    /// By the pods that have not finished. `None` for a user who may not list them all.
    pub requested: Option<Load>,
}

impl NodeLoad {
    /// The share of its scarcest resource that is taken.
    pub(super) fn fullness(&self) -> f64 {
        let (has, taken) = (self.allocatable, self.requested.unwrap_or_default());
        let shares = [taken.cpu_millis / has.cpu_millis, taken.memory / has.memory, taken.pods / has.pods];
        shares.into_iter().fold(0.0, f64::max)
    }
}

pub struct Digest {
    /// As a user with every right finds it.
    pub survey: Survey,
    /// The collections that the survey's messages rest on. Whoever may read them would be told the same.
    pub(super) consulted: BTreeSet<Key>,
    pub(super) pods_by_namespace: HashMap<SmolStr, usize>,
    pub(super) nodes: Vec<NodeLoad>,
    pub(super) made: Timestamp,
    last_change: Option<Revision>,
    /// When a digest first showed that change.
    quiet_since: Timestamp,
}

impl Digest {
    /// It takes time in proportion to the cluster.
    pub fn of(cluster: &Snapshot, now: Timestamp) -> Self {
        let consulted = RefCell::new(BTreeSet::new());
        let consult = |key: &Key| {
            consulted.borrow_mut().insert(key.resource.key(&key.namespace, ""));
            true
        };
        let examiner = Examiner::new(cluster, now, &consult);
        let survey = look(&examiner, "", &|_| true);
        let mut pods_by_namespace = HashMap::new();
        let mut requested = HashMap::<String, Resources>::new();
        for pod in cluster.all::<Pod>(None) {
            *pods_by_namespace.entry(pod.key.namespace.clone()).or_default() += 1;
            if let Some((node, taken)) = place_of(pod) {
                *requested.entry(node).or_default() += &taken;
            }
        }
        let nodes = Vec::from_iter(cluster.all::<Node>(None).map(|node| NodeLoad {
            node: Rated::of(&examiner, node),
            allocatable: Load::from(&Resources::from(amounts(node.field(&["status", "allocatable"])))),
            requested: Some(requested.get(node.key.name.as_str()).map(Load::from).unwrap_or_default()),
        }));
        let consulted = consulted.take();
        Self {
            survey,
            consulted,
            pods_by_namespace,
            nodes,
            made: now,
            last_change: last_change(cluster),
            quiet_since: now,
        }
    }

    /// Whether a new one would say the same.
    pub(super) fn is_exact(&self, cluster: &Snapshot, now: Timestamp) -> bool {
        let has_settled = self.made >= time::after(self.quiet_since, AFTERMATH_SECONDS);
        self.last_change == last_change(cluster) && (has_settled || self.made >= now)
    }

    fn serves_for(&self, cluster: &Snapshot, now: Timestamp) -> bool {
        let objects: usize = cluster.resources().filter(|it| !it.is::<Event>()).map(|it| cluster.count(it)).sum();
        let lag = ((objects / OBJECTS_FOR_A_SECOND) as i64).min(MAX_LAG_SECONDS);
        self.is_exact(cluster, now) || (lag >= MIN_LAG_SECONDS && now < time::after(self.made, lag))
    }
}

/// The latest digest of the present.
#[derive(Default)]
pub struct DigestCache {
    latest: Mutex<Option<Arc<Digest>>>,
    /// Held while one is made for a question, so that others wait for it and make none of their own.
    making: Mutex<()>,
}

impl DigestCache {
    /// One that is recent enough for a cluster of this size. It blocks while a new one is made.
    pub fn recent(&self, cluster: &Snapshot, now: Timestamp) -> Arc<Digest> {
        let known = || self.latest.lock().clone().filter(|digest| digest.serves_for(cluster, now));
        known().unwrap_or_else(|| {
            let _making = self.making.lock();
            known().unwrap_or_else(|| self.renew(cluster, now))
        })
    }

    pub fn renew(&self, cluster: &Snapshot, now: Timestamp) -> Arc<Digest> {
        let mut digest = Digest::of(cluster, now);
        let mut latest = self.latest.lock();
        if let Some(earlier) = latest.as_ref().filter(|earlier| earlier.last_change == digest.last_change) {
            digest.quiet_since = earlier.quiet_since;
        }
        latest.insert(Arc::new(digest)).clone()
    }
}

fn last_change(cluster: &Snapshot) -> Option<Revision> {
    cluster.resources().filter(|it| !it.is_heartbeat()).map(|it| cluster.changed_at(it)).max()
}

/// The pod's node, and what it takes there. Only the fields that count are decoded.
fn place_of(pod: &Object) -> Option<(String, Resources)> {
    let spec = pod.field(&["spec"]);
    let node = spec["nodeName"].as_str()?;
    if matches!(pod.field(&["status", "phase"]).text(), "Succeeded" | "Failed") {
        return None;
    }
    let container = |it: &Value| Container {
        resources: Deserialize::deserialize(&it["resources"]).ok(),
        restart_policy: it["restartPolicy"].as_str().map(Into::into),
        ..Container::default()
    };
    let needs = PodSpec {
        containers: spec["containers"].items().iter().map(container).collect(),
        init_containers: Some(spec["initContainers"].items().iter().map(container).collect()),
        resources: Deserialize::deserialize(&spec["resources"]).ok(),
        overhead: Deserialize::deserialize(&spec["overhead"]).ok(),
        ..PodSpec::default()
    };
    Some((node.into(), Resources { pods: 1, ..Resources::from(pod::requests(&needs)) }))
}

fn amounts(list: Value) -> Amounts {
    pod::amounts(serde_json::from_value(list).ok().as_ref())
}
