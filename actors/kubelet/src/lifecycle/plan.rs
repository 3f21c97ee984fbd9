//! From what a pod wants and what the runtime has, to what to do next. It does no I/O and reads no clock.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ResourceRequirements;
use troupe_bus::Backoff;
use troupe_model::pod::{CPU, MEMORY, amounts};
use troupe_model::time;

use super::observed::{Observed, Run, Sandbox};
use crate::desired::{Member, Role, Wanted};

/// The first restart is immediate, and these follow it. Failed pulls wait in the same way.
pub const BACKOFF: Backoff = Backoff { first: Duration::from_secs(10), longest: Duration::from_secs(300) };
/// A run this long was healthy, and back-off begins again after it.
const HEALTHY_RUN: SignedDuration = SignedDuration::from_mins(10);
/// The current run, and the one that `kubectl logs --previous` reads.
const RUNS_KEPT: usize = 2;

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    StartSandbox {
        attempt: u32,
    },
    StopSandbox(&'a Sandbox),
    RemoveSandbox(&'a Sandbox),
    Start {
        member: &'a Member<'a>,
        attempt: u32,
        streak: u32,
    },
    BackOff {
        member: &'a Member<'a>,
        wait: Duration,
        until: Timestamp,
    },
    /// Begins to stop a run, which is killed if it is still there at `by`.
    Stop {
        run: &'a Run,
        by: Timestamp,
        why: String,
        replace: bool,
    },
    Resize {
        member: &'a Member<'a>,
        run: &'a Run,
    },
    Remove(&'a Run),
    Discard(&'a str),
}

/// `stop_by` is set once the pod is to end, for whatever reason.
pub fn plan<'a>(
    wanted: &'a Wanted<'a>,
    observed: &'a Observed,
    stop_by: Option<Timestamp>,
    now: Timestamp,
) -> Vec<Step<'a>> {
    let mut planner = Planner { wanted, observed, now, steps: Vec::new() };
    planner.steps.extend(observed.debris.iter().map(|id| Step::Discard(id)));
    match (stop_by, observed.live_sandbox()) {
        (Some(by), _) => planner.wind_down(by),
        (None, None) => planner.renew_sandbox(),
        (None, Some(sandbox)) => planner.keep_running(sandbox),
    }
    planner.steps
}

/// Whether a run that has ended is followed by another.
fn restarts(wanted: &Wanted, member: &Member, run: &Run) -> bool {
    match (member.role, wanted.restart_policy()) {
        (Role::Ephemeral, _) => false,
        (Role::Sidecar, _) | (Role::App, "Always") => true,
        _ if run.note.replaced => true,
        (_, "Never") => false,
        _ => !run.succeeded(),
    }
}

/// Whether the pod has run its course: an init container has failed for good, or every container is done.
pub fn is_over(wanted: &Wanted, observed: &Observed) -> bool {
    let last = |member: &Member| {
        observed.latest(member.name()).filter(|run| !run.is_running() && !restarts(wanted, member, run))
    };
    wanted.with_role(&[Role::Init]).any(|member| last(member).is_some_and(|run| !run.succeeded()))
        || wanted.with_role(&[Role::App]).all(|member| last(member).is_some())
}

/// Whether a container before the pod's own has done its part.
pub fn has_initialized(member: &Member, run: &Run) -> bool {
    if member.role == Role::Sidecar { run.is_running() && run.note.started } else { run.succeeded() }
}

/// Which of CPU and memory differ.
pub fn resized(before: &ResourceRequirements, after: Option<&ResourceRequirements>) -> Vec<&'static str> {
    let lists = |it: Option<&ResourceRequirements>| {
        [amounts(it.and_then(|it| it.requests.as_ref())), amounts(it.and_then(|it| it.limits.as_ref()))]
    };
    let (before, after) = (lists(Some(before)), lists(after));
    let differs = |name: &&str| before.iter().zip(&after).any(|(before, after)| before.get(*name) != after.get(*name));
    [CPU, MEMORY].into_iter().filter(differs).collect()
}

struct Planner<'a> {
    wanted: &'a Wanted<'a>,
    observed: &'a Observed,
    now: Timestamp,
    steps: Vec<Step<'a>>,
}

impl<'a> Planner<'a> {
    /// The containers stop together, then the sidecars one by one from the last, then the sandbox.
    fn wind_down(&mut self, by: Timestamp) {
        let sidecars = self.wanted.with_role(&[Role::Sidecar]).rev();
        let sidecars: Vec<_> =
            sidecars.filter_map(|member| self.observed.latest(member.name())).filter(|run| run.is_running()).collect();
        let mut due: Vec<_> = self.observed.running().filter(|run| !sidecars.contains(run)).collect();
        due.extend(sidecars.iter().take(if self.now >= by { usize::MAX } else { due.is_empty().into() }));
        if due.is_empty() {
            self.stop_sandboxes(self.observed.sandboxes.iter());
        }
        due.into_iter().for_each(|run| self.stop(run, by));
    }

    fn renew_sandbox(&mut self) {
        if self.observed.running().next().is_some() {
            let by = time::after(self.now, self.wanted.grace_seconds());
            return self.observed.running().for_each(|run| self.stop(run, by));
        }
        self.stop_sandboxes(self.observed.sandboxes.iter());
        let attempt = self.observed.sandboxes.first().map_or(0, |last| last.attempt.saturating_add(1));
        self.steps.push(Step::StartSandbox { attempt });
    }

    fn keep_running(&mut self, sandbox: &'a Sandbox) {
        let initialized = self.initialize(sandbox);
        // A `postStart` hook holds back the containers after it, which is how a proxy makes its application wait.
        let mut held = !initialized;
        for member in self.wanted.with_role(&[Role::App]) {
            let latest = self.observed.latest(member.name());
            if !held || latest.is_some_and(|run| run.is_in(sandbox)) {
                self.tend(member, false);
            }
            held |= member.has_post_start() && latest.is_none_or(|run| run.is_running() && run.note.in_hook);
        }
        for member in self.wanted.with_role(&[Role::Ephemeral]) {
            self.tend(member, false);
        }
        self.collect_garbage();
    }

    /// Runs the init containers and sidecars in order. A new sandbox has them run again. True once all are through.
    fn initialize(&mut self, sandbox: &Sandbox) -> bool {
        let (wanted, observed) = (self.wanted, self.observed);
        let is_here = |member: &Member| observed.latest(member.name()).is_some_and(|run| run.is_in(sandbox));
        let reached = wanted.members.iter().rposition(|member| member.role != Role::Ephemeral && is_here(member));
        for (position, member) in wanted.with_role(&[Role::Init, Role::Sidecar]).enumerate() {
            let counts = is_here(member) || wanted.restart_policy() == "Never";
            let through = reached.is_some_and(|reached| position < reached)
                || counts && observed.latest(member.name()).is_some_and(|run| has_initialized(member, run));
            if member.role == Role::Sidecar || !through {
                self.tend(member, !counts);
            }
            if !through {
                return false;
            }
        }
        true
    }

    /// `again` runs it even if its last run settled the matter.
    fn tend(&mut self, member: &'a Member<'a>, again: bool) {
        let Some(run) = self.observed.latest(member.name()) else {
            return self.steps.push(Step::Start { member, attempt: 0, streak: 0 });
        };
        let Some(end) = &run.end else { return self.check(member, run) };
        if !again && !restarts(self.wanted, member, run) {
            return;
        }
        let ran_long = run.started > Timestamp::UNIX_EPOCH && end.at.duration_since(run.started) >= HEALTHY_RUN;
        let streak = if again || ran_long || run.wanted_image != member.image() { 0 } else { run.streak };
        let wait = if streak == 0 { Duration::ZERO } else { BACKOFF.after(streak) };
        let until = end.at.checked_add(wait).unwrap_or(self.now);
        self.steps.push(if streak > 0 && self.now < until {
            Step::BackOff { member, wait, until }
        } else {
            Step::Start { member, attempt: run.attempt.saturating_add(1), streak: streak.saturating_add(1) }
        });
    }

    /// Looks at a container that is running.
    fn check(&mut self, member: &'a Member<'a>, run: &'a Run) {
        let changed = resized(&run.note.resources, member.container.resources.as_ref());
        let mut policies = member.container.resize_policy.iter().flatten();
        let (why, grace, replace) = if let Some(sickness) = &run.note.sickness {
            (sickness.why.as_str(), sickness.grace_seconds, self.wanted.restart_policy() != "Never")
        } else if run.wanted_image != member.image() {
            ("definition changed", None, true)
        } else if policies.any(|it| it.restart_policy == "RestartContainer" && changed.contains(&&*it.resource_name)) {
            ("resize requires restart", None, true)
        } else {
            return self.steps.extend((!changed.is_empty()).then_some(Step::Resize { member, run }));
        };
        let why = format!("Container {} {why}{}", run.name, if replace { ", will be restarted" } else { "" });
        let by = time::after(self.now, grace.unwrap_or(self.wanted.grace_seconds()));
        self.steps.push(Step::Stop { run, by, why, replace });
    }

    fn collect_garbage(&mut self) {
        let observed = self.observed;
        let old = self.wanted.members.iter().flat_map(|member| observed.runs_of(member.name()).skip(RUNS_KEPT));
        self.steps.extend(old.filter(|run| !run.is_running() && run.sandbox.is_some()).map(Step::Remove));
        let older = observed.sandboxes.iter().skip(1);
        self.stop_sandboxes(older.clone());
        let empty = older.filter(|sandbox| !observed.runs.iter().any(|run| run.is_in(sandbox)));
        self.steps.extend(empty.map(Step::RemoveSandbox));
    }

    fn stop(&mut self, run: &'a Run, by: Timestamp) {
        self.steps.push(Step::Stop { run, by, why: format!("Stopping container {}", run.name), replace: false });
    }

    fn stop_sandboxes(&mut self, sandboxes: impl Iterator<Item = &'a Sandbox>) {
        self.steps.extend(sandboxes.filter(|sandbox| !sandbox.stopped).map(Step::StopSandbox));
    }
}

#[cfg(test)]
mod tests;
