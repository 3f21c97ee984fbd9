//! What pods use, and the other metrics that autoscalers follow. The api actor gathers them.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use crate::meta::Uid;
use crate::request::Request;
use crate::{Json, Object, Quantity, Resource, Status};

/// Asks for the usage of the running pods of one namespace. Pods whose node does not answer are left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadUsage {
    pub namespace: SmolStr,
}

impl Request for ReadUsage {
    const SUBJECT: &'static str = "troupe.api.usage";
    type Reply = Result<Vec<PodUsage>, Status>;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodUsage {
    pub name: SmolStr,
    pub uid: Uid,
    /// When it was measured.
    pub at: Timestamp,
    /// How long before `at` the CPU's use is averaged over.
    pub window_millis: i64,
    /// Those that are running, sidecars included.
    pub containers: Vec<ContainerUsage>,
}

impl PodUsage {
    /// From a PodMetrics, which has only the name of its `pod`. `None` if it is of an earlier pod, or cannot be read.
    pub fn from_pod_metrics(pod: &Object, metrics: &Value) -> Option<Self> {
        let container = |container: &Value| {
            let used = |resource: &str| container["usage"][resource].text().parse::<Quantity>().ok();
            Some(ContainerUsage {
                name: container["name"].text().into(),
                cpu_nanocores: used("cpu")?.millis().saturating_mul(1_000_000),
                memory_bytes: used("memory")?.units(),
            })
        };
        Some(Self {
            name: pod.key.name.clone(),
            uid: pod.meta.uid.clone(),
            at: metrics["timestamp"].text().parse().ok().filter(|at| *at >= pod.meta.created)?,
            window_millis: metrics["window"].text().parse::<SignedDuration>().ok()?.as_millis().try_into().ok()?,
            containers: metrics["containers"].items().iter().map(container).collect::<Option<_>>()?,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContainerUsage {
    pub name: SmolStr,
    pub cpu_nanocores: i64,
    /// The working set.
    pub memory_bytes: i64,
}

/// Asks `custom.metrics.k8s.io` or `external.metrics.k8s.io` for one metric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadMetric {
    pub namespace: SmolStr,
    pub name: String,
    /// Picks among the metric's series by their labels.
    pub selector: String,
    pub subject: MetricSubject,
}

impl Request for ReadMetric {
    const SUBJECT: &'static str = "troupe.api.metric";
    type Reply = Result<Vec<MetricValue>, Status>;
}

/// What a metric describes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MetricSubject {
    /// Each pod that this label selector picks.
    Pods(String),
    /// The object of this name.
    Object(Resource, String),
    Namespace,
    /// Something outside the cluster.
    External,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MetricValue {
    /// The name of the object that it describes, if any.
    pub of: SmolStr,
    pub millis: i64,
}
