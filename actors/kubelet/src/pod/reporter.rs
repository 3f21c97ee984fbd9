//! Tells the control plane what the workers have seen. It is an actor of its own, so no container waits for a write,
//! and statuses that pile up during an outage become one.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, PodStatus};
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_bus::{ActorEnded, Backoff, Runtime};
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Key, Object, Resource, Snapshot, Verb};

use super::WorkerContext;
use super::is_bound_here;
use crate::error::{Error, Result};
use crate::lifecycle::PASSING_CONDITIONS;
use crate::static_pods;

pub async fn run(actor_runtime: Runtime, context: Arc<WorkerContext>) -> Result<(), ActorEnded> {
    context.workers.roster().into_iter().for_each(|(pod, _)| context.report_wakes.wake(pod.key.clone()));
    Err(runner::run(&actor_runtime, Arc::new(Reporter(context.clone())), context.report_wakes.stream()).await)
}

struct Reporter(Arc<WorkerContext>);

impl Reconciler for Reporter {
    type Key = Key;
    type Error = Error;

    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(10), max: Duration::from_secs(5) };

    fn name(&self) -> &'static str {
        "kubelet_pod_status"
    }

    fn watches(&self, _: &Resource) -> bool {
        false
    }

    fn wakes(&self, _: &Delta, _: &Snapshot) -> Vec<Key> {
        Vec::new()
    }

    async fn reconcile(&self, request: ReconcileRequest<Key>) -> Result<Option<Duration>> {
        let Some(action) = next_write(&self.0, &request.key, &request.cluster)? else { return Ok(None) };
        let cause = request.cluster.get(&request.key).map(|pod| pod.revision);
        let is_delete = action.body().is_null();
        match self.0.api.send(action, cause).await {
            Err(status) if is_delete && status.is_not_found() => Ok(None),
            answer => Ok(answer.map(|_| None)?),
        }
    }
}

/// Each write changes the pod, and so brings about the look for the next one.
pub fn next_write(context: &WorkerContext, key: &Key, cluster: &Snapshot) -> Result<Option<Action>> {
    let local = context.static_pods.lock().get(key).cloned();
    let Some(stored) = cluster.get(key) else {
        let Some(local) = local else { return Ok(None) };
        let node = cluster.find::<Node>("", &context.host.settings.node_name);
        let node = node.ok_or_else(|| Error::refused("the Node is not registered yet"))?;
        return Ok(Some(Action::create(key.clone(), static_pods::mirror(&local, node)?)));
    };
    if !is_bound_here(context, stored) {
        return Ok(None);
    }
    let pod: &Pod = stored.decoded()?;
    let finish = || {
        let delete = Action::on(stored, Verb::Delete { grace_seconds: Some(0), propagation: None });
        // With no grace period left, only finalizers keep it.
        (pod.deletion_grace_seconds != Some(0)).then(|| delete.at_any_revision())
    };
    let uid = match static_pods::mirrored_uid(stored) {
        Some(uid) if stored.meta.is_deleting() || local.is_none_or(|local| local.meta.uid != uid) => {
            return Ok(finish());
        }
        Some(uid) => uid,
        None => stored.meta.uid.clone(),
    };
    let Some(worker_status) = context.workers.status_of(&uid) else { return Ok(None) };
    if worker_status.cleared && stored.meta.is_deleting() {
        return Ok(finish());
    }
    Ok(worker_status.status.and_then(|ours| status_patch(stored, pod, &ours)))
}

/// Others write conditions and a few fields too, and those are kept.
fn status_patch(stored: &Object, pod: &Pod, ours: &PodStatus) -> Option<Action> {
    let before = pod.status.clone().unwrap_or_default();
    let own = ours.conditions.as_deref().unwrap_or_default();
    let foreign = before.conditions.iter().flatten().filter(|condition| {
        !PASSING_CONDITIONS.contains(&condition.type_.as_str()) && own.iter().all(|it| it.type_ != condition.type_)
    });
    let mut after = PodStatus {
        conditions: Some(foreign.chain(own).cloned().collect()),
        nominated_node_name: before.nominated_node_name.clone(),
        resource_claim_statuses: before.resource_claim_statuses.clone(),
        qos_class: before.qos_class.clone().or_else(|| ours.qos_class.clone()),
        observed_generation: ours.observed_generation.or(before.observed_generation),
        ..ours.clone()
    };
    if troupe_model::pod::is_finished(pod) {
        after.phase.clone_from(&before.phase);
        after.reason = before.reason.clone().or(after.reason);
        after.message = before.message.clone().or(after.message);
    }
    Action::set_status(stored, &before, &after)
}
