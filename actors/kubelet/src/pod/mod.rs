//! One worker for each pod, keyed by UID, in the shared shell: events wake it, and `plan` decides.

mod admission;
mod attendant;
mod check;
mod errand;
mod launch;
mod logins;
mod observed;
mod plan;
mod pulls;
pub mod reporter;
pub mod statics;
mod status;
mod steps;
mod wanted;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use troupe_bus::shell::{self, ActorEnded, Reconciler, Turn};
use troupe_bus::{Backoff, Cache};
use troupe_model::meta::Uid;
use troupe_model::{Event, Object, Resource, Snapshot};

pub use self::observed::{Run, bare_id, container_statuses};
pub use self::status::Why;
pub use self::wanted::{Member, Role, Wanted};
pub use self::worker::{Shown, Worker};
use crate::error::{Error, Result};
use crate::kubelet::Kubelet;
use crate::runtime::label;

const CONTROL_PLANE_PATIENCE: Duration = Duration::from_secs(2);

/// Runs the workers.
pub async fn run(kubelet: Arc<Kubelet>, cache: Cache) -> Result<(), ActorEnded> {
    // A cache that is behind could show a pod that has since moved on, so only static pods run until it has caught up.
    for failures in 1.. {
        match tokio::time::timeout(CONTROL_PLANE_PATIENCE, cache.catch_up()).await {
            Ok(Ok(_)) => break,
            _ => tokio::time::sleep(Backoff::RECONNECT.after(failures)).await,
        }
        let uids: Vec<_> = kubelet.static_pods.lock().values().map(|pod| pod.meta.uid.clone()).collect();
        for uid in uids {
            if let Err(error) = worker::take_turn(&kubelet, &uid, &Snapshot::default(), None).await {
                tracing::debug!(%error, %uid, "a static pod is not running yet");
            }
        }
    }
    kubelet.wake_every_pod();
    Err(shell::run(&cache, Arc::new(Workers(kubelet.clone())), kubelet.pod_wakes.stream()).await)
}

/// Gives a worker to everything that an earlier run left in the runtime or on disk: it is adopted, or cleared away.
pub async fn enlist_leftovers(kubelet: &Kubelet) -> Result<()> {
    let sandboxes = kubelet.runtime.sandboxes(None).await?;
    let running = sandboxes.iter().filter_map(|sandbox| sandbox.labels.get(label::POD_UID)).map(Uid::from);
    for uid in running.chain(kubelet.layout.pods()?) {
        kubelet.enlist(&uid);
    }
    Ok(())
}

fn is_bound_here(kubelet: &Kubelet, pod: &Object) -> bool {
    pod.field(&["spec", "nodeName"]) == kubelet.settings.node_name
}

struct Workers(Arc<Kubelet>);

impl Reconciler for Workers {
    type Key = Uid;
    type Error = Error;

    /// More than a node has pods, so that calls that hang can never use up the turns.
    const CONCURRENCY: usize = 4096;
    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Pod>()
            || resource.is::<ConfigMap>()
            || resource.is::<Secret>()
            || resource.is::<PersistentVolumeClaim>()
    }

    fn wakes(&self, event: &Event, _: &Snapshot) -> Vec<Uid> {
        let kubelet = &self.0;
        if !event.key.is::<Pod>() {
            // Any mention of the name will do: a turn too many changes nothing.
            let mention = format!("{}\"", event.key.name);
            let mentions =
                |pod: &Arc<Object>| pod.key.namespace == event.key.namespace && pod.body().contains(&mention);
            let workers = kubelet.workers.lock();
            let concerned =
                workers.iter().filter(|(_, worker)| worker.shown.lock().object.as_ref().is_some_and(mentions));
            return concerned.map(|(uid, _)| uid.clone()).collect();
        }
        if event.after.is_none() && kubelet.static_pods.lock().contains_key(&event.key) {
            kubelet.report_wakes.wake(event.key.clone());
        }
        let mut uids = Vec::new();
        for pod in event.sides().filter(|pod| !is_superseded(event, pod)).filter(|pod| is_bound_here(kubelet, pod)) {
            if statics::mirrored_uid(pod).is_some() {
                kubelet.report_wakes.wake(pod.key.clone());
            } else {
                kubelet.enlist(&pod.meta.uid).shown.lock().object.get_or_insert_with(|| pod.clone());
                uids.push(pod.meta.uid.clone());
            }
        }
        uids
    }

    async fn reconcile(&self, turn: Turn<Uid>) -> Result<Option<Duration>> {
        worker::take_turn(&self.0, &turn.key, &turn.cluster, turn.cause).await
    }
}

/// Whether `side` is merely the older state of the event's pod.
fn is_superseded(event: &Event, side: &Arc<Object>) -> bool {
    event.after.as_ref().is_some_and(|after| after.meta.uid == side.meta.uid && !Arc::ptr_eq(after, side))
}

#[cfg(test)]
mod tests;
