//! Keeps the SQL view `problems` up to date, with a small share of one core.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use troupe_model::problems::{Problem, RecordProblems};
use troupe_model::{Snapshot, Status, Timestamp, User};

use crate::api::Api;

const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// A survey is followed by a pause so many times as long.
const PAUSE_FACTOR: u32 = 50;
/// Some troubles begin or end with time alone, within this long of the last change.
const AFTERMATH: Duration = Duration::from_secs(35);

pub fn start(api: &Arc<Api>) {
    api.runtime.supervisor.spawn("api/problems", api.clone(), |api| async move {
        api.runtime.leases.hold("problems", |_| keep_recorded(&api)).await
    });
}

async fn keep_recorded(api: &Arc<Api>) -> Result<Infallible, Status> {
    let cache = &api.runtime.cache;
    let mut recorded = None;
    let mut latest_change = None;
    let mut settles_at = None;
    let mut pause = MIN_PAUSE;
    loop {
        // No snapshot is held meanwhile: it would keep every replaced object in memory.
        sleep(pause).await;
        let cluster = cache.snapshot().await;
        let change = cluster.resources().filter(|it| !it.is_heartbeat()).map(|it| cluster.changed_at(it)).max();
        if std::mem::replace(&mut latest_change, change) != change {
            settles_at = Some(Instant::now() + AFTERMATH);
        } else if settles_at.is_none() {
            let next = cluster.revision().next();
            drop(cluster);
            cache.reaches(next).await;
            continue;
        }
        settles_at = settles_at.filter(|moment| Instant::now() < *moment);
        let (problems, took) = survey(api.clone(), cluster).await?;
        pause = MIN_PAUSE.max(took * PAUSE_FACTOR).min(MAX_PAUSE);
        if recorded.as_ref() != Some(&problems) {
            api.runtime.bus.ask(RecordProblems(problems.clone())).await?;
            recorded = Some(problems);
        }
    }
}

async fn survey(api: Arc<Api>, cluster: Snapshot) -> Result<(Vec<Problem>, Duration), Status> {
    let work = move || {
        let began = Instant::now();
        let user = User::actor("system:troupe:api");
        let survey = troupe_history::survey(api.pipeline.authorizer(&cluster), &user, "", Timestamp::now())?;
        Ok((survey.problems, began.elapsed()))
    };
    tokio::task::spawn_blocking(work).await.map_err(Status::internal)?
}
