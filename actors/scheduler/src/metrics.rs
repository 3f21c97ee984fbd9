//! How scheduling fares, under kube-scheduler's names.

use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use troupe_bus::metrics::{MetricSet, Metrics, seconds};

use crate::Ticket;
use crate::queue::Pending;

type Labels = [(&'static str, String); 2];

#[derive(Clone)]
struct Families {
    pending: Family<Labels, Gauge>,
    attempts: Family<Labels, Counter>,
    attempt_durations: Family<Labels, Histogram>,
    algorithm_durations: Histogram,
    pod_durations: Histogram,
}

impl MetricSet for Families {
    fn register(registry: &mut Registry) -> Self {
        let set = Self {
            pending: Family::default(),
            attempts: Family::default(),
            attempt_durations: Family::new_with_constructor(seconds),
            algorithm_durations: Histogram::new(exponential_buckets(0.00001, 4.0, 10)),
            pod_durations: Histogram::new(exponential_buckets(0.01, 2.0, 20)),
        };
        let registry = registry.sub_registry_with_prefix("scheduler");
        registry.register("pending_pods", "Pods that wait for a node", set.pending.clone());
        registry.register("schedule_attempts", "Attempts that led to a write", set.attempts.clone());
        let help = "From the start of a round until a pod's writes are done";
        registry.register("scheduling_attempt_duration_seconds", help, set.attempt_durations.clone());
        let help = "A pod's share of the time that its round took to decide";
        registry.register("scheduling_algorithm_duration_seconds", help, set.algorithm_durations.clone());
        let help = "From a pod's first attempt until it is bound";
        registry.register("pod_scheduling_sli_duration_seconds", help, set.pod_durations.clone());
        set
    }
}

/// When the work for one order began.
pub struct Attempt {
    pub began: Instant,
    pub first_began: Option<Instant>,
}

/// Measures one profile, while this process holds its lease.
pub struct ProfileMetrics {
    families: Families,
    profile: String,
}

impl ProfileMetrics {
    pub fn new(metrics: &Metrics, profile: &str) -> Self {
        Self { families: metrics.get(), profile: profile.into() }
    }

    fn labels(&self, name: &'static str, value: &str) -> Labels {
        [("profile", self.profile.clone()), (name, value.into())]
    }

    pub fn decided(&self, orders: usize, took: Duration) {
        (0..orders).for_each(|_| self.families.algorithm_durations.observe(took.as_secs_f64() / orders as f64));
    }

    pub fn set_pending(&self, Pending { active, backoff, unschedulable }: Pending) {
        for (queue, pods) in [("active", active), ("backoff", backoff), ("unschedulable", unschedulable)] {
            self.families.pending.get_or_create(&self.labels("queue", queue)).set(pods as i64);
        }
    }

    pub fn attempted(&self, attempt: Attempt, ticket: &Ticket, succeeded: bool) {
        let result = match (succeeded, ticket.binds) {
            (true, true) => "scheduled",
            (true, false) => "unschedulable",
            (false, _) => "error",
        };
        let labels = self.labels("result", result);
        self.families.attempts.get_or_create(&labels).inc();
        self.families.attempt_durations.get_or_create(&labels).observe(attempt.began.elapsed().as_secs_f64());
        if let Some(first_began) = attempt.first_began.filter(|_| succeeded && ticket.binds) {
            self.families.pod_durations.observe(first_began.elapsed().as_secs_f64());
        }
    }
}

/// The next holder of the lease counts the pods from now on.
impl Drop for ProfileMetrics {
    fn drop(&mut self) {
        self.set_pending(Pending::default());
    }
}
