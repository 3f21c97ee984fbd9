//! One sync of one pod's worker: look, plan, act, and say what was seen.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PodSpec, PodStatus};
use parking_lot::Mutex;
use serde_json::json;
use troupe_model::meta::Uid;
use troupe_model::pod::Pod;
use troupe_model::{Event, Key, Object, Revision, Snapshot, pod};

use super::WorkerContext;
use super::admission::{self, AllocatedResources, PodAllocation, Ruling};
use super::backoff::BackoffEntry;
use super::is_bound_here;
use super::isolation::Isolation;
use super::pulls::Pull;
use super::starts::StartTicket;
use crate::desired::DesiredPod;
use crate::error::{Error, Result};
use crate::host::CgroupLimits;
use crate::inputs::SourceCache;
use crate::lifecycle::plan::{SyncStep, plan};
use crate::lifecycle::{Observed, bare_id, container_statuses, tells_of};
use crate::lifecycle::{StatusInputs, Why};
use crate::metrics::METRICS;
use crate::prober::Prober;
use crate::static_pods;
use crate::volumes::{Prepared, Volumes};

/// A reconcile looks again after each thing that it changes, and yields after this many looks.
const MAX_ROUNDS: usize = 16;
const WHILE_OTHERS_LEAVE: Duration = Duration::from_millis(200);
const WHILE_PORT_IS_IN_USE: Duration = Duration::from_secs(2);
const WHILE_RESIZE_WAITS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Worker {
    pub status: Mutex<WorkerStatus>,
    memory: tokio::sync::Mutex<WorkerMemory>,
    /// The objects that the pod names, as of a revision of it.
    named: Mutex<(Revision, Vec<Key>)>,
}

impl Worker {
    /// Whether `pod`, which is this worker's, refers to the object at `key`.
    pub(super) fn names(&self, pod: &Object, key: &Key) -> bool {
        let mut named = self.named.lock();
        if named.0 != pod.revision {
            *named = (pod.revision, troupe_kinds::named_by(&pod.key, &pod.field(&["spec"])));
        }
        named.1.contains(key)
    }
}

/// What a worker shares with the kubelet's other actors. Reading it never waits for a reconcile.
#[derive(Clone, Default)]
pub struct WorkerStatus {
    pub object: Option<Arc<Object>>,
    pub observed: Arc<Observed>,
    pub status: Option<Arc<PodStatus>>,
    /// What the pod holds of the node, from its admission to its end.
    pub allocation: Option<Arc<PodAllocation>>,
    /// Those that are mounted, by name.
    pub volumes: Arc<HashMap<String, Prepared>>,
    /// Why the node refuses or ends the pod.
    pub verdict: Option<Why>,
    pub stopping: bool,
    /// Nothing of the pod is left on the node.
    pub cleared: bool,
}

/// What a worker keeps between reconciles. All of it can be lost without harm to a running container.
#[derive(Default)]
pub(super) struct WorkerMemory {
    grant: Option<AllocatedResources>,
    pub stop_by: Option<Timestamp>,
    /// Only the pod's remains exist. A static pod whose file comes back stays gone until those are cleared away.
    pub gone: bool,
    addresses: Vec<String>,
    pub limits: Option<CgroupLimits>,
    pub ticket: Option<StartTicket>,
    pub sources: SourceCache,
    pub volumes: Volumes,
    /// When the pod began to wait for volumes that are on their way.
    pub waiting_since: Option<Timestamp>,
    /// By container name.
    pub pulls: HashMap<String, Pull>,
    /// By container id.
    pub probers: HashMap<String, Prober>,
    pub stopped_sandboxes: HashSet<String>,
    /// By what failed.
    pub backoffs: HashMap<String, BackoffEntry>,
}

pub(super) struct SyncPass<'a> {
    pub context: &'a Arc<WorkerContext>,
    pub desired: &'a DesiredPod<'a>,
    pub cluster: &'a Snapshot,
    pub memory: &'a mut WorkerMemory,
    /// Why containers are not starting, by name.
    pub waiting: HashMap<String, Why>,
    /// Why no container at all can start.
    pub obstacle: Option<Why>,
    /// The pod waits for others to finish starting.
    pub is_queued: bool,
    pub worker: &'a Worker,
    cause: Option<Revision>,
    pending_resize: Option<Why>,
    again: Option<Timestamp>,
}

pub async fn sync_pod(
    context: &Arc<WorkerContext>,
    uid: &Uid,
    cluster: &Snapshot,
    cause: Option<Revision>,
) -> Result<Option<Duration>> {
    let worker = context.workers.enlist(uid);
    if context.findings.read().runtime.is_none() {
        // Every worker is woken when the runtime is back.
        return Ok(None);
    }
    let memory = &mut *worker.memory.lock().await;
    let known = worker.status.lock().object.clone();
    let current = find(context, uid, known.as_deref(), cluster).filter(|_| !memory.gone);
    let gone = current.is_none();
    memory.gone = gone;
    worker.status.lock().object = current.clone().or(known.clone());
    let object = current.or(known).unwrap_or_else(|| nameless(uid));
    let pod: &Pod = object.decoded()?;
    let spec = pod.spec.as_ref().ok_or_else(|| Error::refused("the pod has no spec"))?;

    let stored = stored_status(&object, cluster);
    let mut pending_resize = None;
    let is_ending =
        gone || object.meta.is_deleting() || pod::is_finished(pod) || worker.status.lock().verdict.is_some();
    if memory.grant.is_none() && !is_ending {
        match admission::admit(context, &worker, &object, spec, stored, cluster) {
            Ruling::Granted(grant) => memory.grant = Some(grant),
            Ruling::Wait => return Ok(Some(WHILE_OTHERS_LEAVE)),
            Ruling::PortInUse(message) => {
                context.api.notify(Event::warning(&object, "PortInUse", message), cause);
                return Ok(Some(WHILE_PORT_IS_IN_USE));
            }
            Ruling::Refused(why) => context.workers.condemn(&object, why),
        }
    }
    let spec: Cow<PodSpec> = match &mut memory.grant {
        Some(grant) if !is_ending && memory.stop_by.is_none() => {
            pending_resize = admission::resize(context, &worker, grant, spec, cluster);
            grant.applied_to(spec)
        }
        Some(grant) => grant.applied_to(spec),
        None => Cow::Borrowed(spec),
    };
    let mut pass = SyncPass {
        context,
        desired: &DesiredPod::new(&object, pod, &spec),
        cluster,
        memory,
        waiting: HashMap::new(),
        obstacle: None,
        is_queued: false,
        worker: &worker,
        cause,
        pending_resize,
        again: None,
    };
    if pass.pending_resize.as_ref().is_some_and(|why| why.reason == "Deferred") {
        pass.again_in(WHILE_RESIZE_WAITS);
    }
    let outcome = METRICS.time_sync(if is_ending { "kill" } else { "sync" }, pass.drive(stored)).await;
    if !pass.is_queued {
        pass.memory.ticket = None;
    }
    if matches!(&outcome, Err(Error::Runtime(status)) if status.code() == tonic::Code::Aborted) {
        pass.warn("FailedSync", "error determining status: the container runtime does not answer for this pod");
    }
    outcome?;
    Ok(pass.again.map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
}

fn find(context: &WorkerContext, uid: &Uid, known: Option<&Object>, cluster: &Snapshot) -> Option<Arc<Object>> {
    let is_it = |pod: &&Arc<Object>| pod.meta.uid == *uid;
    let local = context.static_pods.lock().values().find(is_it).cloned();
    local.or_else(|| match known {
        Some(known) => cluster.get(&known.key).filter(is_it).cloned(),
        None => cluster.all::<Pod>(None).find(is_it).filter(|pod| is_bound_here(context, pod)).cloned(),
    })
}

/// Stands in for a pod that was deleted while no kubelet ran. It wants no container, so all that it has are stopped.
fn nameless(uid: &Uid) -> Arc<Object> {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": uid}, "spec": {"containers": []}});
    Arc::new(Object::new(Key::of::<Pod>("", ""), Revision::default(), Object::encode(&pod)))
}

/// What the control plane has been told, which for a static pod is in its mirror.
fn stored_status<'a>(object: &'a Arc<Object>, cluster: &'a Snapshot) -> Option<&'a PodStatus> {
    let is_mirror = |stored: &&Arc<Object>| static_pods::mirrored_uid(stored).as_ref() == Some(&object.meta.uid);
    let stored = if static_pods::is_static(object) { cluster.get(&object.key).filter(is_mirror)? } else { object };
    stored.decoded::<Pod>().ok()?.status.as_ref()
}

impl SyncPass<'_> {
    async fn drive(&mut self, stored: Option<&PodStatus>) -> Result<()> {
        let mut mounted = false;
        for round in 0..MAX_ROUNDS {
            let previous = self.worker.status.lock().status.clone();
            let previous = previous.unwrap_or_else(|| Arc::new(stored.cloned().unwrap_or_default()));
            let observed = Arc::new(self.observe(&previous).await?);
            if round == 0 {
                self.follow_policies(&observed).await?;
            }
            self.decide_whether_to_stop(&observed, &previous);
            let stopping = self.memory.stop_by.is_some();
            if round == 0 && !stopping {
                // A new sandbox may take long, and until then the status must not claim the old one.
                let lost_sandbox = observed.live_sandbox().is_none() && previous.pod_ip.is_some();
                if previous.container_statuses.is_none() || lost_sandbox {
                    self.publish(&observed, &previous);
                }
                let may_mount = observed.live_sandbox().is_some() || self.may_start();
                mounted = may_mount && self.mount_volumes(&observed).await;
            }
            if !stopping && observed.live_sandbox().is_some() {
                // A limit cannot go below what the containers still have. It is tried again once they are resized.
                let _ = self.limit_pod().await;
            }

            let steps = plan(self.desired, &observed, self.memory.stop_by, Timestamp::now());
            self.waiting.clear();
            let starts_container = steps.iter().any(|step| matches!(step, SyncStep::Start { .. }));
            if mounted && starts_container {
                let isolation = self.isolation();
                if isolation != Isolation::Open && previous.pod_ip.as_ref() != self.addresses(&observed).first() {
                    self.publish(&observed, &previous);
                }
                mounted = self.await_policies(isolation, &observed).await;
            }
            let changed = self.take_all(steps, &observed, mounted).await;
            if !matches!(changed, Ok(true)) || round + 1 == MAX_ROUNDS {
                self.publish(&observed, &previous);
            }
            if !changed? {
                let is_quiet = stopping && observed.running().next().is_none();
                return if is_quiet { self.release(&observed).await } else { Ok(()) };
            }
        }
        self.again_in(Duration::ZERO);
        Ok(())
    }

    /// True if the runtime has changed. After a step that fails the others are still taken, but nothing is started.
    async fn take_all(&mut self, steps: Vec<SyncStep<'_>>, observed: &Observed, mounted: bool) -> Result<bool> {
        let mut changed = false;
        let mut failure = None;
        for step in steps {
            match self.take(step, observed, mounted && failure.is_none()).await {
                Ok(has_changed) => changed |= has_changed,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(changed), Err)
    }

    async fn observe(&mut self, previous: &PodStatus) -> Result<Observed> {
        let mut observed = Observed::read(&*self.context.runtime, self.desired.uid()).await?;
        observed.forget_cut_starts(|id| self.memory.probers.contains_key(id) || tells_of(previous, id));
        observed.recall(self.desired, previous, Timestamp::now());
        self.memory.stopped_sandboxes.retain(|id| observed.sandboxes.iter().any(|sandbox| sandbox.id == *id));
        for sandbox in &mut observed.sandboxes {
            sandbox.stopped = self.memory.stopped_sandboxes.contains(&sandbox.id);
        }
        self.memory.probers.retain(|id, _| observed.instances.iter().any(|instance| instance.id == *id));
        if let Some(sandbox) = observed.live_sandbox() {
            self.memory.addresses.clone_from(&sandbox.addresses);
        }
        let address = self.addresses(&observed).into_iter().next().unwrap_or_default();
        for instance in &mut observed.instances {
            let container_spec = self.desired.container_spec(&instance.name);
            if instance.is_running() && !self.memory.probers.contains_key(&instance.id) {
                let told = container_statuses(previous).find(|it| bare_id(it.container_id.as_deref()) == instance.id);
                let prober =
                    Prober::adopt(self.subject(container_spec, &instance.id, &address), instance.started, told);
                self.memory.probers.insert(instance.id.clone(), prober);
                if container_spec.is_some() {
                    self.link_log(&instance.name, instance.attempt, &instance.id);
                }
            }
            if let Some(prober) = self.memory.probers.get_mut(&instance.id) {
                instance.note = prober.note(instance.is_running());
            }
            if let Some(container_spec) = container_spec {
                self.read_last_words(container_spec, instance).await;
            }
        }
        Ok(observed)
    }

    fn publish(&mut self, observed: &Arc<Observed>, previous: &PodStatus) {
        let mut worker_status = self.worker.status.lock();
        worker_status.observed = observed.clone();
        if self.memory.gone {
            return;
        }
        let report = StatusInputs {
            desired: self.desired,
            observed,
            previous: worker_status.status.as_deref().unwrap_or(previous),
            waiting: &self.waiting,
            obstacle: self.obstacle.as_ref(),
            verdict: worker_status.verdict.as_ref(),
            pending_resize: self.pending_resize.as_ref(),
            stopping: self.memory.stop_by.is_some(),
            last_addresses: &self.memory.addresses,
            host: self.context.host.settings.address,
            now: Timestamp::now(),
        };
        let status = report.status();
        if report.previous.phase.as_deref() == Some("Pending") && status.phase.as_deref() == Some("Running") {
            let took = status.start_time.as_ref().map(|start| report.now.duration_since(start.0).as_secs_f64());
            took.into_iter().for_each(|seconds| METRICS.pod_start.observe(seconds));
        }
        worker_status.status = Some(Arc::new(status));
        self.context.report_wakes.wake(self.desired.object.key.clone());
    }

    pub fn addresses(&self, observed: &Observed) -> Vec<String> {
        match self.desired.on_host_network() {
            true => vec![self.context.host.settings.address.to_string()],
            false => observed.live_sandbox().map(|sandbox| sandbox.addresses.clone()).unwrap_or_default(),
        }
    }

    pub fn again_at(&mut self, at: Timestamp) {
        self.again = Some(self.again.map_or(at, |earlier| earlier.min(at)));
    }

    pub fn again_in(&mut self, wait: Duration) {
        self.again_at(Timestamp::now().checked_add(wait).unwrap_or(Timestamp::MAX));
    }

    pub fn notify(&self, event: Event) {
        if !self.memory.gone {
            self.context.api.notify(event, self.cause);
        }
    }

    pub fn warn(&self, reason: &str, message: impl Into<String>) {
        self.notify(Event::warning(self.desired.object, reason, message));
    }
}
