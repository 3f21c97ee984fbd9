//! StatefulSets: pods with fixed names and their own volumes, started in order and replaced in reverse.

mod pvcs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use k8s_openapi::api::apps::v1::{ControllerRevision, StatefulSet, StatefulSetSpec};
use k8s_openapi::api::core::v1::{ContainerStatus, PersistentVolumeClaim};
use troupe_model::pod::Pod;
use troupe_model::{Action, Delta, Json, Key, Object, Snapshot, pod};

use self::pvcs::SetPvcs;
use super::history::{self, Naming, REVISION_LABEL, Revisions};
use super::template::{self, MAX_LABEL_LENGTH};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, SeenPod, Watch, ownership, pods, wake};

/// Its pods are labelled with the whole name of their revision.
const NAMING: Naming = Naming { hash_label: "controller.kubernetes.io/hash", max_length: MAX_LABEL_LENGTH };

pub const CONTROLLER: Controller = Controller::of_objects(
    "statefulset-controller",
    &[
        Watch::on::<StatefulSet>(wake::itself),
        Watch::on::<Pod>(pods::claimants::<StatefulSet>),
        Watch::on::<Pod>(vacated),
        Watch::on::<ControllerRevision>(ownership::claimants::<StatefulSet>),
        Watch::on::<PersistentVolumeClaim>(pvcs::users),
    ],
    decide,
)
.reporting();

/// The set that may be waiting for the name of a pod that was not its own.
fn vacated(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let stem = delta.key.name.rsplit_once('-').filter(|_| delta.after.is_none());
    let set = stem.and_then(|(stem, _)| cluster.find::<StatefulSet>(&delta.key.namespace, stem));
    set.map(|set| set.key.clone()).into_iter().collect()
}

struct StatefulSetSync<'a> {
    object: &'a Object,
    spec: &'a StatefulSetSpec,
    ordinals: Range<i64>,
    members: BTreeMap<i64, Replica<'a>>,
    /// The version that the last finished rollout left, and the one to move to.
    current: &'a Object,
    latest: &'a Object,
}

#[derive(Clone, Copy)]
struct Replica<'a> {
    pod: SeenPod<'a>,
    available: bool,
}

impl Replica<'_> {
    fn is_healthy(self) -> bool {
        self.available && self.pod.is_active()
    }

    /// For a pod that is not ready: whether its containers all run, and it has been ready since they started.
    fn has_served(self) -> bool {
        let lapsed = pod::condition(self.pod.pod, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
        let containers = self.pod.pod.status.as_ref().and_then(|status| status.container_statuses.as_ref());
        let started = |it: &ContainerStatus| Some(it.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0);
        lapsed.zip(containers).is_some_and(|(lapsed, containers)| {
            containers.iter().all(|container| started(container).is_some_and(|started| started < lapsed.0))
        })
    }

    fn runs(self, revision: &Object) -> bool {
        self.pod.object.meta.labels.get(REVISION_LABEL) == Some(&revision.key.name)
    }
}

/// What is to become of one ordinal.
#[derive(Clone, Copy)]
enum OrdinalStep<'a> {
    Create(i64),
    Delete(SeenPod<'a>),
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let typed: &StatefulSet = object.decoded()?;
    let Some(spec) = &typed.spec else { return Ok(()) };
    let pods = ownership::adopt_pods::<StatefulSet>(object, context, plan, |pod| ordinal(object, pod).is_some())?;
    let history = Revisions::of::<StatefulSet>(object, NAMING, context, plan)?;
    let (Some(pods), Some(history)) = (pods, history) else { return Ok(()) };

    let start = i64::from(spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or_default());
    let current = typed.status.as_ref().and_then(|status| status.current_revision.as_deref());
    let current = history.earlier.iter().find(|revision| current == Some(&revision.key.name));
    let members = pods.into_iter().filter_map(|pod| {
        let available = pod.is_available(spec.min_ready_seconds, context.now, plan);
        Some((ordinal(object, pod.object)?, Replica { pod, available }))
    });
    let set = StatefulSetSync {
        object,
        spec,
        ordinals: start..start + i64::from(spec.replicas.unwrap_or(1)),
        members: members.collect(),
        current: current.unwrap_or(&history.latest),
        latest: history.latest,
    };
    if !object.meta.is_deleting() {
        let in_use = |revision: &Object| revision == set.current || set.members.values().any(|it| it.runs(revision));
        history.prune(spec.revision_history_limit, in_use, plan);
        set.act(context, plan)?;
    }
    plan.status = set.report(context);
    Ok(())
}

fn ordinal(set: &Object, pod: &Object) -> Option<i64> {
    let digits = pod.key.name.strip_prefix(&*set.key.name)?.strip_prefix('-')?;
    digits.parse::<u32>().ok().filter(|number| number.to_string() == digits).map(i64::from)
}

impl<'a> StatefulSetSync<'a> {
    fn act(&self, context: &Context, plan: &mut Plan) -> PlanResult {
        let pvcs = SetPvcs::of(self.object, self.spec);
        for (ordinal, member) in &self.members {
            let wanted = self.ordinals.contains(ordinal);
            pvcs.retain(member.pod, wanted, context, plan)?;
            if wanted && pod::phase(member.pod.pod) == "Pending" && !member.pod.is_deleting() {
                pvcs.provide(member.pod.name(), context, plan)?;
            }
        }
        let mut moves = Vec::new();
        for next in self.moves() {
            if !matches!(next, OrdinalStep::Create(ordinal) if !pvcs.provide(&self.pod_name(ordinal), context, plan)?) {
                moves.push(next);
            }
        }
        plan.then();
        for next in moves {
            let (verb, done, failed, name, step) = match next {
                OrdinalStep::Create(ordinal) => (
                    "create",
                    "SuccessfulCreate",
                    "FailedCreate",
                    self.pod_name(ordinal),
                    plan.act(self.create(ordinal, &pvcs)),
                ),
                OrdinalStep::Delete(pod) => {
                    ("delete", "SuccessfulDelete", "FailedDelete", pod.name().into(), plan.delete(pod.object))
                }
            };
            let what = format!("{verb} Pod {name} in StatefulSet {}", self.object.key.name);
            step.on_success(self.object, done, format!("{what} successful"));
            step.on_failure(self.object, failed, format!("{what} failed error"));
        }
        Ok(())
    }

    /// Filling the ordinals comes first, then removing the surplus, then updating. In order, each waits for the last.
    fn moves(&self) -> Vec<OrdinalStep<'a>> {
        let ordered = self.spec.pod_management_policy.as_deref() != Some("Parallel");
        let mut moves = Vec::new();
        for ordinal in self.ordinals.clone() {
            let member = self.members.get(&ordinal);
            match member {
                None => moves.push(OrdinalStep::Create(ordinal)),
                Some(Replica { pod, .. }) if pod.is_finished() && !pod.is_deleting() => {
                    moves.push(OrdinalStep::Delete(*pod))
                }
                Some(member) if ordered && self.is_stuck(ordinal, *member) => {
                    moves.push(OrdinalStep::Delete(member.pod))
                }
                Some(_) => {}
            }
            if moves.len() >= pods::BURST || (ordered && !member.is_some_and(|member| member.is_healthy())) {
                return moves;
            }
        }
        let mut surplus =
            self.members.iter().rev().filter(|(ordinal, _)| !self.ordinals.contains(ordinal)).map(|(_, it)| it);
        if !ordered {
            moves.extend(
                surplus.filter(|it| !it.pod.is_deleting()).take(pods::BURST).map(|it| OrdinalStep::Delete(it.pod)),
            );
        } else if let Some(last) = surplus.next() {
            // An unhealthy pod goes only if it is the one unhealthy pod: a quorum may be at stake.
            let may_go = !last.pod.is_deleting() && (last.is_healthy() || surplus.all(|other| other.is_healthy()));
            return may_go.then_some(OrdinalStep::Delete(last.pod)).into_iter().collect();
        }
        if self.rolls() {
            // A pod that is down is seen to first, so that an update never takes a second one down.
            let staged = || (self.partition()..self.ordinals.end).rev().map(|ordinal| self.members.get(&ordinal));
            let down = staged().find(|member| !member.is_some_and(|it| it.is_healthy()));
            let next = down.unwrap_or_else(|| staged().flatten().find(|member| !member.runs(self.latest)));
            moves.extend(
                next.filter(|it| it.pod.is_active() && !it.runs(self.latest)).map(|it| OrdinalStep::Delete(it.pod)),
            );
        }
        moves
    }

    /// Whether the set would wait in vain for a pod that an update is to replace anyway. It is down, so nothing is lost.
    ///
    /// One that has served on the current version may well come back, and keeps its turn. While a pod of the latest
    /// version is down too, that version may be no better.
    fn is_stuck(&self, ordinal: i64, member: Replica) -> bool {
        let is_due = self.rolls() && ordinal >= self.partition() && !member.runs(self.latest);
        let may_come_back = member.runs(self.current) && member.has_served();
        is_due
            && member.pod.is_active()
            && !member.pod.is_ready()
            && !may_come_back
            && self.members.values().all(|other| other.is_healthy() || !other.runs(self.latest))
    }

    fn rolls(&self) -> bool {
        self.spec.update_strategy.as_ref().is_none_or(|strategy| strategy.type_.as_deref() != Some("OnDelete"))
    }

    /// The lowest ordinal that is to run the latest version.
    fn partition(&self) -> i64 {
        let partition = self.spec.update_strategy.as_ref().and_then(|it| it.rolling_update.as_ref()?.partition);
        self.ordinals.start + i64::from(partition.unwrap_or_default())
    }

    fn pod_name(&self, ordinal: i64) -> String {
        format!("{}-{ordinal}", self.object.key.name)
    }

    fn create(&self, ordinal: i64, pvcs: &SetPvcs) -> Action {
        let name = self.pod_name(ordinal);
        let host_name = template::suffixed(&self.object.key.name, &ordinal.to_string(), MAX_LABEL_LENGTH);
        let revision = if ordinal < self.partition() { self.current } else { self.latest };
        let mut pod = pods::from_template(self.object, history::template_of(revision));
        let labels = pod.slot("metadata").slot("labels");
        labels.set(REVISION_LABEL, revision.key.name.as_str());
        labels.set("statefulset.kubernetes.io/pod-name", host_name.as_str());
        labels.set("apps.kubernetes.io/pod-index", ordinal.to_string());
        let spec = pod.slot("spec");
        spec.set("hostname", host_name);
        spec.set("subdomain", self.spec.service_name.as_deref().filter(|service| !service.is_empty()));
        pvcs.mount(&name, spec);
        Action::create(Key::of::<Pod>(&self.object.key.namespace, &name), pod)
    }

    fn report(&self, context: &Context) -> Option<Action> {
        let count = |counts: &dyn Fn(Replica) -> bool| self.members.values().filter(|member| counts(**member)).count();
        let running = |revision| count(&|member| member.runs(revision) && !member.pod.is_deleting());
        let ready = count(&|member| member.pod.is_ready());
        let wanted = usize::try_from(self.ordinals.end - self.ordinals.start).unwrap_or_default();
        let finished = [self.members.len(), ready, running(self.latest)] == [wanted; 3];
        let current = if finished { self.latest } else { self.current };

        let mut report = Report::of(self.object, context.now);
        report.observe_generation();
        report.set("replicas", self.members.len());
        report.set("availableReplicas", count(&|member| member.available));
        report.count("readyReplicas", ready);
        report.count("currentReplicas", running(current));
        report.count("updatedReplicas", running(self.latest));
        report.set("currentRevision", current.key.name.as_str());
        report.set("updateRevision", self.latest.key.name.as_str());
        report.set("collisionCount", report.get("collisionCount").integer());
        report.note(context.refusal());
        report.action()
    }
}
