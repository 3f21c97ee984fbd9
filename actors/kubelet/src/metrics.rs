//! What the kubelet counts and times as it works, under the names that Kubernetes' dashboards and alerts read.

use std::fmt;
use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::time::Instant;
use troupe_bus::metrics::encode;
use troupe_model::Key;

/// A process has one kubelet.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Operation = [(&'static str, &'static str); 1];
type ProbeLabels = Vec<(&'static str, String)>;

pub struct Metrics {
    pub pod_start: Histogram,
    /// By signal. A counter would get `_total` after the name that rules read.
    pub evictions: Family<Operation, Gauge>,
    syncs: Family<Operation, Histogram>,
    relists: Histogram,
    runtime_calls: Family<Operation, Counter>,
    runtime_errors: Family<Operation, Counter>,
    runtime_durations: Family<Operation, Histogram>,
    probes: Family<ProbeLabels, Counter>,
}

/// From 5 ms to nearly 3 min.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.005, 2.0, 16))
}

async fn timed<T>(histogram: Histogram, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let outcome = work.await;
    histogram.observe(began.elapsed().as_secs_f64());
    outcome
}

impl Metrics {
    fn new() -> Self {
        Self {
            pod_start: seconds(),
            evictions: Family::default(),
            syncs: Family::new_with_constructor(seconds),
            relists: seconds(),
            runtime_calls: Family::default(),
            runtime_errors: Family::default(),
            runtime_durations: Family::new_with_constructor(seconds),
            probes: Family::default(),
        }
    }

    pub async fn time_sync<T>(&self, operation: &'static str, sync: impl Future<Output = T>) -> T {
        timed(self.syncs.get_or_create_owned(&[("operation_type", operation)]), sync).await
    }

    pub async fn time_relist<T>(&self, relist: impl Future<Output = T>) -> T {
        timed(self.relists.clone(), relist).await
    }

    pub async fn time_runtime_call<T, E>(
        &self,
        operation: &'static str,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let labels = [("operation_type", operation)];
        let outcome = timed(self.runtime_durations.get_or_create_owned(&labels), call).await;
        self.runtime_calls.get_or_create(&labels).inc();
        self.runtime_errors.get_or_create(&labels).inc_by(outcome.is_err().into());
        outcome
    }

    pub fn of_work(&self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("kubelet");
        registry.register("pod_start_duration_seconds", "From a pod's admission until it runs", self.pod_start.clone());
        registry.register("evictions", "Pods evicted because the node ran low", self.evictions.clone());
        registry.register("pod_worker_duration_seconds", "One sync of a pod", self.syncs.clone());
        registry.register("pleg_relist_duration_seconds", "One relist of the containers", self.relists.clone());
        registry.register("runtime_operations", "Calls to the runtime", self.runtime_calls.clone());
        registry.register("runtime_operations_errors", "Calls that failed", self.runtime_errors.clone());
        registry.register("runtime_operations_duration_seconds", "One call", self.runtime_durations.clone());
        encode(&registry)
    }

    pub fn of_probes(&self) -> Result<String, fmt::Error> {
        let mut registry = Registry::default();
        registry.register("prober_probe", "Probes, by their result", self.probes.clone());
        encode(&registry)
    }
}

/// The series of one probe of one container. They go when it is dropped, so that pods which have gone leave none.
pub struct ProbeCounter(ProbeLabels);

impl ProbeCounter {
    const RESULTS: [&str; 3] = ["successful", "failed", "unknown"];

    pub fn new(kind: &str, pod: &Key, uid: &str, container: &str) -> Self {
        let labels = [
            ("probe_type", kind),
            ("container", container),
            ("pod", &pod.name),
            ("namespace", &pod.namespace),
            ("pod_uid", uid),
        ];
        Self(labels.map(|(name, value)| (name, value.into())).into())
    }

    fn labels(&self, result: &str) -> ProbeLabels {
        self.0.iter().cloned().chain([("result", result.into())]).collect()
    }

    pub fn count(&self, result: &str) {
        METRICS.probes.get_or_create(&self.labels(result)).inc();
    }
}

impl Drop for ProbeCounter {
    fn drop(&mut self) {
        for result in Self::RESULTS {
            METRICS.probes.remove(&self.labels(result));
        }
    }
}
