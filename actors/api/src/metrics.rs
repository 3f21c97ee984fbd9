//! What `/metrics` shows. Names that dashboards for kube-apiserver use are kept.

use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use troupe_model::Snapshot;

use crate::limits::{Lane, Lanes};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Only served resources are named, so a client cannot invent series.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct RequestLabels {
    pub verb: &'static str,
    pub group: String,
    pub resource: String,
    pub subresource: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    code: u16,
    #[prometheus(flatten)]
    call: RequestLabels,
}

type Gauges = Family<[(&'static str, String); 1], Gauge>;

pub struct Metrics {
    requests: Family<Answered, Counter>,
    durations: Family<RequestLabels, Histogram>,
}

impl Metrics {
    pub fn new() -> Self {
        let durations = Family::<_, _>::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 3.0, 11)));
        Self { requests: Family::default(), durations }
    }

    pub fn record(&self, call: RequestLabels, code: u16, took: Duration) {
        self.durations.get_or_create(&call).observe(took.as_secs_f64());
        self.requests.get_or_create(&Answered { code, call }).inc();
    }

    pub fn render(
        &self,
        cluster: &Snapshot,
        lanes: &Lanes,
        compaction_lag: Option<f64>,
    ) -> Result<String, std::fmt::Error> {
        let objects = Gauges::default();
        let in_flight = Gauges::default();
        let revision = Gauge::<i64>::default();
        for resource in cluster.resources() {
            objects.get_or_create(&[("resource", resource.to_string())]).set(cluster.count(resource) as i64);
        }
        for lane in Lane::ALL {
            in_flight.get_or_create(&[("request_kind", lane.name().into())]).set(lanes.in_flight(lane) as i64);
        }
        revision.set(cluster.revision().0);

        let mut registry = Registry::default();
        registry.register("apiserver_request", "Requests answered", self.requests.clone());
        registry.register("apiserver_request_duration_seconds", "Time until an answer began", self.durations.clone());
        registry.register("apiserver_current_inflight_requests", "Requests in hand, by lane", in_flight);
        registry.register("apiserver_storage_objects", "Objects stored, by resource", objects);
        registry.register("troupe_cache_revision", "The revision that this process has reached", revision);
        if let Some(lag) = compaction_lag.map(ConstGauge::new) {
            registry.register("troupe_compaction_lag_seconds", "How long the oldest change has been overdue", lag);
        }
        let mut page = String::new();
        text::encode(&mut page, &registry)?;
        Ok(page)
    }
}
