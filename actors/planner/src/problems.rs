//! What somebody should know before making the change. A trouble that is there already, and is left alone, is not told.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use k8s_openapi::Resource as _;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{
    Namespace, Node, PersistentVolume, PersistentVolumeClaim, ReplicationController, Secret, Service,
};
use k8s_openapi::api::networking::v1::Ingress;
use troupe_history::diagnosis::{Examiner, Severity, Trouble, named};
use troupe_history::node_findings;
use troupe_model::plan::{Disruption, PlannedProblem, ProblemReason, Reference};
use troupe_model::pod::Pod;
use troupe_model::{Delta, Json, Key, Object, Status, pod, time};

use crate::changes::update;
use crate::drain::belongs_to_its_node;
use crate::outcome::{Outcome, ends};

/// The end is examined this much later, when nothing counts as being under way any more.
const AFTERMATH_SECONDS: i64 = 60;
/// Verdicts are given on so many pods, for so many nodes.
const MAX_VERDICTS: usize = 16;
const MAX_NODES: usize = 100;

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<PlannedProblem>,
    /// What waits for somebody else's controller.
    pub notes: BTreeSet<String>,
}

struct Search<'a> {
    outcome: &'a Outcome,
    before: Examiner<'a>,
    after: Examiner<'a>,
    findings: Findings,
}

pub fn find(outcome: &Outcome, deltas: &[Delta]) -> Findings {
    let may_get = |key: &Key| outcome.may_get(key);
    let later = time::after(outcome.fork.now(), AFTERMATH_SECONDS);
    let [before, after] = [&outcome.before, outcome.fork.cluster()].map(|it| Examiner::new(it, later, &may_get));
    let mut search = Search { outcome, before, after, findings: Findings::default() };
    for (object, status) in &outcome.refusals {
        search.push(object.clone(), ProblemReason::Refused, format!("is refused: {}", explained(status)));
    }
    for delta in deltas {
        search.lost_data(delta);
        ends(delta).0.into_iter().for_each(|deleted| search.disruption(deleted));
    }
    if let Some(exhausted) = outcome.exhausted {
        let plan = Reference { kind: "Plan".into(), ..Reference::default() };
        search.push(plan, ProblemReason::Unsettled, format!("is incomplete: {exhausted}. Plan a part at a time"));
    } else {
        search.troubles(deltas);
    }
    search.findings.problems.sort_by(|one, other| (one.reason, &one.object).cmp(&(other.reason, &other.object)));
    search.findings
}

/// A budget's name is only among the causes.
fn explained(status: &Status) -> String {
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let budgets = causes.filter(|cause| cause.reason == "DisruptionBudget").map(|cause| cause.message.as_str());
    Vec::from_iter(std::iter::once(status.message.as_str()).chain(budgets)).join(" ")
}

impl Search<'_> {
    fn push(&mut self, object: Reference, reason: ProblemReason, message: String) {
        self.findings.problems.push(PlannedProblem { object, reason, message, nodes: Vec::new() });
    }

    /// Of an object that the user may not get, only the kind and `gist` are told.
    fn tell(&mut self, object: &Object, reason: ProblemReason, message: String, gist: &str) {
        let reference = Reference::to(object);
        if self.outcome.may_get(&object.key) {
            return self.push(reference, reason, message);
        }
        let nameless = Reference { namespace: String::new(), name: String::new(), ..reference };
        self.push(nameless, reason, format!("that you may not read {gist}"));
    }

    fn lost_data(&mut self, delta: &Delta) {
        let Some(volume) = delta.before.as_ref().filter(|it| it.key.is::<PersistentVolume>()) else { return };
        let last = delta.after.as_ref().filter(|after| after.meta.uid == volume.meta.uid);
        let phase = |volume: &Object| volume.field(&["status", "phase"]);
        let is_reclaimed = last.unwrap_or(volume).field(&["spec", "persistentVolumeReclaimPolicy"]) == "Delete";
        let was_doomed =
            phase(volume) == "Released" && volume.field(&["spec", "persistentVolumeReclaimPolicy"]) == "Delete";
        let is_released = last.is_none_or(|last| phase(last) == "Released");
        let claim = volume.field(&["spec", "claimRef"]);
        if is_reclaimed && is_released && !was_doomed && claim["uid"].is_string() {
            let claim =
                self.outcome.before.find::<PersistentVolumeClaim>(claim["namespace"].text(), claim["name"].text());
            let message = format!("loses its data: the volume {} is deleted", volume.key.name);
            self.tell(claim.unwrap_or(volume), ProblemReason::DataDeleted, message, "loses its data");
        }
    }

    fn disruption(&mut self, pod: &Arc<Object>) {
        let Some(disruption) = self.outcome.disruption_of(pod) else { return };
        let message = format!("is {} on {}", disruption.name(), pod.field(&["spec", "nodeName"]).text());
        if disruption == Disruption::Preempted {
            // A workload that raises its own priority may well replace its own pods so.
            if !self.outcome.lineage(pod).skip(1).any(|owner| self.is_changed(owner)) {
                let message = format!("{message}, to make room for a pod of higher priority");
                self.tell(pod, ProblemReason::Preempted, message, "is preempted");
            }
        } else if pod.meta.controller().is_none() && !pod.decoded().is_ok_and(pod::is_finished) {
            let message = format!("{message}, and has no controller that would make it again");
            self.tell(pod, ProblemReason::NotReplaced, message, "is taken away for good");
        }
    }

    /// Whether the proposal makes the object, or asks something else of it.
    fn is_changed(&self, object: &Arc<Object>) -> bool {
        let Outcome { before, fork, proposed, .. } = self.outcome;
        let [before, after] = [before, fork.cluster()].map(|cluster| cluster.get(&object.key).cloned());
        let delta = Delta { key: object.key.clone(), revision: object.revision, before, after };
        proposed.contains(&object.key) && (ends(&delta) != (None, None) || update(self.outcome, &delta).is_some())
    }

    fn troubles(&mut self, deltas: &[Delta]) {
        let outcome = self.outcome;
        let cluster = outcome.fork.cluster();
        for (pod, status) in &outcome.blocked {
            let message = format!("stalls the drain: {}", explained(status));
            self.tell(pod, ProblemReason::DrainBlocked, message, "stalls the drain");
        }
        let mut suspects = BTreeMap::new();
        let mut routed = HashSet::new();
        for delta in deltas {
            let key = &delta.key;
            // What a Deployment's ReplicaSet or a CronJob's Job lacks is told of the former.
            let lineage = delta.sides().last().into_iter().flat_map(|object| outcome.lineage(object));
            let top = lineage.filter(|it| !it.key.is::<Pod>() && is_judged(it)).last();
            let own = delta.after.as_ref().filter(|it| it.key.is::<Pod>() || it.key.is::<PersistentVolumeClaim>());
            let ingresses = (key.is::<Service>() || key.is::<Secret>()) && routed.insert(&key.namespace);
            let ingresses = ingresses.then(|| cluster.all::<Ingress>(Some(&key.namespace))).into_iter().flatten();
            let present = top.into_iter().chain(own).chain(ingresses).filter_map(|object| cluster.get(&object.key));
            suspects.extend(present.map(|object| (&object.key, object)));
        }
        suspects.values().for_each(|object| self.examine(object));
        let told = BTreeSet::from_iter(self.findings.problems.iter().map(|it| it.object.clone()));
        for (key, status) in outcome.fork.failures().filter(|(_, status)| matches!(status.code, 400 | 403 | 422 | 500))
        {
            let is_told = |object: &Arc<Object>| told.contains(&Reference::to(object));
            let is_touched = |object: &Arc<Object>| outcome.before.get(&object.key) != Some(object);
            let failing =
                cluster.get(key).filter(|it| outcome.lineage(it).any(is_touched) && !outcome.lineage(it).any(is_told));
            if let Some(object) = failing.filter(|object| !is_workload(object)) {
                let message = format!("has its controller refused: {}", explained(status));
                self.tell(object, ProblemReason::Refused, message, "has its controller refused");
            }
        }
    }

    fn examine(&mut self, object: &Arc<Object>) {
        let Some(trouble) = self.after.examine(object).filter(|it| self.concerns(object, it)) else { return };
        let earlier = self.outcome.before.get(&object.key).filter(|earlier| earlier.meta.uid == object.meta.uid);
        let was = earlier.map(|earlier| self.before.examine(earlier));
        let is_service = object.key.is::<Service>();
        let is_as_before = was.as_ref().and_then(Option::as_ref).is_some_and(|was| {
            (is_service && was.severity != Severity::Transient)
                || (was.reason == trouble.reason && was.root.key == trouble.root.key)
        });
        if is_as_before && !self.is_changed(object) {
            return;
        }
        let was_serving = is_service && was.is_some_and(|trouble| trouble.is_none());
        let evidence = trouble.evidence.first().map(|text| format!(": {}", text.trim_end_matches('.')));
        let message = format!("{}{}", trouble.message(), evidence.unwrap_or_default());
        // Nobody else is going to bring a volume that has no class, or to take away a claim's pods.
        let is_hopeless = matches!(&*trouble.reason, "NoVolume" | "InUse");
        let is_awaited = trouble.severity == Severity::Transient && !is_hopeless;
        let reason = reason(object, &trouble);
        match trouble.severity {
            _ if was_serving && reason == ProblemReason::NoEndpoints && !is_awaited => {}
            Severity::Intended => return,
            _ if is_awaited || trouble.reason == "Paused" => {
                let is_visible = self.outcome.may_get(&object.key) && !object.key.is::<Pod>()
                    || self.outcome.proposed.contains(&object.key);
                let note = || format!("{} {message}. What follows is not foreseen.", named(object));
                return self.findings.notes.extend(is_visible.then(note));
            }
            _ => {}
        }
        self.tell(object, reason, message, "is left unwell");
    }

    /// Some troubles are only what was asked for, or are told of another object.
    fn concerns(&self, object: &Arc<Object>, trouble: &Trouble) -> bool {
        let key = &object.key;
        if key.is::<Pod>() {
            let is_bare = object.meta.controller().is_none();
            let is_unplaced = object.field(&["spec", "nodeName"]).is_null();
            let is_told = self.outcome.disruption_of(object).is_some() || belongs_to_its_node(object) && !is_unplaced;
            !is_told && (is_bare || is_unplaced)
        } else if key.is::<DaemonSet>() && self.outcome.lost.contains(&trouble.root.key) {
            false
        } else {
            !is_workload(object) || object.meta.is_deleting() || is_short(object)
        }
    }
}

fn is_workload(object: &Object) -> bool {
    let key = &object.key;
    key.is::<Deployment>()
        || key.is::<ReplicaSet>()
        || key.is::<ReplicationController>()
        || key.is::<StatefulSet>()
        || key.is::<DaemonSet>()
        || key.is::<Job>()
}

/// Of any other kind, the status is written by someone who does not run in the fork.
fn is_judged(object: &Arc<Object>) -> bool {
    let key = &object.key;
    let is_going = object.meta.is_deleting() && !key.is::<Node>();
    is_workload(object) || key.is::<Service>() || key.is::<Ingress>() || key.is::<Namespace>() || is_going
}

/// A workload that has all its pods is well, even if one that it has replaced cannot be cleared away.
fn is_short(workload: &Object) -> bool {
    let status = workload.field(&["status"]);
    let count = |field: &str| status[field].integer();
    if workload.key.is::<Job>() {
        return count("ready") == 0 || count("ready") < count("active") || !status["conditions"].items().is_empty();
    } else if workload.key.is::<DaemonSet>() {
        return count("numberReady") < count("desiredNumberScheduled") || !status["conditions"].items().is_empty();
    }
    let has_old_pods = workload.key.is::<Deployment>() && count("updatedReplicas") < count("replicas");
    has_old_pods || count("readyReplicas") < workload.field(&["spec", "replicas"]).integer()
}

fn reason(object: &Object, trouble: &Trouble) -> ProblemReason {
    let key = &object.key;
    match &*trouble.reason {
        _ if object.meta.is_deleting() => ProblemReason::Stalled,
        _ if key.is::<Pod>() || key.is::<PersistentVolumeClaim>() => ProblemReason::Pending,
        "LoadBalancerPending" | "PortMissing" => ProblemReason::Unwell,
        _ if key.is::<Service>() => ProblemReason::NoEndpoints,
        "FailedCreate" => ProblemReason::Refused,
        _ if is_workload(object) => ProblemReason::Stalled,
        _ => ProblemReason::Unwell,
    }
}

/// Verdicts quote nodes' labels and taints, so they are for those who may list nodes.
pub fn add_verdicts(outcome: &mut Outcome, problems: &mut [PlannedProblem], settings: &troupe_scheduler::Settings) {
    if !outcome.may("list", &Key::of::<Node>("", "")) {
        return;
    }
    let cluster = outcome.fork.cluster().clone();
    let mut owners = HashSet::new();
    let pending = problems.iter_mut().filter(|it| it.reason == ProblemReason::Pending && it.object.kind == Pod::KIND);
    let pending = pending.filter_map(|it| Some((cluster.find::<Pod>(&it.object.namespace, &it.object.name)?, it)));
    let firsts = pending.filter(|(pod, _)| owners.insert(pod.meta.controller().map_or(&pod.meta.uid, |it| &it.uid)));
    for (pod, problem) in firsts.take(MAX_VERDICTS) {
        if let Some(mut verdicts) = outcome.fork.scheduler().and_then(|it| it.verdicts(&pod.key, settings).ok()) {
            verdicts.nodes.truncate(MAX_NODES);
            problem.nodes = node_findings(verdicts.nodes);
        }
    }
}
