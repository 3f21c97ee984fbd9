//! `workqueue_*`, as client-go names them, for every runner.

use std::collections::VecDeque;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::{MetricSet, Metrics, seconds};
use crate::queue::Ending;

type ByName<M> = Family<[(&'static str, &'static str); 1], M>;

#[derive(Clone)]
struct Families {
    depth: ByName<Gauge>,
    adds: ByName<Counter>,
    retries: ByName<Counter>,
    waits: ByName<Histogram>,
    runs: ByName<Histogram>,
}

impl MetricSet for Families {
    fn register(registry: &mut Registry) -> Self {
        let set = Self {
            depth: Family::default(),
            adds: Family::default(),
            retries: Family::default(),
            waits: Family::new_with_constructor(seconds),
            runs: Family::new_with_constructor(seconds),
        };
        registry.register("workqueue_depth", "Keys that are ready and wait their turn", set.depth.clone());
        registry.register("workqueue_adds", "Keys that became ready", set.adds.clone());
        registry.register("workqueue_retries", "Runs that failed", set.retries.clone());
        registry.register("workqueue_queue_duration_seconds", "How long a ready key waited", set.waits.clone());
        registry.register("workqueue_work_duration_seconds", "How long a run took", set.runs.clone());
        set
    }
}

/// Measures one queue.
pub struct QueueMetrics {
    depth: Gauge,
    adds: Counter,
    retries: Counter,
    waits: Histogram,
    runs: Histogram,
    /// When each ready key became so. Keys start in that order, so the queue itself needs no clock.
    ready_since: VecDeque<Instant>,
}

impl QueueMetrics {
    pub fn new(metrics: &Metrics, name: &'static str) -> Self {
        let families = metrics.get::<Families>();
        let labels = [("name", name)];
        Self {
            depth: families.depth.get_or_create_owned(&labels),
            adds: families.adds.get_or_create_owned(&labels),
            retries: families.retries.get_or_create_owned(&labels),
            waits: families.waits.get_or_create_owned(&labels),
            runs: families.runs.get_or_create_owned(&labels),
            ready_since: VecDeque::new(),
        }
    }

    /// The queue holds `depth` ready keys. Those that it did not hold before are new.
    pub fn holds(&mut self, depth: usize, now: Instant) {
        let added = depth.saturating_sub(self.ready_since.len());
        self.ready_since.extend(std::iter::repeat_n(now, added));
        self.adds.inc_by(added as u64);
        self.depth.inc_by(added as i64);
    }

    /// The first key has started, and left `depth` behind it.
    pub fn started(&mut self, depth: usize, now: Instant) {
        self.holds(depth + 1, now);
        if let Some(since) = self.ready_since.pop_front() {
            self.depth.dec();
            self.waits.observe(now.saturating_duration_since(since).as_secs_f64());
        }
    }

    pub fn finished(&self, ending: Ending, took: Duration) {
        self.runs.observe(took.as_secs_f64());
        self.retries.inc_by(matches!(ending, Ending::Failed).into());
    }
}

impl Drop for QueueMetrics {
    fn drop(&mut self) {
        self.depth.dec_by(self.ready_since.len() as i64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Endpoint;

    #[test]
    fn each_key_is_timed_from_when_it_became_ready_and_a_dropped_queue_is_empty() {
        let metrics = Metrics::default();
        metrics.expose_on(Endpoint::Health);
        let mut queue = QueueMetrics::new(&metrics, "test");
        let began = Instant::now();
        let after = |seconds| began + Duration::from_secs(seconds);
        queue.holds(1, began);
        queue.holds(2, after(1));
        queue.started(2, after(3));
        queue.started(1, after(5));
        assert_eq!((queue.adds.get(), queue.depth.get()), (3, 1));
        let page = metrics.page(Endpoint::Health).unwrap();
        assert!(page.contains(r#"workqueue_queue_duration_seconds_sum{name="test"} 7"#), "{page}");
        let depth = queue.depth.clone();
        drop(queue);
        assert_eq!(depth.get(), 0);
    }
}
