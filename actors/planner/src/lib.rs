//! `troupe plan`: tries a proposal on a fork of the cluster, lets that settle, and reports what is different.
//!
//! The fork runs the real pipeline, controllers and scheduler. It reaches the world only to call webhooks, as a dry run.

mod apply;
mod changes;
mod drain;
mod env;
mod manifests;
mod notes;
mod outcome;
mod problems;
mod trial;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use troupe_bus::Runtime;
use troupe_model::Status;
use troupe_model::plan::{MakePlan, Plan};
use troupe_pipeline::{Env, Pipeline};
use troupe_simulation::fork::{Fork, Parts};

use crate::env::DryRunEnv;

/// Each takes one thread, which serves nothing else.
const MAX_RUNNING: usize = 2;
const MAX_WAITING: usize = 64;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(20);
const PLAN_TIMEOUT: Duration = Duration::from_secs(30);

/// What a fork is made from.
pub struct Settings {
    /// Those of the api actor in this process.
    pub pipeline: Arc<Pipeline>,
    pub env: Arc<dyn Env + Send>,
    pub controllers: troupe_controllers::Settings,
    pub scheduler: troupe_scheduler::Settings,
}

struct Planner {
    runtime: Runtime,
    settings: Settings,
    turns: Arc<Semaphore>,
}

pub fn start(runtime: &Runtime, settings: Settings) {
    let planner = Arc::new(Planner { runtime: runtime.clone(), settings, turns: Semaphore::new(MAX_RUNNING).into() });
    runtime.supervisor.serve(&runtime.bus, MAX_WAITING, planner, plan);
}

async fn plan(planner: Arc<Planner>, MakePlan { user, proposal }: MakePlan) -> Result<Plan, Status> {
    let Planner { runtime, settings, turns } = &*planner;
    let turn = timeout_at(Instant::now() + QUEUE_TIMEOUT, turns.clone().acquire_owned()).await;
    let turn = turn.map_err(|_| Status::too_many_requests("other plans are being worked out, so try again later"))?;
    let parts = Parts {
        pipeline: settings.pipeline.fork(),
        manager: troupe_controllers::fork(runtime, &settings.controllers),
        schedulers: troupe_scheduler::fork(runtime, &settings.scheduler).await,
    };
    let cluster = runtime.cache.catch_up().await?;
    let abandoned = CancellationToken::new();
    let _on_hang_up = abandoned.clone().drop_guard();
    let env = DryRunEnv::new(settings.env.clone(), cluster.clone(), Instant::now() + PLAN_TIMEOUT, abandoned);
    let work = move || {
        let _turn = turn;
        let outcome = trial::run(Fork::new(cluster.clone(), parts, env), Arc::new(user), proposal)?;
        Ok(outcome.report(&cluster, &planner.settings.scheduler))
    };
    tokio::task::spawn_blocking(work).await.map_err(Status::internal)?
}
