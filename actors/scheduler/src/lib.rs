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

use std::sync::Arc;

use troupe_bus::{Cache, Stage};
use troupe_model::Status;
use troupe_model::verdicts::{ReadVerdicts, Verdicts};

pub use self::order::{Order, Step, Ticket};
pub use self::scheduler::Scheduler;
pub use self::settings::{Profile, Settings, Strategy};

/// Each reads the whole cluster.
const MOST_QUESTIONS: usize = 8;

/// Runs each profile whenever this process holds its lease. Questions are answered with or without one.
pub fn start(stage: &Stage, settings: Settings) {
    for (name, profile) in settings.all_profiles() {
        let lease = format!("scheduler/{name}");
        stage.supervisor.spawn(lease.clone(), (stage.clone(), lease, name, profile), |state| async move {
            let (stage, lease, name, profile) = state;
            Err::<(), _>(stage.leases.hold(&lease, |fence| actor::run(&stage, &name, profile, fence)).await)
        });
    }
    stage.supervisor.serve(&stage.bus, MOST_QUESTIONS, (stage.cache.clone(), Arc::new(settings)), read_verdicts);
}

async fn read_verdicts((cache, settings): (Cache, Arc<Settings>), asked: ReadVerdicts) -> Result<Verdicts, Status> {
    cache.wait_for(asked.at_least).await?;
    let snapshot = cache.snapshot().await;
    let work = tokio::task::spawn_blocking(move || scheduler::verdicts(&asked.pod, &snapshot, &settings));
    work.await.map_err(Status::internal)?
}
