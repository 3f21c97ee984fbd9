//! The scheduler: chooses a node for each pod, or says what keeps the pod out.
//!
//! [`Scheduler`] makes every choice, from snapshots and the time, with no I/O. The actor carries out its [`Order`]s.

mod actor;
mod cluster;
mod metrics;
mod node;
mod order;
mod plan;
mod plugins;
mod preemption;
mod pvcs;
mod questions;
mod queue;
mod scheduler;
mod settings;
mod template;
mod terms;
mod topology;
mod verdict;

use std::sync::Arc;

use troupe_bus::Runtime;

pub use self::order::{Order, OrderStep, Ticket};
pub use self::scheduler::Scheduler;
pub use self::settings::{Profile, Settings, Strategy};

/// Runs each profile whenever this process holds its lease.
pub fn start(runtime: &Runtime, settings: Settings) {
    let settings = Arc::new(settings);
    for (name, profile) in settings.all_profiles() {
        let lease = settings::lease_of(&name);
        let state = (runtime.clone(), lease.clone(), name, settings.clone());
        runtime.supervisor.spawn(lease, state, move |(runtime, lease, name, settings)| async move {
            runtime.leases.hold(&lease, |fence| actor::run(&runtime, &name, profile, &settings, fence)).await
        });
    }
}

/// One scheduler for each profile, for a copy of the cluster.
pub async fn fork(runtime: &Runtime, settings: &Settings) -> Vec<Scheduler> {
    let mut forks = Vec::new();
    for (name, profile) in settings.all_profiles() {
        forks.push(questions::fork(runtime, &name).await.unwrap_or_else(|| Scheduler::new(&name, profile)));
    }
    forks
}
