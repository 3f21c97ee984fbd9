//! One registry of Prometheus metrics for each process, which every actor in it adds to.
//!
//! A label's values come from the code or the settings, never from a tenant: the health port shows them to anyone.

mod certificates;
mod process;
pub(crate) mod workqueue;

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub use self::certificates::NodeCertificates;
pub(crate) use self::process::ProcessCollector;

/// The format that Kubernetes serves. It has no end marker, so pages can be joined.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The metrics of one part of Troupe. They outlive its restarts.
pub trait MetricSet: Any + Clone + Send {
    fn register(registry: &mut Registry) -> Self;
}

/// The servers that have a `/metrics`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    Api,
    Kubelet,
    Health,
}

#[derive(Clone, Default)]
pub struct Metrics {
    registered: Arc<Mutex<Registered>>,
    endpoint: Arc<OnceLock<Endpoint>>,
}

#[derive(Default)]
struct Registered {
    registry: Registry,
    sets: HashMap<TypeId, Box<dyn Any + Send>>,
}

impl Metrics {
    /// This process's `S`, which is registered at its first use. Keep it: asking takes a lock.
    pub fn get<S: MetricSet>(&self) -> S {
        let Registered { registry, sets } = &mut *self.registered.lock();
        if let Some(set) = sets.get(&TypeId::of::<S>()).and_then(|set| set.downcast_ref::<S>()) {
            return set.clone();
        }
        let set = S::register(registry);
        sets.insert(TypeId::of::<S>(), Box::new(set.clone()));
        set
    }

    /// Adds figures that are read at each scrape. Call it once in a process's life.
    pub fn collect(&self, collector: impl Collector) {
        self.registered.lock().registry.register_collector(Box::new(collector));
    }

    /// Chooses the one server that shows this process's series, so that no query counts them twice.
    pub fn expose_on(&self, endpoint: Endpoint) {
        self.endpoint.get_or_init(|| endpoint);
    }

    /// This process's series, or nothing if another of its servers shows them.
    pub fn page(&self, endpoint: Endpoint) -> Result<String, fmt::Error> {
        if self.endpoint.get() != Some(&endpoint) {
            return Ok(String::new());
        }
        encode(&self.registered.lock().registry)
    }
}

/// For durations from 1 ms to a minute.
pub fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 2.0, 17))
}

/// Unlike OpenMetrics, this format writes a bucket's bound as `le="1"`, which is the text that rules select.
pub fn encode(registry: &Registry) -> Result<String, fmt::Error> {
    let mut page = String::new();
    prometheus_text::encode(&mut page, registry).map(|()| page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone)]
    struct Waits(Histogram);

    impl MetricSet for Waits {
        fn register(registry: &mut Registry) -> Self {
            let waits = Histogram::new([0.5, 1.0, 30.0]);
            registry.register("wait_seconds", "Waits", waits.clone());
            Self(waits)
        }
    }

    #[test]
    fn a_set_is_registered_once_and_shown_on_one_endpoint_with_the_bounds_that_rules_select() {
        let metrics = Metrics::default();
        metrics.expose_on(Endpoint::Api);
        metrics.get::<Waits>().0.observe(0.75);
        metrics.get::<Waits>().0.observe(2.0);
        let page = metrics.page(Endpoint::Api).unwrap();
        let buckets = Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("wait_seconds_bucket")));
        assert_eq!(buckets, [r#"{le="0.5"} 0"#, r#"{le="1"} 1"#, r#"{le="30"} 2"#, r#"{le="+Inf"} 2"#]);
        assert_eq!(metrics.page(Endpoint::Health).unwrap(), "");
    }
}
