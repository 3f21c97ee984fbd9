//! Counts each ended pod exactly once, though pods get deleted and controllers crash, and says how the Job ends.
//!
//! A pod's UID is first stored among the Job's uncounted pods. Only then does the pod lose its finalizer, and only
//! then does its UID turn into a number.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{JobSpec, JobStatus};
use troupe_model::time;

use super::attempt::{JobPod, PodEnd, is_indexed};
use super::indexes::Indexes;
use crate::framework::Plan;
use troupe_model::Condition;

pub const FAILURE_TARGET: &str = "FailureTarget";
pub const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";

/// The pods that ended in one way.
pub struct Count<'a> {
    pub counted: i64,
    pub uncounted: Vec<&'a str>,
}

impl<'a> Count<'a> {
    fn new(counted: Option<i32>, stored: &[String], tracked: &[&JobPod<'a>], is_new: impl Fn(&JobPod) -> bool) -> Self {
        let is_stored = |attempt: &JobPod| stored.iter().any(|uid| uid == attempt.uid());
        let (mut uncounted, others): (Vec<&JobPod>, Vec<_>) = tracked.iter().partition(|attempt| is_stored(attempt));
        let counted = i64::from(counted.unwrap_or_default()) + stored.len().saturating_sub(uncounted.len()) as i64;
        uncounted.extend(others.into_iter().filter(|attempt| is_new(attempt)));
        Self { counted, uncounted: uncounted.into_iter().map(JobPod::uid).collect() }
    }

    pub fn total(&self) -> i64 {
        self.counted + self.uncounted.len() as i64
    }
}

pub struct JobTally<'a> {
    pub succeeded: Count<'a>,
    pub failed: Count<'a>,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// The ended pods that still have their finalizer, and that the stored status fully accounts for.
    pub recorded: Vec<&'a JobPod<'a>>,
}

impl<'a> JobTally<'a> {
    pub fn of(spec: &JobSpec, status: &JobStatus, attempts: &'a [JobPod<'a>]) -> Self {
        let uncounted = status.uncounted_terminated_pods.clone().unwrap_or_default();
        let [successes, failures] = [uncounted.succeeded, uncounted.failed].map(Option::unwrap_or_default);
        let is_stored = |attempt: &JobPod| successes.iter().chain(&failures).any(|uid| uid == attempt.uid());
        let tracked: Vec<_> = attempts.iter().filter(|attempt| attempt.end.is_some() && attempt.is_tracked()).collect();
        // Pods that are stopped because the Job has succeeded have not failed.
        let won = stored_verdict(status).is_some_and(|verdict| verdict.name == SUCCESS_CRITERIA_MET);
        let is_failure = |it: &JobPod| it.counts_as_failed() && !won && it.index.is_some() == is_indexed(spec);
        let is_success = |it: &JobPod| it.end == Some(PodEnd::Succeeded) && !is_indexed(spec);

        let completions = spec.completions.unwrap_or_default().into();
        let [was_completed, was_failed] = [&status.completed_indexes, &status.failed_indexes]
            .map(|text| Indexes::parse(text.as_deref(), completions));
        let mut completed_indexes = was_completed.clone();
        let mut failed_indexes = was_failed.clone();
        for index in tracked.iter().filter(|it| it.end == Some(PodEnd::Succeeded)).filter_map(|it| it.index) {
            if !was_failed.contains(index) {
                completed_indexes.insert(index);
            }
        }
        let is_last_try = |it: &JobPod| {
            let spent = |limit: i32| it.end == Some(PodEnd::FailsIndex) || it.index_failures() > limit.into();
            is_failure(it) && spec.backoff_limit_per_index.is_some_and(spent)
        };
        for index in tracked.iter().filter(|it| is_last_try(it)).filter_map(|it| it.index) {
            if !completed_indexes.contains(index) {
                failed_indexes.insert(index);
            }
        }

        let mut succeeded = Count::new(status.succeeded, &successes, &tracked, |it| is_success(it) && !is_stored(it));
        let failed = Count::new(status.failed, &failures, &tracked, |it| is_failure(it) && !is_stored(it));
        if is_indexed(spec) {
            succeeded.counted = completed_indexes.count();
        }
        let is_recorded = |it: &&JobPod| {
            let has_news = |index| {
                completed_indexes.contains(index) != was_completed.contains(index)
                    || failed_indexes.contains(index) != was_failed.contains(index)
            };
            (is_stored(it) || !(is_success(it) || is_failure(it))) && !it.index.is_some_and(has_news)
        };
        let recorded = tracked.into_iter().filter(is_recorded).collect();
        Self { succeeded, failed, completed_indexes, failed_indexes, recorded }
    }

    /// The indexes that need no more pods.
    pub fn settled_indexes(&self) -> Indexes {
        self.completed_indexes.union(&self.failed_indexes)
    }

    /// Whether the Job has now failed or succeeded. `started` is when its deadline began to run, if it is running.
    pub fn verdict(
        &self,
        spec: &JobSpec,
        attempts: &[JobPod],
        started: Option<Timestamp>,
        now: Timestamp,
        plan: &mut Plan,
    ) -> Option<Condition> {
        let failure = |reason, message: &str| Some(Condition::new(FAILURE_TARGET, true, reason, message));
        let success = |reason, message: &str| Some(Condition::new(SUCCESS_CRITERIA_MET, true, reason, message));
        if let Some(PodEnd::FailsJob(why)) =
            attempts.iter().filter_map(|it| it.end.as_ref()).find(|end| matches!(end, PodEnd::FailsJob(_)))
        {
            return failure("PodFailurePolicy", why);
        }
        let limit = i64::from(spec.backoff_limit.unwrap_or(i32::MAX));
        let in_place =
            spec.template.spec.as_ref().is_some_and(|pod| pod.restart_policy.as_deref() == Some("OnFailure"));
        let restarts: i64 = attempts.iter().filter(|it| in_place && !it.pod.is_finished()).map(JobPod::restarts).sum();
        if self.failed.total() > limit || restarts >= limit.max(1) {
            return failure("BackoffLimitExceeded", "Job has reached the specified backoff limit");
        }
        let deadline =
            started.zip(spec.active_deadline_seconds).map(|(started, seconds)| time::after(started, seconds));
        if deadline.is_some_and(|deadline| plan.has_come(deadline, now)) {
            return failure("DeadlineExceeded", "Job was active longer than specified deadline");
        }
        let completions = i64::from(spec.completions.unwrap_or(1));
        if spec.max_failed_indexes.is_some_and(|most| self.failed_indexes.count() > most.into()) {
            return failure(
                "MaxFailedIndexesExceeded",
                "Job has exceeded the specified maximal number of failed indexes",
            );
        }
        if self.failed_indexes.count() > 0 && self.settled_indexes().count() >= completions {
            return failure("FailedIndexes", "Job has failed indexes");
        }
        let met = spec.success_policy.iter().flat_map(|policy| &policy.rules).position(|rule| {
            let among = rule.succeeded_indexes.as_deref().map(|text| Indexes::parse(Some(text), completions));
            let done =
                among.as_ref().map_or(self.completed_indexes.count(), |it| it.count_shared(&self.completed_indexes));
            let needed = rule.succeeded_count.map(i64::from).or(among.map(|among| among.count()));
            needed.is_some_and(|needed| done >= needed.max(1))
        });
        if let Some(place) = met {
            return success("SuccessPolicy", &format!("Matched rules at index {place}"));
        }
        let done = self.succeeded.total() >= completions && !attempts.iter().any(|attempt| attempt.pod.is_active());
        success("CompletionsReached", "Reached expected number of succeeded pods").filter(|_| done)
    }
}

/// A verdict, once stored, stands.
pub fn stored_verdict(status: &JobStatus) -> Option<Condition> {
    status.conditions.iter().flatten().filter(|condition| condition.status == "True").find_map(|condition| {
        let name = [FAILURE_TARGET, SUCCESS_CRITERIA_MET].into_iter().find(|name| *name == condition.type_)?;
        let [reason, message] = [&condition.reason, &condition.message].map(|text| text.as_deref().unwrap_or_default());
        Some(Condition::new(name, true, reason, message))
    })
}
