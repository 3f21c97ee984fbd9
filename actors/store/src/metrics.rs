//! How writes fare, and how much room is left for them.

use std::fmt;
use std::path::PathBuf;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use troupe_bus::metrics::{MetricSet, seconds};
use troupe_model::store::{Outcome, StoreError};

use crate::Disk;

#[derive(Clone)]
pub struct StoreMetrics {
    commits: Family<[(&'static str, &'static str); 1], Counter>,
    pub batch_sizes: Histogram,
    pub batch_durations: Histogram,
}

impl MetricSet for StoreMetrics {
    fn register(registry: &mut Registry) -> Self {
        let set = Self {
            commits: Family::default(),
            batch_sizes: Histogram::new(exponential_buckets(1.0, 2.0, 11)),
            batch_durations: seconds(),
        };
        let registry = registry.sub_registry_with_prefix("troupe_store");
        registry.register("commits", "Commits, by their result", set.commits.clone());
        registry.register("batch_commits", "Commits in one transaction", set.batch_sizes.clone());
        registry.register("batch_duration_seconds", "One transaction, with its flush", set.batch_durations.clone());
        set
    }
}

impl StoreMetrics {
    pub fn count(&self, outcome: &Result<Outcome, StoreError>) {
        let result = match outcome {
            Ok(Outcome::Committed(_)) => "committed",
            Ok(Outcome::Conflict { .. }) => "conflict",
            Ok(Outcome::Fenced) => "fenced",
            Err(_) => "error",
        };
        self.commits.get_or_create(&[("result", result)]).inc();
    }
}

/// Reads the disk that holds this directory.
#[derive(Debug)]
pub struct DiskCollector(pub PathBuf);

impl Collector for DiskCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Ok(disk) = Disk::at(&self.0) else { return Ok(()) };
        let gauges = [
            ("troupe_store_disk_free_bytes", "Room on Postgres's disk.", disk.free),
            ("troupe_store_disk_reserve_bytes", "With less room than this, writes are refused.", disk.reserve()),
        ];
        gauges.into_iter().try_for_each(|(name, help, bytes)| {
            ConstGauge::new(bytes).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)
        })
    }
}
