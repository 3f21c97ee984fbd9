//! A Job's status. Any controller may manage a Job, so its steps are held to one life cycle.

use std::collections::BTreeSet;

use troupe_model::Json;

use super::policies::count_indexes;
use crate::check::Field;
use crate::table::{holds, moment};

pub fn validate(job: Field) {
    let status = job.at("status");
    status.counts(&["active", "succeeded", "failed", "ready", "terminating"]);
    let mut seen = BTreeSet::new();
    for list in ["uncountedTerminatedPods.succeeded", "uncountedTerminatedPods.failed"] {
        status.at(list).each(|uid| _ = uid.invalid_if(uid.is_zero(), "must not be empty").unique(&mut seen));
    }
    conditions(job);
    times(job);
    let spec = job.at("spec");
    let finished = holds(job.value, "Complete") || holds(job.value, "Failed");
    let is_indexed = spec["completionMode"] == "Indexed";
    status.filled("active").invalid_if(finished, "active>0 is invalid for finished job");
    status.filled("terminating").invalid_if(finished, "terminating>0 is invalid for finished job");
    let uncounted = status.at("uncountedTerminatedPods");
    uncounted.invalid_if(finished && uncounted.size() > 0, "must be empty for finished job");
    status
        .filled("ready")
        .invalid_if(status["ready"].integer() > status["active"].integer(), "cannot set more ready pods than active");
    for (name, allowed, detail) in [
        ("completedIndexes", is_indexed, "cannot set non-empty completedIndexes when non-indexed completion mode"),
        (
            "failedIndexes",
            spec.has("backoffLimitPerIndex"),
            "cannot set non-null failedIndexes when backoffLimitPerIndex is null",
        ),
    ] {
        let indexes = status.optional(name).if_changed();
        indexes.invalid_if(!allowed, detail);
        let parses = |list: &str| {
            count_indexes(list, spec["completions"].integer()).map_err(|why| format!("error parsing {name}: {why}"))
        };
        indexes.when(spec.has("completions")).is(|list| parses(list).map(drop));
    }
    // An indexed Job can be scaled down, which takes away indexes that had succeeded.
    let is_elastic = is_indexed && spec["completions"] == spec["parallelism"];
    for name in ["failed", "succeeded"] {
        let count = status.at(name).when(name == "failed" || !is_elastic);
        count.number(|now| now >= count.before().integer(), format_args!("cannot decrease the {name} counter"));
    }
}

fn conditions(job: Field) {
    let list = job.at("status.conditions").if_changed();
    let is = |name: &str| holds(job.value, name);
    for (one, other) in [
        ("Complete", "Failed"),
        ("Complete", "FailureTarget"),
        ("SuccessCriteriaMet", "Failed"),
        ("SuccessCriteriaMet", "FailureTarget"),
    ] {
        list.invalid_if(is(one) && is(other), format_args!("cannot set {one}=True and {other}=true conditions"));
    }
    for (end, herald) in [("Failed", "FailureTarget"), ("Complete", "SuccessCriteriaMet")] {
        list.invalid_if(
            is(end) && !is(herald),
            format_args!("cannot set {end}=True condition without the {herald}=true condition"),
        );
    }
    for name in ["Failed", "Complete", "FailureTarget", "SuccessCriteriaMet"] {
        list.invalid_if(
            holds(job.before(), name) && !is(name),
            format_args!("cannot disable the terminal {name}=True condition"),
        );
    }
}

fn times(job: Field) {
    let start = job.at("status.startTime");
    let end = job.at("status.completionTime");
    let complete = holds(job.value, "Complete");
    let suspended = job["spec.suspend"].flag();
    let finished = complete || holds(job.value, "Failed");
    let had_nothing_to_do = suspended && job["spec.completions"] == 0;
    start.if_absent().missing_if(finished && !had_nothing_to_do, "startTime is required for finished job");
    let resumes = holds(job.before(), "Suspended") && !holds(job.value, "Suspended");
    start.if_changed().missing_if(
        !start.before().is_null() && !suspended && !resumes,
        "startTime cannot be removed for unsuspended job",
    );
    end.if_absent().missing_if(complete, "completionTime is required for Complete jobs");
    end.if_set().invalid_if(!complete, "cannot set completionTime when there is no Complete=True condition");
    end.if_set().invalid_if(moment(end.value) < moment(start.value), "must be equal to or after `startTime`");
    end.if_set().when(!end.before().is_null()).immutable();
}
