//! Keeps the SQL view `problems` up to date, and with it the console's digest, with a small share of one core.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use tokio::time::{Instant, sleep};
use troupe_history::views::Digest;
use troupe_model::problems::{RecordProblems, Survey};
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
        let began = Instant::now();
        let problems = digest(api.clone(), cluster.clone()).await?.survey.problems.clone();
        pause = MIN_PAUSE.max(began.elapsed() * PAUSE_FACTOR).min(MAX_PAUSE);
        let namespaces = problems.iter().filter_map(|it| cluster.find::<Namespace>("", &it.object.namespace));
        let namespace_uids = namespaces.map(|it| (it.key.name.to_string(), it.meta.uid.to_string())).collect();
        let rows = RecordProblems { problems, namespace_uids };
        if recorded.as_ref() != Some(&rows) {
            api.runtime.bus.ask(rows.clone()).await?;
            recorded = Some(rows);
        }
    }
}

async fn digest(api: Arc<Api>, cluster: Snapshot) -> Result<Arc<Digest>, Status> {
    tokio::task::spawn_blocking(move || api.digests.renew(&cluster, Timestamp::now())).await.map_err(Status::internal)
}

/// It reads every object, so it is kept off the threads that serve requests.
pub async fn survey(api: Arc<Api>, cluster: Snapshot, user: Arc<User>, namespace: String) -> Result<Survey, Status> {
    let work = move || troupe_history::survey(api.pipeline.authorizer(&cluster), &user, &namespace, Timestamp::now());
    tokio::task::spawn_blocking(work).await.map_err(Status::internal)?
}
