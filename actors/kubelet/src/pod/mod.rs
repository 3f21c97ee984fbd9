//! One worker for each pod, keyed by UID, in the shared runner: events wake it, and `plan` decides.

mod admission;
mod backoff;
mod context;
mod ending;
mod isolation;
mod launch;
pub mod manifests;
pub mod pleg;
mod pulls;
pub mod reporter;
mod selinux;
mod starts;
mod steps;
mod worker;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_bus::{ActorEnded, Backoff, Runtime};
use troupe_model::meta::Uid;
use troupe_model::pki::PublicKeys;
use troupe_model::pod::Pod;
use troupe_model::storage::{CSI_DRIVERS, VOLUME_ATTACHMENTS};
use troupe_model::{Delta, Object, Resource, Snapshot, Typed};

pub use self::context::WorkerContext;
pub use self::isolation::enforced_policies;
use self::worker::Worker;
pub use self::worker::{WorkerStatus, sync_pod};
pub use self::workers::Workers;
use crate::error::{Error, Result};
use crate::runtime::label;
use crate::static_pods;

static NAMED_BY_PODS: [Resource; 3] = [ConfigMap::RESOURCE, Secret::RESOURCE, PersistentVolumeClaim::RESOURCE];
static ABOUT_DRIVERS: [Resource; 3] = [CSI_DRIVERS, VOLUME_ATTACHMENTS, Node::RESOURCE];
const CONTROL_PLANE_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the workers.
pub async fn run(actor_runtime: Runtime, context: Arc<WorkerContext>) -> Result<(), ActorEnded> {
    // A cache that is behind could show a pod that has since moved on, so only static pods run until it has caught up.
    for failures in 1.. {
        match tokio::time::timeout(CONTROL_PLANE_TIMEOUT, actor_runtime.cache.catch_up()).await {
            Ok(Ok(_)) => break,
            _ => tokio::time::sleep(Backoff::RECONNECT.after(failures)).await,
        }
        let uids: Vec<_> = context.static_pods.lock().values().map(|pod| pod.meta.uid.clone()).collect();
        for uid in uids {
            if let Err(error) = sync_pod(&context, &uid, &Snapshot::default(), None).await {
                tracing::debug!(%error, %uid, "a static pod is not running yet");
            }
        }
    }
    context.workers.wake_all();
    Err(runner::run(&actor_runtime, Arc::new(WorkerPool(context.clone())), context.workers.wakes.stream()).await)
}

/// Gives a worker to everything that an earlier run left in the runtime or on disk: it is adopted, or cleared away.
pub async fn enlist_leftovers(context: &WorkerContext) -> Result<()> {
    let sandboxes = context.runtime.sandboxes(None).await?;
    let running = sandboxes.iter().filter_map(|sandbox| sandbox.labels.get(label::POD_UID)).map(Uid::from);
    for uid in running.chain(context.host.layout.pods()?).chain(context.csi.pods()) {
        context.workers.enlist(&uid);
    }
    Ok(())
}

fn is_bound_here(context: &WorkerContext, pod: &Object) -> bool {
    pod.field(&["spec", "nodeName"]) == context.host.settings.node_name
}

struct WorkerPool(Arc<WorkerContext>);

impl WorkerPool {
    fn select(&self, is_concerned: impl Fn(&Worker, &Object) -> bool) -> Vec<Uid> {
        let workers = self.0.workers.lock();
        let concerned = workers
            .iter()
            .filter(|(_, it)| it.status.lock().object.as_deref().is_some_and(|pod| is_concerned(it, pod)));
        concerned.map(|(uid, _)| uid.clone()).collect()
    }

    /// Whether a pod here could have been waiting for `delta` in order to mount a driver's volume.
    fn may_free_a_volume(&self, delta: &Delta) -> bool {
        let in_use = |node: &Option<Arc<Object>>| node.as_ref().map(|node| node.field(&["status", "volumesInUse"]));
        if delta.key.is::<Node>() {
            return delta.key.name == self.0.host.settings.node_name && in_use(&delta.before) != in_use(&delta.after);
        }
        delta.key.resource == CSI_DRIVERS || delta.sides().any(|attachment| is_bound_here(&self.0, attachment))
    }
}

impl Reconciler for WorkerPool {
    type Key = Uid;
    type Error = Error;

    /// More than a node has pods, so that calls that hang can never use up the reconciles.
    const CONCURRENCY: usize = 4096;
    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(10) };

    fn name(&self) -> &'static str {
        "kubelet_pods"
    }

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Pod>()
            || resource.is::<NetworkPolicy>()
            || NAMED_BY_PODS.contains(resource)
            || ABOUT_DRIVERS.contains(resource)
    }

    fn wakes(&self, delta: &Delta, _: &Snapshot) -> Vec<Uid> {
        let context = &self.0;
        if PublicKeys::is_at(&delta.key) {
            return self.select(|_, _| true);
        } else if NAMED_BY_PODS.contains(&delta.key.resource) {
            return self
                .select(|worker, pod| pod.key.namespace == delta.key.namespace && worker.names(pod, &delta.key));
        } else if delta.key.is::<NetworkPolicy>() {
            // For any other pod, a policy that comes later is the proxy's business alone.
            let follows = |pod: &Object| context.host.machine.lacks_bridge_filter || static_pods::is_static(pod);
            return self.select(|_, pod| pod.key.namespace == delta.key.namespace && follows(pod));
        } else if ABOUT_DRIVERS.contains(&delta.key.resource) {
            return if self.may_free_a_volume(delta) {
                self.select(|_, pod| may_use_a_driver(pod))
            } else {
                Vec::new()
            };
        }
        if delta.after.is_none() && context.static_pods.lock().contains_key(&delta.key) {
            context.report_wakes.wake(delta.key.clone());
        }
        let mut uids = Vec::new();
        for pod in delta.sides().filter(|pod| !is_superseded(delta, pod)).filter(|pod| is_bound_here(context, pod)) {
            if static_pods::mirrored_uid(pod).is_some() {
                context.report_wakes.wake(pod.key.clone());
                // The static pod waits for its mirror, with which its NetworkPolicies come.
                let local = context.static_pods.lock().get(&pod.key).map(|local| local.meta.uid.clone());
                uids.extend(local.filter(|_| delta.before.is_none()));
            } else {
                context.workers.enlist(&pod.meta.uid).status.lock().object.get_or_insert_with(|| pod.clone());
                uids.push(pod.meta.uid.clone());
            }
        }
        uids
    }

    async fn reconcile(&self, request: ReconcileRequest<Uid>) -> Result<Option<Duration>> {
        sync_pod(&self.0, &request.key, &request.cluster, request.cause).await
    }
}

fn may_use_a_driver(pod: &Object) -> bool {
    let volumes = pod.decoded::<Pod>().ok().and_then(|pod| pod.spec.as_ref()?.volumes.as_ref());
    volumes
        .into_iter()
        .flatten()
        .any(|it| it.csi.is_some() || it.ephemeral.is_some() || it.persistent_volume_claim.is_some())
}

/// Whether `side` is merely the older state of the event's pod.
fn is_superseded(delta: &Delta, side: &Arc<Object>) -> bool {
    delta.after.as_ref().is_some_and(|after| after.meta.uid == side.meta.uid && !Arc::ptr_eq(after, side))
}

#[cfg(test)]
mod tests;
