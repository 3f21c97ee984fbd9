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
mod queue;
mod scheduler;
mod settings;
mod template;
mod terms;
mod topology;
mod verdict;

use troupe_bus::Stage;

pub use self::order::{Order, Step, Ticket};
pub use self::scheduler::Scheduler;
pub use self::settings::{Profile, Settings, Strategy};

/// Runs each profile whenever this process holds its lease.
pub fn start(stage: &Stage, settings: Settings) {
    for (name, profile) in settings.profiles {
        let lease = format!("scheduler/{name}");
        stage.supervisor.spawn(lease.clone(), (stage.clone(), lease, name, profile), |state| async move {
            let (stage, lease, name, profile) = state;
            Err::<(), _>(stage.leases.hold(&lease, |fence| actor::run(&stage, &name, profile, fence)).await)
        });
    }
}
