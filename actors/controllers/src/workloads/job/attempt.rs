//! One pod of a Job, and what its end means for the Job.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{JobSpec, PodFailurePolicyRule};
use k8s_openapi::api::core::v1::ContainerStatus;
use troupe_model::pod::Pod;
use troupe_model::{pod, time};

use crate::framework::SeenPod;

/// Keeps a pod until its Job has counted it.
pub const TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
pub const INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

#[derive(Clone, Debug, PartialEq)]
pub enum PodEnd {
    Succeeded,
    Failed,
    /// The failure policy does not hold it against the Job.
    Ignored,
    FailsIndex,
    /// With the reason.
    FailsJob(String),
}

pub struct JobPod<'a> {
    pub pod: SeenPod<'a>,
    /// `None` if the Job has no indexes, or none like this pod's.
    pub index: Option<i64>,
    pub end: Option<PodEnd>,
}

impl<'a> JobPod<'a> {
    pub fn of(pod: SeenPod<'a>, job: &JobSpec) -> Self {
        let end = match pod::phase(pod.pod) {
            "Succeeded" => Some(PodEnd::Succeeded),
            "Failed" => Some(judge(pod, job)),
            _ => (pod.is_deleting() && !waits_for_termination(job)).then_some(PodEnd::Failed),
        };
        let indexes = 0..job.completions.filter(|_| is_indexed(job)).unwrap_or_default().into();
        let index = pod.pod.annotation(INDEX).and_then(|index| index.parse().ok());
        Self { pod, index: index.filter(|index| indexes.contains(index)), end }
    }

    pub fn uid(&self) -> &'a str {
        &self.pod.object.meta.uid
    }

    pub fn is_tracked(&self) -> bool {
        self.pod.object.meta.has_finalizer(TRACKING_FINALIZER)
    }

    pub fn is_terminating(&self) -> bool {
        self.pod.is_deleting() && !self.pod.is_finished()
    }

    /// Whether it failed, even if that is not held against the Job.
    pub fn went_wrong(&self) -> bool {
        self.end.as_ref().is_some_and(|end| *end != PodEnd::Succeeded)
    }

    pub fn counts_as_failed(&self) -> bool {
        self.went_wrong() && self.end != Some(PodEnd::Ignored)
    }

    /// The failures of its index, up to and with this pod.
    pub fn index_failures(&self) -> i64 {
        let earlier: Option<u32> = self.pod.pod.annotation(INDEX_FAILURES).and_then(|it| it.parse().ok());
        i64::from(earlier.unwrap_or_default()) + i64::from(self.counts_as_failed())
    }

    pub fn restarts(&self) -> i64 {
        containers(self.pod.pod).map(|container| i64::from(container.restart_count)).sum()
    }

    pub fn ended_at(&self) -> Timestamp {
        let exits =
            containers(self.pod.pod).filter_map(|it| it.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
        let grace = self.pod.pod.deletion_grace_seconds.unwrap_or_default();
        let deleted = self.pod.object.meta.deleted.map(|deadline| time::after(deadline, grace.saturating_neg()));
        exits.map(|exit| exit.0).max().or(deleted).unwrap_or(self.pod.object.meta.created)
    }
}

pub fn is_indexed(job: &JobSpec) -> bool {
    job.completion_mode.as_deref() == Some("Indexed")
}

/// Whether a deleted pod holds its place until it has really stopped.
pub fn waits_for_termination(job: &JobSpec) -> bool {
    job.pod_replacement_policy.as_deref() == Some("Failed") || job.pod_failure_policy.is_some()
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.container_statuses.iter().chain(&status.init_container_statuses).flatten())
}

/// The first rule of the failure policy that matches decides.
fn judge(pod: SeenPod, job: &JobSpec) -> PodEnd {
    let mut rules = job.pod_failure_policy.iter().flat_map(|policy| &policy.rules).enumerate();
    let Some((place, rule, what)) = rules.find_map(|(place, rule)| Some((place, rule, matched(rule, pod)?))) else {
        return PodEnd::Failed;
    };
    match rule.action.as_str() {
        "Ignore" => PodEnd::Ignored,
        "FailIndex" => PodEnd::FailsIndex,
        "FailJob" => PodEnd::FailsJob(format!("{what} matching FailJob rule at index {place}")),
        _ => PodEnd::Failed,
    }
}

/// What about the pod matches `rule`, in words.
fn matched(rule: &PodFailurePolicyRule, seen: SeenPod) -> Option<String> {
    let name = format!("{}/{}", seen.object.key.namespace, seen.name());
    if let Some(codes) = &rule.on_exit_codes {
        let mut named =
            containers(seen.pod).filter(|it| codes.container_name.as_ref().is_none_or(|only| *only == it.name));
        return named.find_map(|container| {
            let code = container.state.as_ref()?.terminated.as_ref()?.exit_code;
            let matches = code != 0 && codes.values.contains(&code) == (codes.operator == "In");
            matches.then(|| format!("Container {} for pod {name} failed with exit code {code}", container.name))
        });
    }
    let mut patterns = rule.on_pod_conditions.iter().flatten();
    let found = patterns.find(|it| pod::condition(seen.pod, &it.type_).is_some_and(|held| held.status == it.status))?;
    Some(format!("Pod {name} has condition {}", found.type_))
}
