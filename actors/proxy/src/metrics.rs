//! How the syncs of the nftables rules fare, under kube-proxy's names.

use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use troupe_bus::metrics::{MetricSet, seconds};

#[derive(Clone)]
pub struct SyncMetrics {
    durations: Histogram,
    failures: Counter,
}

impl MetricSet for SyncMetrics {
    fn register(registry: &mut Registry) -> Self {
        let set = Self { durations: seconds(), failures: Counter::default() };
        let registry = registry.sub_registry_with_prefix("kubeproxy_sync_proxy_rules");
        registry.register("duration_seconds", "One sync of the rules", set.durations.clone());
        registry.register("nftables_sync_failures", "Syncs that failed", set.failures.clone());
        set
    }
}

impl SyncMetrics {
    pub async fn measure<E>(&self, sync: impl Future<Output = Result<(), E>>) -> Result<(), E> {
        let began = Instant::now();
        let outcome = sync.await;
        self.durations.observe(began.elapsed().as_secs_f64());
        self.failures.inc_by(outcome.is_err().into());
        outcome
    }
}
