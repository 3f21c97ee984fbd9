//! Keeps the right pods running for a Job that has no verdict yet.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::JobSpec;
use serde_json::{Value, json};
use troupe_model::{Action, Json, Object, time};

use super::attempt::{INDEX, INDEX_FAILURES, JobPod, PodEnd, TRACKING_FINALIZER, is_indexed, waits_for_termination};
use super::tally::JobTally;
use crate::framework::{Context, Plan, SeenPod, pods};

const FIRST_BACKOFF_SECONDS: i64 = 10;
const MAX_BACKOFF_SECONDS: i64 = 600;
/// What a generated name keeps of its prefix.
const MAX_PREFIX_LENGTH: usize = 58;

pub struct PodManager<'a> {
    pub job: &'a Object,
    pub spec: &'a JobSpec,
    pub attempts: &'a [JobPod<'a>],
    pub tally: &'a JobTally<'a>,
}

impl<'a> PodManager<'a> {
    pub fn plan(&self, context: &Context<'a>, plan: &mut Plan) {
        let mut active = Vec::new();
        let mut surplus = Vec::new();
        let mut taken = BTreeSet::new();
        for attempt in self.attempts.iter().filter(|attempt| attempt.pod.is_active()) {
            let belongs = !is_indexed(self.spec) || attempt.index.is_some_and(|index| taken.insert(index));
            if belongs { &mut active } else { &mut surplus }.push(attempt.pod);
        }
        let wanted = self.wanted(active.len());
        if active.len() > wanted {
            pods::sort_for_removal(&mut active, &[]);
            surplus.extend(active.drain(..active.len() - wanted));
        }
        if !surplus.is_empty() {
            return self.delete_pods(surplus, plan);
        }
        // An adopted pod has no finalizer yet.
        for adopted in active.iter().map(|pod| pod.object).filter(|pod| !pod.meta.has_finalizer(TRACKING_FINALIZER)) {
            let finalizers: Vec<&str> =
                adopted.meta.finalizers.iter().map(|it| &**it).chain([TRACKING_FINALIZER]).collect();
            plan.act(Action::patch(adopted, json!({"metadata": {"finalizers": finalizers}})));
        }
        let lingering: Vec<_> =
            self.attempts.iter().filter(|it| it.is_terminating() && waits_for_termination(self.spec)).collect();
        taken.extend(lingering.iter().filter_map(|attempt| attempt.index));
        let missing = wanted.saturating_sub(active.len() + lingering.len()).min(pods::BURST);
        if missing > 0 && self.backed_off_until().is_none_or(|moment| plan.has_come(moment, context.now)) {
            self.create_pods(missing, &taken, context, plan);
        }
    }

    fn wanted(&self, active: usize) -> usize {
        let parallelism = i64::from(self.spec.parallelism.unwrap_or(1));
        let succeeded = self.tally.succeeded.total();
        let wanted = match self.spec.completions {
            _ if self.spec.suspend == Some(true) => 0,
            Some(completions) => parallelism.min(i64::from(completions) - succeeded),
            // The pods share a queue of work, and one success says that it is empty.
            None if succeeded > 0 => return active,
            None => parallelism,
        };
        wanted.try_into().unwrap_or_default()
    }

    /// These pods have done nothing wrong, so they lose their finalizer first and are never counted.
    fn delete_pods(&self, mut surplus: Vec<SeenPod>, plan: &mut Plan) {
        surplus.truncate(pods::BURST);
        for tracked in surplus.iter().filter(|pod| pod.object.meta.has_finalizer(TRACKING_FINALIZER)) {
            plan.act(Action::remove_finalizer(tracked.object, TRACKING_FINALIZER));
        }
        plan.then();
        surplus.into_iter().for_each(|pod| pods::delete(plan, self.job, pod));
    }

    /// The failures since the last success set the wait, unless each index backs off by itself.
    fn backed_off_until(&self) -> Option<Timestamp> {
        let successes = self.attempts.iter().filter(|attempt| attempt.end == Some(PodEnd::Succeeded));
        let last_success = successes.map(JobPod::ended_at).max();
        // A surplus pod is being deleted and has no finalizer.
        let failures = self.attempts.iter().filter(|it| it.went_wrong() && (it.is_tracked() || !it.pod.is_deleting()));
        let failures: Vec<_> = failures.map(JobPod::ended_at).filter(|ended| Some(*ended) > last_success).collect();
        let last = failures.iter().max().filter(|_| self.spec.backoff_limit_per_index.is_none())?;
        Some(retry_at(*last, failures.len() as i64))
    }

    fn create_pods(&self, missing: usize, taken: &BTreeSet<i64>, context: &Context<'a>, plan: &mut Plan) {
        let namespace = &self.job.key.namespace;
        let name = &self.job.key.name;
        let mut pod = pods::from_template(self.job, pods::template(self.job));
        pod.slot("metadata").push("finalizers", TRACKING_FINALIZER);
        if !is_indexed(self.spec) {
            for name in context.pod_names(namespace, format!("{name}-")).take(missing) {
                pods::create(plan, self.job, &name, pod.clone());
            }
            return;
        }
        let settled = self.tally.settled_indexes();
        let last_failures = last_failures(self.spec, self.attempts);
        let open =
            settled.gaps(self.spec.completions.unwrap_or_default().into()).filter(|index| !taken.contains(index));
        let is_due = |index: &i64| {
            last_failures
                .get(index)
                .is_none_or(|last| plan.has_come(retry_at(last.ended_at(), last.index_failures()), context.now))
        };
        for index in open.filter(is_due).take(missing).collect::<Vec<_>>() {
            let suffix = format!("-{index}-");
            let prefix = format!("{}{suffix}", &name[..name.floor_char_boundary(MAX_PREFIX_LENGTH - suffix.len())]);
            let mut pod = with_index(pod.clone(), name, index);
            pod.slot("metadata").set("generateName", prefix.as_str());
            if self.spec.backoff_limit_per_index.is_some() {
                let failures = last_failures.get(&index).map_or(0, |last| last.index_failures());
                pod.slot("metadata").slot("annotations").set(INDEX_FAILURES, failures.to_string());
            }
            if let Some(name) = context.pod_names(namespace, prefix).next() {
                pods::create(plan, self.job, &name, pod);
            }
        }
    }
}

/// With a limit for each index, the failed pods that have no successor yet. Only they know their index's failures.
pub fn last_failures<'a>(spec: &JobSpec, attempts: &'a [JobPod<'a>]) -> BTreeMap<i64, &'a JobPod<'a>> {
    let mut attempts: Vec<_> = attempts.iter().filter(|_| spec.backoff_limit_per_index.is_some()).collect();
    attempts.sort_by_key(|attempt| (attempt.index_failures(), attempt.end.is_none(), attempt.pod.object.meta.created));
    let mut last: BTreeMap<_, _> = attempts.into_iter().filter_map(|attempt| Some((attempt.index?, attempt))).collect();
    last.retain(|_, attempt| attempt.went_wrong());
    last
}

fn retry_at(failed: Timestamp, failures: i64) -> Timestamp {
    time::after(failed, (FIRST_BACKOFF_SECONDS << (failures - 1).clamp(0, 16)).min(MAX_BACKOFF_SECONDS))
}

fn with_index(mut pod: Value, job: &str, index: i64) -> Value {
    const VARIABLE: &str = "JOB_COMPLETION_INDEX";
    for place in ["labels", "annotations"] {
        pod.slot("metadata").slot(place).set(INDEX, index.to_string());
    }
    let spec = pod.slot("spec");
    spec.set("hostname", format!("{job}-{index}"));
    let source = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": format!("metadata.labels['{INDEX}']")}});
    for list in ["initContainers", "containers"] {
        for container in spec.items_mut(list) {
            if container["env"].items().iter().all(|variable| variable["name"] != VARIABLE) {
                container.push("env", json!({"name": VARIABLE, "valueFrom": source}));
            }
        }
    }
    pod
}
