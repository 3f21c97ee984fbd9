//! CronJobs: a Job for each time that a schedule names. Of several missed times, only the last is made up for.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{CronJob, CronJobSpec, Job};
use serde_json::{Value, json};
use troupe_model::{Action, Event, Json, Key, Object, time};

use super::job::ending;
use super::schedule::ZonedSchedule;
use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch, annotation, pods, wake};

const SCHEDULED_AT: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

pub const CONTROLLER: Controller = Controller::of_objects(
    "cronjob-controller",
    &[Watch::on::<CronJob>(wake::itself), Watch::on::<Job>(wake::controller::<CronJob>)],
    decide,
)
.reporting();

fn decide(object: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let Some(spec) = &object.decoded::<CronJob>()?.spec else { return Ok(()) };
    let jobs = context.children::<Job>(object).map(|job| Ok((job, job.decoded::<Job>()?)));
    let mut jobs = jobs.collect::<PlanResult<Vec<_>>>()?;
    jobs.sort_by_key(|(job, _)| job.meta.created);
    // A Job that was started by hand has no scheduled time, and does not hold the schedule up.
    let scheduled_at = |job: &Job| annotation(&job.metadata, SCHEDULED_AT)?.parse::<Timestamp>().ok();
    let active = jobs.iter().filter(|(_, job)| scheduled_at(job).is_some() && ending(job).is_none());
    let active: Vec<&Object> = active.map(|(job, _)| *job).collect();

    let mut report = Report::of(object, context.now);
    for (job, ending) in jobs.iter().filter_map(|(object, job)| Some((object, ending(job)?))) {
        if report.get("active").items().iter().any(|listed| listed["uid"] == *job.meta.uid) {
            let message = format!("Saw completed job: {}, condition: {}", job.key.name, ending.type_);
            plan.announce(Event::normal(object, "SawCompletedJob", message));
        }
    }
    report.set("active", (!active.is_empty()).then(|| active.iter().map(|job| reference(job)).collect::<Value>()));
    let completions = jobs.iter().filter_map(|(_, job)| Some(job.status.as_ref()?.completion_time.as_ref()?.0));
    advance(&mut report, "lastSuccessfulTime", completions);
    let scheduled = jobs.iter().filter_map(|(_, job)| scheduled_at(job)).filter(|moment| *moment <= context.now);
    let last = advance(&mut report, "lastScheduleTime", scheduled);
    plan.status = report.action();

    // Jobs are only removed once the status has learned all that it can from them.
    if plan.status.is_none() {
        for (kind, limit) in
            [("Complete", spec.successful_jobs_history_limit), ("Failed", spec.failed_jobs_history_limit)]
        {
            let ended = jobs
                .iter()
                .rev()
                .filter(|(it, job)| !it.meta.is_deleting() && ending(job).is_some_and(|it| it.type_ == kind));
            for (job, _) in ended.skip(limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)) {
                delete(object, job, plan);
            }
        }
    }
    if spec.suspend == Some(true) || object.meta.is_deleting() {
        return Ok(());
    }
    match ZonedSchedule::parse(&spec.schedule, spec.time_zone.as_deref()) {
        Err(error) => plan.notify(Event::warning(object, error.reason(), error.to_string())),
        Ok(schedule) => {
            let since = last.unwrap_or(object.meta.created);
            if let Some(due) = schedule.latest(since, context.now) {
                start(object, spec, due, &active, context, plan)?;
            }
            schedule.next(since, context.now).into_iter().for_each(|next| plan.wake_at(next));
        }
    }
    Ok(())
}

/// Moves a time in the status on to the latest of `moments`, and gives it.
fn advance(report: &mut Report, field: &str, moments: impl Iterator<Item = Timestamp>) -> Option<Timestamp> {
    let latest = moments.chain(report.get(field).text().parse().ok()).max();
    report.set(field, latest.map(time::seconds));
    latest
}

fn start(
    cron_job: &Object,
    spec: &CronJobSpec,
    due: Timestamp,
    active: &[&Object],
    context: &Context,
    plan: &mut Plan,
) -> PlanResult {
    // The name comes from the time, so no time can get two Jobs.
    let name = format!("{}-{}", cron_job.key.name, due.as_second() / 60);
    let key = Key::of::<Job>(&cron_job.key.namespace, &name);
    let policy = spec.concurrency_policy.as_deref().unwrap_or_default();
    if context.get(&key)?.is_some() {
        return Ok(());
    } else if spec.starting_deadline_seconds.is_some_and(|seconds| time::after(due, seconds) < context.now) {
        let message = format!("Missed scheduled time to start a job: {}", time::seconds(due));
        plan.notify(Event::warning(cron_job, "MissSchedule", message));
        return Ok(());
    } else if policy == "Forbid" && !active.is_empty() {
        let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
        plan.notify(Event::normal(cron_job, "JobAlreadyActive", message));
        return Ok(());
    } else if policy == "Replace" {
        active.iter().for_each(|job| delete(cron_job, job, plan));
        plan.then();
    }
    let mut job = pods::from_template(cron_job, cron_job.field(&["spec", "jobTemplate"]));
    job.slot("metadata").remove("generateName");
    job.slot("metadata").slot("annotations").set(SCHEDULED_AT, time::seconds(due));
    plan.act(Action::create(key, job))
        .on_success(cron_job, "SuccessfulCreate", format!("Created job {name}"))
        .on_failure(cron_job, "FailedCreate", "Error creating job");
    Ok(())
}

fn delete(cron_job: &Object, job: &Object, plan: &mut Plan) {
    plan.delete(job).on_success(cron_job, "SuccessfulDelete", format!("Deleted job {}", job.key.name)).on_failure(
        cron_job,
        "FailedDelete",
        "Error deleting job",
    );
}

fn reference(job: &Object) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "namespace": job.key.namespace, "name": job.key.name, "uid": job.meta.uid})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    /// It was due two, five and eight minutes ago.
    fn cron_job(spec: Value) -> Value {
        let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"parallelism": 2}});
        object("CronJob", "tick", json!({"spec": {"schedule": "1/3 * * * *", "jobTemplate": template}})).spec(spec)
    }

    fn job(name: &str, age: i64) -> Value {
        let job = object("Job", name, json!({"metadata": {"creationTimestamp": ago(age)}}));
        job.annotated(SCHEDULED_AT, &ago(age)).owned_by("CronJob", "tick")
    }

    #[test]
    #[rustfmt::skip]
    fn jobs_start_on_schedule() {
        let done = |name, age| job(name, age).status(json!({"completionTime": ago(age - 10), "conditions": [{"type": "Complete", "status": "True"}]}));
        let up_to_date = json!({"lastScheduleTime": ago(120), "lastSuccessfulTime": ago(110)});
        check(&CONTROLLER, [
            ("only the last missed time", vec![cron_job(json!({}))], &["create jobs/tick-28928158 labels.a=b parallelism=2 kind=CronJob"]),
            ("and only once", vec![cron_job(json!({})), job("a", 120)], &["status active.0.name=a lastScheduleTime=2024-12-31T23:58:00Z", "wake 60s"]),
            ("too late", vec![cron_job(json!({"startingDeadlineSeconds": 100}))], &["event MissSchedule", "wake 60s"]),
            ("suspended", vec![cron_job(json!({"suspend": true}))], &[]),
            ("forbidden", vec![cron_job(json!({"concurrencyPolicy": "Forbid"})), job("a", 300)], &["event JobAlreadyActive", "status", "wake 60s"]),
            ("replacing", vec![cron_job(json!({"concurrencyPolicy": "Replace"})), job("a", 300)], &["delete Background jobs/a", "then create"]),
            ("a success is noted", vec![cron_job(json!({"successfulJobsHistoryLimit": 0})), done("a", 120)], &["status lastSuccessfulTime=2024-12-31T23:58:10Z", "wake 60s"]),
            ("before history is cut", vec![cron_job(json!({"successfulJobsHistoryLimit": 1})).status(up_to_date), done("a", 120), done("b", 300)], &["delete jobs/b"]),
            ("an unknown zone", vec![cron_job(json!({"timeZone": "Mars/Olympus"}))], &["event UnknownTimeZone"]),
        ]);
    }
}
