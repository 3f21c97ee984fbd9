//! How many replicas one metric asks for. What is not known is always guessed so that the change is smaller.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::autoscaling::v2::{MetricSpec, MetricTarget, PodsMetricSource};
use k8s_openapi::apimachinery::pkg::api::resource;
use serde_json::{Value, json};
use troupe_model::pod::{self, CPU, MEMORY};
use troupe_model::usage::{MetricValue, PodUsage};
use troupe_model::{Json, Quantity, time};

use super::source::Reading;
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

/// What one metric was found to be, and what that calls for.
struct Measurement {
    replicas: i64,
    words: String,
    /// The metric's field in its entry of `status.currentMetrics`, and what that holds.
    shown: (&'static str, Value),
}

pub fn of(
    metric: &MetricSpec,
    current: i64,
    pods: &[SeenPod],
    reading: &Reading,
    now: Timestamp,
) -> Result<Demand, Obstacle> {
    let measured = match (reading, metric) {
        (Reading::Usage(usage), MetricSpec { resource: Some(it), .. }) => {
            Gauge { resource: &it.name, container: None, target: &it.target }.measure(current, pods, usage, now)
        }
        (Reading::Usage(usage), MetricSpec { container_resource: Some(it), .. }) => {
            let gauge = Gauge { resource: &it.name, container: Some(&it.container), target: &it.target };
            gauge.measure(current, pods, usage, now)
        }
        (Reading::Values(Ok(values)), MetricSpec { pods: Some(it), .. }) => of_pods(it, current, pods, values),
        (Reading::Values(Ok(values)), MetricSpec { object: Some(it), .. }) => {
            of_total(&it.target, current, pods, values).map(|(replicas, value)| Measurement {
                replicas,
                words: format!("{} metric {}", it.described_object.kind, it.metric.name),
                shown: (
                    "object",
                    json!({"metric": it.metric, "describedObject": it.described_object, "current": value}),
                ),
            })
        }
        (Reading::Values(Ok(values)), MetricSpec { external: Some(it), .. }) => {
            of_total(&it.target, current, pods, values).map(|(replicas, value)| Measurement {
                replicas,
                words: format!("external metric {}", it.metric.name),
                shown: ("external", json!({"metric": it.metric, "current": value})),
            })
        }
        (Reading::Values(Err(error)), _) => Err(format!("unable to fetch metrics: {error}")),
        (Reading::Impossible(why), _) => Err(why.clone()),
        _ => Err(format!("the metric of the type {} has no source", metric.type_)),
    };
    let Measurement { replicas, words, shown: (field, shown) } =
        measured.map_err(|why| Obstacle::new(format!("FailedGet{}Metric", metric.type_), why))?;
    Ok(Demand { of: metric.clone(), replicas, metric: words, status: json!({"type": metric.type_, field: shown}) })
}

/// A metric that each pod has.
fn of_pods(
    source: &PodsMetricSource,
    current: i64,
    pods: &[SeenPod],
    values: &[MetricValue],
) -> Result<Measurement, String> {
    let share = Total { pods: 1.0, aimed_at: aim(source.target.average_value.as_ref())?, ..Total::default() };
    let values: HashMap<&str, i64> = values.iter().map(|value| (value.of.as_str(), value.millis)).collect();
    let mut census = Census::default();
    for pod in pods.iter().copied().filter(|pod| pod.is_active()) {
        census.count(share, is_pending(pod), values.get(pod.name()).map(|millis| *millis as f64));
    }
    let replicas = census.replicas(current)?;
    let value = json!({"averageValue": quantity(census.measured.used / census.measured.pods)});
    let words = format!("pods metric {}", source.metric.name);
    Ok(Measurement { replicas, words, shown: ("pods", json!({"metric": source.metric, "current": value})) })
}

/// A metric that is one figure for all pods, such as a queue's length. Gives the replicas, and the figure as shown.
fn of_total(
    target: &MetricTarget,
    current: i64,
    pods: &[SeenPod],
    values: &[MetricValue],
) -> Result<(i64, Value), String> {
    let total = values.iter().map(|value| value.millis as f64).reduce(|sum, millis| sum + millis);
    let total = total.ok_or("no metrics returned from the metrics API")?;
    let (ratio, wanted, shown) = if target.average_value.is_some() {
        let wanted = total / aim(target.average_value.as_ref())?;
        let replicas = current.max(1) as f64;
        (wanted / replicas, wanted, json!({"averageValue": quantity((total / replicas).ceil())}))
    } else {
        // Only the pods that are ready have had a part in the figure.
        let ready = pods.iter().filter(|pod| pod.is_active() && pod.is_ready()).count().max(1);
        let ratio = total / aim(target.value.as_ref())?;
        (ratio, ratio * ready as f64, json!({"value": quantity(total)}))
    };
    Ok((if current == 0 { whole(wanted) } else { toward(wanted, current, ratio) }, shown))
}

fn aim(target: Option<&resource::Quantity>) -> Result<f64, &'static str> {
    let millis = target.map(|target| Quantity::of(target).millis()).filter(|millis| *millis > 0);
    millis.map(|millis| millis as f64).ok_or("the target has no positive value")
}

fn quantity(millis: f64) -> String {
    Quantity::from_millis(millis as i64).to_string()
}

fn whole(replicas: f64) -> i64 {
    replicas.ceil().clamp(0.0, i32::MAX.into()) as i64
}

/// `wanted`, unless the metric's `ratio` to its target is within the tolerance, or points the other way.
fn toward(wanted: f64, current: i64, ratio: f64) -> i64 {
    match ratio > 1.0 {
        _ if (ratio - 1.0).abs() <= TOLERANCE => current,
        true => whole(wanted).max(current),
        false => whole(wanted).min(current),
    }
}

fn is_pending(pod: SeenPod) -> bool {
    pod::phase(pod.pod) == "Pending"
}

/// The pods, by what is known of them.
#[derive(Default)]
struct Census {
    measured: Total,
    starting: Total,
    silent: Total,
}

impl Census {
    /// `share` is the pod as if it used nothing.
    fn count(&mut self, share: Total, is_starting: bool, used: Option<f64>) {
        match used {
            _ if is_starting => self.starting = self.starting.plus(share),
            None => self.silent = self.silent.plus(share),
            Some(used) => self.measured = self.measured.plus(Total { used, ..share }),
        }
    }

    fn replicas(&self, current: i64) -> Result<i64, &'static str> {
        let Self { measured, starting, silent } = *self;
        if measured.aimed_at <= 0.0 {
            return Err("did not receive metrics for targeted pods (pods might be unready)");
        }
        let rises = measured.ratio() > 1.0;
        let cautious = match rises {
            true => measured.plus(starting).plus(silent),
            false => measured.plus(Total { used: silent.aimed_at.max(silent.requested), ..silent }),
        };
        let wanted = cautious.used * cautious.pods / cautious.aimed_at;
        Ok(if (cautious.ratio() > 1.0) == rises { toward(wanted, current, cautious.ratio()) } else { current })
    }
}

impl Gauge<'_> {
    fn measure(
        &self,
        current: i64,
        pods: &[SeenPod],
        usage: &UsageResult,
        now: Timestamp,
    ) -> Result<Measurement, String> {
        let resource = self.resource;
        let (measured, replicas) = (usage.as_ref().map_err(ToString::to_string))
            .and_then(|usage| self.read(current, pods, usage, now))
            .map_err(|why| format!("failed to get {resource} utilization: {why}"))?;

        let mut shown = json!({"name": resource, "current": {"averageValue": quantity(measured.used / measured.pods)}});
        shown.set("container", self.container);
        let (field, sort) = if self.container.is_some() {
            ("containerResource", "container resource")
        } else {
            ("resource", "resource")
        };
        let mut words = format!("{resource} {sort}");
        if self.target.average_value.is_none() {
            let percent = (measured.used * 100.0 / measured.requested) as i32;
            shown.slot("current").set("averageUtilization", percent);
            words.push_str(" utilization (percentage of request)");
        }
        Ok(Measurement { replicas, words, shown: (field, shown) })
    }

    /// The pods whose usage counts, and the replicas that it calls for.
    fn read(&self, current: i64, pods: &[SeenPod], usage: &[PodUsage], now: Timestamp) -> Result<(Total, i64), String> {
        if ![CPU, MEMORY].contains(&self.resource) {
            return Err("only cpu and memory are measured".into());
        }
        let samples: HashMap<&str, &PodUsage> = usage.iter().map(|sample| (sample.uid.as_str(), sample)).collect();
        let mut census = Census::default();
        for pod in pods.iter().copied().filter(|pod| pod.is_active()) {
            let sample = samples.get(pod.object.meta.uid.as_str());
            let used = sample.and_then(|sample| self.used(sample));
            let is_warming_up =
                self.resource == CPU && used.is_some() && sample.is_some_and(|sample| is_warming_up(pod, sample, now));
            census.count(self.share(pod)?, is_pending(pod) || is_warming_up, used);
        }
        Ok((census.measured, census.replicas(current)?))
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
