//! Jobs: pods that run until enough of them have succeeded.

mod attempt;
pub mod expiry;
mod indexes;
mod manage;
pub mod release;
mod tally;
#[cfg(test)]
mod tests;

use k8s_openapi::api::batch::v1::{Job, JobCondition, JobSpec};
use serde_json::{Value, json};
use troupe_model::pod::Pod;
use troupe_model::{Action, Event, Json, Object, time};

use self::attempt::{JobPod, TRACKING_FINALIZER};
use self::manage::PodManager;
use self::tally::{JobTally, SUCCESS_CRITERIA_MET};
use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch, ownership, pods, wake};
use troupe_model::Condition;

const SUSPENDED: &str = "Suspended";

pub const CONTROLLER: Controller = Controller::of_objects(
    "job-controller",
    &[Watch::on::<Job>(wake::itself), Watch::on::<Pod>(ownership::claimants::<Job>)],
    decide,
)
.reporting();

/// The `Complete` or `Failed` condition of a Job that has finished.
pub fn ending(job: &Job) -> Option<&JobCondition> {
    let mut conditions = job.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| matches!(&*condition.type_, "Complete" | "Failed") && condition.status == "True")
}

fn is_managed_here(spec: &JobSpec) -> bool {
    spec.managed_by.as_deref().is_none_or(|manager| manager == "kubernetes.io/job-controller")
}

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let job: &Job = object.decoded()?;
    let running = ending(job).is_none() && !object.meta.is_deleting();
    let Some(spec) = job.spec.as_ref().filter(|spec| running && is_managed_here(spec)) else { return Ok(()) };
    let Some(pods) = ownership::adopt_pods::<Job>(object, context, plan, |_| true)? else { return Ok(()) };
    let attempts: Vec<_> = pods.into_iter().map(|pod| JobPod::of(pod, spec)).collect();
    let status = job.status.clone().unwrap_or_default();
    let tally = JobTally::of(spec, &status, &attempts);

    let mut report = Report::of(object, context.now);
    let stored = tally::stored_verdict(&status);
    if stored.is_none() {
        report_suspension(object, spec, &mut report, context, plan);
    }
    let started = report.get("startTime").text().parse().ok().filter(|_| spec.suspend != Some(true));
    let verdict = stored.clone().or_else(|| tally.verdict(spec, &attempts, started, context.now, plan));

    // A new verdict is stored before anything is done about it, since its evidence may go with the pods.
    if stored.is_some() == verdict.is_some() {
        let settled = tally.settled_indexes();
        let last_failures = manage::last_failures(spec, &attempts);
        let is_awaited = |attempt: &JobPod| {
            let last =
                attempt.index.filter(|index| !settled.contains(*index)).and_then(|index| last_failures.get(&index));
            verdict.is_none() && last.is_some_and(|last| last.uid() == attempt.uid())
        };
        for recorded in tally.recorded.iter().filter(|attempt| !is_awaited(attempt)).take(pods::BURST) {
            plan.act(Action::remove_finalizer(recorded.pod.object, TRACKING_FINALIZER));
        }
        if verdict.is_none() {
            PodManager { job: object, spec, attempts: &attempts, tally: &tally }.plan(context, plan);
        } else {
            let active = attempts.iter().filter(|attempt| attempt.pod.is_active());
            active.take(pods::BURST).for_each(|attempt| pods::delete(plan, object, attempt.pod));
        }
    }

    report_counts(spec, &attempts, &tally, &mut report);
    report.note(context.refusal());
    if let Some(verdict) = verdict {
        set(&mut report, verdict.clone());
        if attempts.iter().all(|attempt| attempt.pod.is_finished() && !attempt.is_tracked()) {
            finish(object, verdict, &mut report, context, plan);
        }
    }
    plan.status = report.action();
    Ok(())
}

fn set(report: &mut Report, condition: Condition) -> bool {
    report.set_stamped_condition(condition, "lastProbeTime")
}

/// A Job's clock starts when it first runs, and anew each time that it is resumed.
fn report_suspension(job: &Object, spec: &JobSpec, report: &mut Report, context: &Context, plan: &mut Plan) {
    if spec.suspend == Some(true) {
        if set(report, Condition::new(SUSPENDED, true, "JobSuspended", "Job suspended")) {
            plan.announce(Event::normal(job, "Suspended", "Job suspended"));
        }
        return;
    }
    let resumes = report.condition(SUSPENDED)["status"] == "True";
    if resumes {
        set(report, Condition::new(SUSPENDED, false, "JobResumed", "Job resumed"));
        plan.announce(Event::normal(job, "Resumed", "Job resumed"));
    }
    if resumes || report.get("startTime").is_null() {
        report.set("startTime", time::seconds(context.now));
    }
}

fn report_counts(spec: &JobSpec, attempts: &[JobPod], tally: &JobTally, report: &mut Report) {
    let active = || attempts.iter().filter(|attempt| attempt.pod.is_active());
    report.count("active", active().count());
    report.set("ready", active().filter(|attempt| attempt.pod.is_ready()).count());
    report.set("terminating", attempts.iter().filter(|attempt| attempt.is_terminating()).count());
    let mut uncounted = json!({});
    for (field, count) in [("succeeded", &tally.succeeded), ("failed", &tally.failed)] {
        report.count(field, count.counted);
        // The rest keep their finalizers, and are listed when there is room.
        let listed = &count.uncounted[..count.uncounted.len().min(pods::BURST)];
        uncounted.set(field, if listed.is_empty() { Value::Null } else { json!(listed) });
    }
    report.set("uncountedTerminatedPods", uncounted);
    report.set("completedIndexes", Some(tally.completed_indexes.to_string()).filter(|text| !text.is_empty()));
    report.set("failedIndexes", spec.backoff_limit_per_index.map(|_| tally.failed_indexes.to_string()));
}

fn finish(job: &Object, verdict: Condition, report: &mut Report, context: &Context, plan: &mut Plan) {
    if verdict.name == SUCCESS_CRITERIA_MET {
        // The API refuses an end before the start, which a clock that was ahead may have stamped.
        let started = report.get("startTime").text().parse().unwrap_or(context.now);
        report.set("completionTime", time::seconds(context.now.max(started)));
        plan.announce(Event::normal(job, "Completed", "Job completed"));
        set(report, Condition { name: "Complete", ..verdict });
    } else {
        plan.announce(Event::warning(job, &verdict.reason, &verdict.message));
        set(report, Condition { name: "Failed", ..verdict });
    }
}
