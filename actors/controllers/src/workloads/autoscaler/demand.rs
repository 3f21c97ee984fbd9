//! How many replicas one metric asks for. What is not known is always guessed so that the change is smaller.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::autoscaling::v2::{MetricSpec, MetricTarget};
use serde_json::{Value, json};
use troupe_model::pod::{self, CPU, MEMORY};
use troupe_model::usage::PodUsage;
use troupe_model::{Json, Quantity, time};

use crate::framework::{SeenPod, UsageResult};

/// Usage within this share of the target changes nothing.
const TOLERANCE: f64 = 0.1;
/// For so long after its start, a pod may be burning CPU only to get going.
const WARM_UP_SECONDS: i64 = 300;
/// A pod that has been unready since this soon after its start has never been ready.
const FIRST_PROBE_SECONDS: i64 = 30;

pub struct Demand {
    pub of: MetricSpec,
    pub replicas: i64,
    /// The metric in words.
    pub metric: String,
    /// Its entry in `status.currentMetrics`.
    pub status: Value,
}

/// Why no demand could be worked out.
pub struct Obstacle {
    pub reason: String,
    pub message: String,
}

impl Obstacle {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}

/// One resource, of whole pods or of one container in each.
struct Gauge<'a> {
    resource: &'a str,
    container: Option<&'a str>,
    target: &'a MetricTarget,
}

/// Some pods, in thousandths of the resource's unit.
#[derive(Clone, Copy, Default)]
struct Total {
    pods: f64,
    used: f64,
    /// What they would use if they were right on target.
    aimed_at: f64,
    requested: f64,
}

impl Total {
    fn plus(self, other: Self) -> Self {
        Self {
            pods: self.pods + other.pods,
            used: self.used + other.used,
            aimed_at: self.aimed_at + other.aimed_at,
            requested: self.requested + other.requested,
        }
    }

    fn ratio(self) -> f64 {
        self.used / self.aimed_at
    }
}

pub fn of(
    metric: &MetricSpec,
    current: i64,
    pods: &[SeenPod],
    usage: &UsageResult,
    now: Timestamp,
) -> Result<Demand, Obstacle> {
    let obstacle = |message: String| Obstacle::new(format!("FailedGet{}Metric", metric.type_), message);
    let (field, gauge) = match (&metric.resource, &metric.container_resource) {
        (Some(it), _) => ("resource", Gauge { resource: &it.name, container: None, target: &it.target }),
        (_, Some(it)) => {
            ("containerResource", Gauge { resource: &it.name, container: Some(&it.container), target: &it.target })
        }
        _ => return Err(obstacle(format!("metrics of the type {} are not supported", metric.type_))),
    };
    let resource = gauge.resource;
    let (measured, replicas) = (usage.as_ref().map_err(ToString::to_string))
        .and_then(|usage| gauge.read(current, pods, usage, now))
        .map_err(|why| obstacle(format!("failed to get {resource} utilization: {why}")))?;

    let average = Quantity::from_millis((measured.used / measured.pods) as i64);
    let mut shown = json!({"name": resource, "current": {"averageValue": average.to_string()}});
    shown.set("container", gauge.container);
    let mut words = format!("{resource} {}resource", if gauge.container.is_some() { "container " } else { "" });
    if gauge.target.average_value.is_none() {
        let percent = (measured.used * 100.0 / measured.requested) as i32;
        shown.slot("current").set("averageUtilization", percent);
        words.push_str(" utilization (percentage of request)");
    }
    Ok(Demand { of: metric.clone(), replicas, metric: words, status: json!({"type": metric.type_, field: shown}) })
}

impl Gauge<'_> {
    /// The pods whose usage counts, and the replicas that it calls for.
    fn read(&self, current: i64, pods: &[SeenPod], usage: &[PodUsage], now: Timestamp) -> Result<(Total, i64), String> {
        if ![CPU, MEMORY].contains(&self.resource) {
            return Err("only cpu and memory are measured".into());
        }
        let samples: HashMap<&str, &PodUsage> = usage.iter().map(|sample| (sample.uid.as_str(), sample)).collect();
        let [mut measured, mut starting, mut silent] = [Total::default(); 3];
        for pod in pods.iter().copied().filter(|pod| pod.is_active()) {
            let share = self.share(pod)?;
            let sample = samples.get(pod.object.meta.uid.as_str());
            match sample.and_then(|sample| Some((sample, self.used(sample)?))) {
                _ if pod::phase(pod.pod) == "Pending" => starting = starting.plus(share),
                None => silent = silent.plus(share),
                Some((sample, _)) if self.resource == CPU && is_warming_up(pod, sample, now) => {
                    starting = starting.plus(share);
                }
                Some((_, used)) => measured = measured.plus(Total { used, ..share }),
            }
        }
        if measured.aimed_at <= 0.0 {
            return Err("did not receive metrics for targeted pods (pods might be unready)".into());
        }
        let rises = measured.ratio() > 1.0;
        let cautious = match rises {
            true => measured.plus(starting).plus(silent),
            false => measured.plus(Total { used: silent.aimed_at.max(silent.requested), ..silent }),
        };
        let wanted = (cautious.used * cautious.pods / cautious.aimed_at).ceil().min(i32::MAX.into()) as i64;
        let replicas = match rises {
            _ if (cautious.ratio() - 1.0).abs() <= TOLERANCE || (cautious.ratio() > 1.0) != rises => current,
            true => wanted.max(current),
            false => wanted.min(current),
        };
        Ok((measured, replicas))
    }

    /// One pod that uses nothing.
    fn share(&self, pod: SeenPod) -> Result<Total, String> {
        if let Some(average) = &self.target.average_value {
            return Ok(Total { pods: 1.0, aimed_at: Quantity::of(average).millis() as f64, ..Total::default() });
        }
        let requested = self.requested(pod)?.millis() as f64;
        let percent = f64::from(self.target.average_utilization.unwrap_or_default());
        Ok(Total { pods: 1.0, used: 0.0, aimed_at: requested * percent / 100.0, requested })
    }

    fn requested(&self, seen: SeenPod) -> Result<Quantity, String> {
        let Some(spec) = &seen.pod.spec else { return Ok(Quantity::default()) };
        let of_pod = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get(self.resource));
        if let Some(of_pod) = of_pod.filter(|_| self.container.is_none()) {
            return Ok(Quantity::of(of_pod));
        }
        let sidecars = spec.init_containers.iter().flatten().filter(|container| pod::is_sidecar(container));
        let counted = spec.containers.iter().chain(sidecars).filter(|container| self.counts(&container.name));
        let requests = counted.map(|container| {
            let request = container.resources.as_ref().and_then(|it| it.requests.as_ref()?.get(self.resource));
            request.map(Quantity::of).ok_or_else(|| {
                format!("missing request for {} in container {} of Pod {}", self.resource, container.name, seen.name())
            })
        });
        requests.sum()
    }

    fn counts(&self, container: &str) -> bool {
        self.container.is_none_or(|only| only == container)
    }

    /// `None` if no container that counts was measured.
    fn used(&self, sample: &PodUsage) -> Option<f64> {
        let counted = sample.containers.iter().filter(|container| self.counts(&container.name));
        let amounts = counted.map(|container| match self.resource {
            CPU => (container.cpu_nanocores as f64 / 1e6).ceil(),
            _ => container.memory_bytes as f64 * 1e3,
        });
        amounts.reduce(|sum, amount| sum + amount)
    }
}

/// Whether the sample may show the work of starting, and not that of serving.
fn is_warming_up(seen: SeenPod, sample: &PodUsage, now: Timestamp) -> bool {
    let started = seen.pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    let since = pod::condition(seen.pod, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
    let (Some(started), Some(since)) = (started, since) else { return true };
    if now < time::after(started.0, WARM_UP_SECONDS) {
        !seen.is_ready() || sample.at.duration_since(since.0) < SignedDuration::from_millis(sample.window_millis)
    } else {
        !seen.is_ready() && since.0 < time::after(started.0, FIRST_PROBE_SECONDS)
    }
}
