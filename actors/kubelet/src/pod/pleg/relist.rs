//! Lists what the runtime has, and wakes the workers that saw something else. Events are only a faster way to hear.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use troupe_bus::Backoff;
use troupe_model::meta::Uid;

use crate::metrics::METRICS;
use crate::pod::WorkerContext;
use crate::runtime::{CriResult, cri, label};

/// A subscription gives no sign of when it became live, so the first relists follow each other closely.
const BEHIND_EVENTS: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(10) };
const WITHOUT_EVENTS: Backoff = Backoff { max: Duration::from_secs(1), ..BEHIND_EVENTS };

/// Ends when the runtime is gone.
pub async fn run(context: &WorkerContext, has_events: &AtomicBool) -> CriResult<Infallible> {
    let mut relists = 0u32;
    loop {
        relists = relists.saturating_add(1);
        let pace = if has_events.load(Ordering::Relaxed) { BEHIND_EVENTS } else { WITHOUT_EVENTS };
        tokio::time::sleep(pace.after(relists)).await;
        match METRICS.time_relist(outdated(context)).await {
            Ok(pods) => pods.into_iter().for_each(|uid| context.workers.wakes.wake(uid)),
            // It is only slow.
            Err(status) if status.code() == tonic::Code::Aborted => {}
            Err(status) => return Err(status),
        }
    }
}

/// The pods that have other sandboxes and containers alive than their workers last saw, or that have no worker.
pub async fn outdated(context: &WorkerContext) -> CriResult<Vec<Uid>> {
    let (sandboxes, containers) = tokio::try_join!(context.runtime.sandboxes(None), context.runtime.containers(None))?;
    let sandboxes = sandboxes.iter().map(|it| (&it.labels, &it.id, it.state() == cri::PodSandboxState::SandboxReady));
    let containers =
        containers.iter().map(|it| (&it.labels, &it.id, it.state() == cri::ContainerState::ContainerRunning));
    let mut alive = HashMap::<Uid, BTreeSet<&str>>::new();
    for (labels, id, is_alive) in sandboxes.chain(containers) {
        if let Some(uid) = labels.get(label::POD_UID).filter(|_| labels.contains_key(label::OURS)) {
            alive.entry(uid.into()).or_default().extend(is_alive.then_some(id.as_str()));
        }
    }
    let mut outdated = Vec::new();
    for (uid, worker) in context.workers.lock().iter() {
        let observed = worker.status.lock().observed.clone();
        if alive.remove(uid).unwrap_or_default() != observed.alive().collect() {
            outdated.push(uid.clone());
        }
    }
    outdated.extend(alive.into_keys());
    Ok(outdated)
}
