//! One worker for each pod, keyed by UID, in the shared shell: events wake it, and `plan` decides.

mod admission;
mod attendant;
mod check;
mod ending;
mod errand;
mod image_name;
mod launch;
mod logins;
mod observed;
mod plan;
mod pulls;
pub mod reporter;
mod setbacks;
mod shutdown;
mod starts;
pub mod statics;
mod status;
mod steps;
mod wanted;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim, Pod, Secret};
use troupe_bus::shell::{self, ActorEnded, Reconciler, Turn};
use troupe_bus::{Backoff, Cache};
use troupe_model::meta::Uid;
use troupe_model::storage::{CSI_DRIVERS, VOLUME_ATTACHMENTS};
use troupe_model::{Event, Object, Resource, Snapshot, Typed};

pub use self::errand::Errand;
pub use self::observed::{Run, bare_id, container_statuses};
pub use self::shutdown::{Termination, shut_down};
pub use self::starts::Starts;
pub use self::status::Why;
pub use self::wanted::{Member, Role, Wanted};
pub use self::worker::{Shown, Worker, take_turn};
use crate::error::{Error, Result};
use crate::kubelet::Kubelet;
use crate::runtime::label;

static NAMED_BY_PODS: [Resource; 3] = [ConfigMap::RESOURCE, Secret::RESOURCE, PersistentVolumeClaim::RESOURCE];
static ABOUT_DRIVERS: [Resource; 3] = [CSI_DRIVERS, VOLUME_ATTACHMENTS, Node::RESOURCE];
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
            if let Err(error) = take_turn(&kubelet, &uid, &Snapshot::default(), None).await {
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
    for uid in running.chain(kubelet.layout.pods()?).chain(kubelet.csi.pods()) {
        kubelet.enlist(&uid);
    }
    Ok(())
}

fn is_bound_here(kubelet: &Kubelet, pod: &Object) -> bool {
    pod.field(&["spec", "nodeName"]) == kubelet.settings.node_name
}

struct Workers(Arc<Kubelet>);

impl Workers {
    fn select(&self, is_concerned: impl Fn(&Object) -> bool) -> Vec<Uid> {
        let workers = self.0.workers.lock();
        let concerned = workers.iter().filter(|(_, it)| it.shown.lock().object.as_deref().is_some_and(&is_concerned));
        concerned.map(|(uid, _)| uid.clone()).collect()
    }

    /// Whether a pod here could have been waiting for `event` in order to mount a driver's volume.
    fn may_free_a_volume(&self, event: &Event) -> bool {
        let in_use = |node: &Option<Arc<Object>>| node.as_ref().map(|node| node.field(&["status", "volumesInUse"]));
        if event.key.is::<Node>() {
            return event.key.name == self.0.settings.node_name && in_use(&event.before) != in_use(&event.after);
        }
        event.key.resource == CSI_DRIVERS || event.sides().any(|attachment| is_bound_here(&self.0, attachment))
    }
}

impl Reconciler for Workers {
    type Key = Uid;
    type Error = Error;

    /// More than a node has pods, so that calls that hang can never use up the turns.
    const CONCURRENCY: usize = 4096;
    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Pod>() || NAMED_BY_PODS.contains(resource) || ABOUT_DRIVERS.contains(resource)
    }

    fn wakes(&self, event: &Event, _: &Snapshot) -> Vec<Uid> {
        let kubelet = &self.0;
        // Any mention will do: a turn too many changes nothing.
        if NAMED_BY_PODS.contains(&event.key.resource) {
            let mention = format!("{}\"", event.key.name);
            return self.select(|pod| pod.key.namespace == event.key.namespace && pod.body().contains(&mention));
        } else if ABOUT_DRIVERS.contains(&event.key.resource) {
            let mentions = ["\"csi\":", "\"ephemeral\":", "\"persistentVolumeClaim\":"];
            let has_volumes = |pod: &Object| mentions.iter().any(|mention| pod.body().contains(mention));
            return if self.may_free_a_volume(event) { self.select(has_volumes) } else { Vec::new() };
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
        take_turn(&self.0, &turn.key, &turn.cluster, turn.cause).await
    }
}

/// Whether `side` is merely the older state of the event's pod.
fn is_superseded(event: &Event, side: &Arc<Object>) -> bool {
    event.after.as_ref().is_some_and(|after| after.meta.uid == side.meta.uid && !Arc::ptr_eq(after, side))
}

#[cfg(test)]
mod tests;
