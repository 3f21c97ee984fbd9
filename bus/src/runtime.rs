//! What the actors of one process share.

use smol_str::SmolStr;

use crate::metrics::{Metrics, ProcessCollector};
use crate::{Arbiter, Bus, Cache, Leases, Originals, Supervisor, status};

#[derive(Clone)]
pub struct Runtime {
    /// Names this process, and no earlier run of it, as a holder of leases.
    pub process: SmolStr,
    pub bus: Bus,
    pub cache: Cache,
    pub leases: Leases,
    pub metrics: Metrics,
    pub originals: Originals,
    /// Runs the actors.
    pub supervisor: Supervisor,
    /// Runs what other actors need until they have stopped: the cache, and a store's servers.
    pub foundation: Supervisor,
    /// The thread of the role that this copy was made for.
    pub arbiter: Arbiter,
}

impl Runtime {
    /// Starts the cache and the keeper of leases. Both wait for a store, here or in another process.
    pub fn start(bus: Bus, label: &str) -> Self {
        let process: SmolStr =
            format!("{label}-{}", troupe_model::names::suffix(uuid::Uuid::new_v4().as_u64_pair().1, 5)).into();
        let supervisor = Supervisor::default();
        let foundation = Supervisor::default();
        let cache = Cache::start(&bus, &foundation);
        let leases = Leases::start(process.clone(), &bus, &cache, &supervisor);
        let metrics = Metrics::default();
        metrics.collect(ProcessCollector::new([supervisor.clone(), foundation.clone()]));
        let arbiter = Arbiter::named("actors");
        let originals = Originals::default();
        let runtime = Self { process, bus, cache, leases, metrics, originals, supervisor, foundation, arbiter };
        if !runtime.bus.is_node() {
            runtime.supervisor.spawn("roll-call", runtime.clone(), status::answer);
        }
        runtime
    }

    /// A copy whose actors get a thread of their own, called `role`.
    pub fn for_role(&self, role: &'static str) -> Self {
        Self { arbiter: Arbiter::named(role), ..self.clone() }
    }

    /// Stops every actor, and hands this process's leases on at once.
    pub async fn stop(&self) {
        self.supervisor.stop().await;
        if let Err(error) = self.leases.release().await {
            tracing::warn!(%error, "leases were not released, and will run out instead");
        }
        self.foundation.stop().await;
    }
}
