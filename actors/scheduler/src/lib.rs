//! The scheduler: chooses a node for each pod, or says what keeps the pod out.
//!
//! [`Scheduler`] makes every choice, from snapshots and the time, with no I/O. The actor carries out its [`Order`]s.

mod actor;
mod claims;
mod cluster;
mod node;
mod order;
mod plan;
mod plugins;
mod preemption;
mod questions;
mod queue;
mod scheduler;
mod settings;
mod template;
mod terms;
mod topology;
mod verdict;

use std::sync::Arc;

use troupe_bus::Stage;

pub use self::order::{Order, Step, Ticket};
pub use self::scheduler::Scheduler;
pub use self::settings::{Profile, Settings, Strategy};

/// Runs each profile whenever this process holds its lease.
pub fn start(stage: &Stage, settings: Settings) {
    let settings = Arc::new(settings);
    for (name, profile) in settings.all_profiles() {
        let lease = format!("scheduler/{name}");
        let state = (stage.clone(), lease.clone(), name, settings.clone());
        stage.supervisor.spawn(lease, state, move |(stage, lease, name, settings)| async move {
            stage.leases.hold(&lease, |fence| actor::run(&stage, &name, profile, &settings, fence)).await
        });
    }
}
