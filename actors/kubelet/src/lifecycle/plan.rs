//! From what a pod wants and what the runtime has, to what to do next. It does no I/O and reads no clock.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ResourceRequirements;
use troupe_bus::Backoff;
use troupe_model::pod::{CPU, MEMORY, amounts};
use troupe_model::time;

use super::observed::{ContainerInstance, Observed, Sandbox};
use crate::desired::{ContainerRole, ContainerSpec, DesiredPod};

/// The first restart is immediate, and these follow it. Failed pulls wait in the same way.
pub const BACKOFF: Backoff = Backoff { first: Duration::from_secs(10), max: Duration::from_secs(300) };
/// An instance this long was healthy, and back-off begins again after it.
const HEALTHY_RUN: SignedDuration = SignedDuration::from_mins(10);
/// The current run, and the one that `kubectl logs --previous` reads.
const INSTANCES_KEPT: usize = 2;

#[derive(Debug, PartialEq)]
pub enum SyncStep<'a> {
    StartSandbox {
        attempt: u32,
    },
    StopSandbox(&'a Sandbox),
    RemoveSandbox(&'a Sandbox),
    Start {
        container_spec: &'a ContainerSpec<'a>,
        attempt: u32,
        streak: u32,
    },
    BackOff {
        container_spec: &'a ContainerSpec<'a>,
        wait: Duration,
        until: Timestamp,
    },
    /// Begins to stop an instance, which is killed if it is still there at `by`.
    Stop {
        instance: &'a ContainerInstance,
        by: Timestamp,
        why: String,
        replace: bool,
    },
    /// Runs the `preStop` hook of a sidecar whose turn to stop has not come.
    PreStop {
        instance: &'a ContainerInstance,
        by: Timestamp,
    },
    Resize {
        container_spec: &'a ContainerSpec<'a>,
        instance: &'a ContainerInstance,
    },
    Remove(&'a ContainerInstance),
    Discard(&'a str),
}

/// `stop_by` is set once the pod is to end, for whatever reason.
pub fn plan<'a>(
    desired: &'a DesiredPod<'a>,
    observed: &'a Observed,
    stop_by: Option<Timestamp>,
    now: Timestamp,
) -> Vec<SyncStep<'a>> {
    let mut planner = Planner { desired, observed, now, steps: Vec::new() };
    planner.steps.extend(observed.debris.iter().map(|id| SyncStep::Discard(id)));
    match (stop_by, observed.live_sandbox()) {
        (Some(by), _) => planner.wind_down(by),
        (None, None) => planner.renew_sandbox(),
        (None, Some(sandbox)) => planner.keep_running(sandbox),
    }
    planner.steps
}

/// Whether an instance that has ended is followed by another.
fn restarts(desired: &DesiredPod, container_spec: &ContainerSpec, instance: &ContainerInstance) -> bool {
    match (container_spec.role, desired.restart_policy()) {
        (ContainerRole::Ephemeral, _) => false,
        (ContainerRole::Sidecar, _) | (ContainerRole::App, "Always") => true,
        _ if instance.note.replaced => true,
        (_, "Never") => false,
        _ => !instance.succeeded(),
    }
}

/// Whether the pod has run its course: an init container has failed for good, or every container is done.
pub fn is_over(desired: &DesiredPod, observed: &Observed) -> bool {
    let last = |container_spec: &ContainerSpec| {
        observed
            .latest(container_spec.name())
            .filter(|instance| !instance.is_running() && !restarts(desired, container_spec, instance))
    };
    desired
        .with_role(&[ContainerRole::Init])
        .any(|container_spec| last(container_spec).is_some_and(|instance| !instance.succeeded()))
        || desired.with_role(&[ContainerRole::App]).all(|container_spec| last(container_spec).is_some())
}

/// Whether a container before the pod's own has done its part.
pub fn has_initialized(container_spec: &ContainerSpec, instance: &ContainerInstance) -> bool {
    if container_spec.role == ContainerRole::Sidecar {
        instance.is_running() && instance.note.started
    } else {
        instance.succeeded()
    }
}

/// Which of CPU and memory differ.
pub fn resized(before: &ResourceRequirements, after: Option<&ResourceRequirements>) -> Vec<&'static str> {
    let lists = |it: Option<&ResourceRequirements>| {
        [amounts(it.and_then(|it| it.requests.as_ref())), amounts(it.and_then(|it| it.limits.as_ref()))]
    };
    let before = lists(Some(before));
    let after = lists(after);
    let differs = |name: &&str| before.iter().zip(&after).any(|(before, after)| before.get(*name) != after.get(*name));
    [CPU, MEMORY].into_iter().filter(differs).collect()
}

struct Planner<'a> {
    desired: &'a DesiredPod<'a>,
    observed: &'a Observed,
    now: Timestamp,
    steps: Vec<SyncStep<'a>>,
}

impl<'a> Planner<'a> {
    /// The containers stop together, then the sidecars one by one from the last, then the sandbox. Every `preStop`
    /// hook runs at the outset, which is how a proxy learns to drain while its application still serves.
    fn wind_down(&mut self, by: Timestamp) {
        let sidecars = self.desired.with_role(&[ContainerRole::Sidecar]).rev();
        let sidecars: Vec<_> = sidecars
            .filter_map(|container_spec| self.observed.latest(container_spec.name()))
            .filter(|instance| instance.is_running())
            .collect();
        let mut due: Vec<_> = self.observed.running().filter(|instance| !sidecars.contains(instance)).collect();
        due.extend(sidecars.iter().take(if self.now >= by { usize::MAX } else { due.is_empty().into() }));
        if due.is_empty() {
            self.stop_sandboxes(self.observed.sandboxes.iter());
        }
        for instance in sidecars.into_iter().filter(|instance| !due.contains(instance)) {
            let has_hook = self.desired.container_spec(&instance.name).is_some_and(ContainerSpec::has_pre_stop);
            self.steps.extend(has_hook.then_some(SyncStep::PreStop { instance, by }));
        }
        due.into_iter().for_each(|instance| self.stop(instance, by));
    }

    fn renew_sandbox(&mut self) {
        if self.observed.running().next().is_some() {
            let by = time::after(self.now, self.desired.grace_seconds());
            return self.observed.running().for_each(|instance| self.stop(instance, by));
        }
        self.stop_sandboxes(self.observed.sandboxes.iter());
        let attempt = self.observed.sandboxes.first().map_or(0, |last| last.attempt.saturating_add(1));
        self.steps.push(SyncStep::StartSandbox { attempt });
    }

    fn keep_running(&mut self, sandbox: &'a Sandbox) {
        let initialized = self.initialize(sandbox);
        // A `postStart` hook holds back the containers after it, which is how a proxy makes its application wait.
        let mut held = !initialized;
        for container_spec in self.desired.with_role(&[ContainerRole::App]) {
            let latest = self.observed.latest(container_spec.name());
            if !held || latest.is_some_and(|instance| instance.is_in(sandbox)) {
                self.tend(container_spec, false);
            }
            held |= container_spec.has_post_start()
                && latest.is_none_or(|instance| instance.is_running() && instance.note.in_hook);
        }
        for container_spec in self.desired.with_role(&[ContainerRole::Ephemeral]) {
            self.tend(container_spec, false);
        }
        self.collect_garbage();
    }

    /// Runs the init containers and sidecars in order. A new sandbox has them run again. True once all are through.
    fn initialize(&mut self, sandbox: &Sandbox) -> bool {
        let desired = self.desired;
        let observed = self.observed;
        let is_here = |container_spec: &ContainerSpec| {
            observed.latest(container_spec.name()).is_some_and(|instance| instance.is_in(sandbox))
        };
        let reached = desired
            .containers
            .iter()
            .rposition(|container_spec| container_spec.role != ContainerRole::Ephemeral && is_here(container_spec));
        for (position, container_spec) in desired.with_role(&[ContainerRole::Init, ContainerRole::Sidecar]).enumerate()
        {
            let counts = is_here(container_spec) || desired.restart_policy() == "Never";
            let through = reached.is_some_and(|reached| position < reached)
                || counts
                    && observed
                        .latest(container_spec.name())
                        .is_some_and(|instance| has_initialized(container_spec, instance));
            if container_spec.role == ContainerRole::Sidecar || !through {
                self.tend(container_spec, !counts);
            }
            if !through {
                return false;
            }
        }
        true
    }

    /// `again` runs it even if its last run settled the matter.
    fn tend(&mut self, container_spec: &'a ContainerSpec<'a>, again: bool) {
        let Some(instance) = self.observed.latest(container_spec.name()) else {
            return self.steps.push(SyncStep::Start { container_spec, attempt: 0, streak: 0 });
        };
        let Some(end) = &instance.end else { return self.check(container_spec, instance) };
        if !again && !restarts(self.desired, container_spec, instance) {
            return;
        }
        let ran_long =
            instance.started > Timestamp::UNIX_EPOCH && end.at.duration_since(instance.started) >= HEALTHY_RUN;
        let streak =
            if again || ran_long || instance.wanted_image != container_spec.image() { 0 } else { instance.streak };
        let wait = if streak == 0 { Duration::ZERO } else { BACKOFF.after(streak) };
        let until = end.at.checked_add(wait).unwrap_or(self.now);
        self.steps.push(if streak > 0 && self.now < until {
            SyncStep::BackOff { container_spec, wait, until }
        } else {
            SyncStep::Start {
                container_spec,
                attempt: instance.attempt.saturating_add(1),
                streak: streak.saturating_add(1),
            }
        });
    }

    /// Looks at a container that is running.
    fn check(&mut self, container_spec: &'a ContainerSpec<'a>, instance: &'a ContainerInstance) {
        let changed = resized(&instance.note.resources, container_spec.container.resources.as_ref());
        let mut policies = container_spec.container.resize_policy.iter().flatten();
        let (why, grace, replace) = if let Some(probe_failure) = &instance.note.probe_failure {
            (probe_failure.why.as_str(), probe_failure.grace_seconds, self.desired.restart_policy() != "Never")
        } else if instance.wanted_image != container_spec.image() {
            ("definition changed", None, true)
        } else if policies.any(|it| it.restart_policy == "RestartContainer" && changed.contains(&&*it.resource_name)) {
            ("resize requires restart", None, true)
        } else {
            return self.steps.extend((!changed.is_empty()).then_some(SyncStep::Resize { container_spec, instance }));
        };
        let why = format!("Container {} {why}{}", instance.name, if replace { ", will be restarted" } else { "" });
        let by = time::after(self.now, grace.unwrap_or(self.desired.grace_seconds()));
        self.steps.push(SyncStep::Stop { instance, by, why, replace });
    }

    fn collect_garbage(&mut self) {
        let observed = self.observed;
        let old = self
            .desired
            .containers
            .iter()
            .flat_map(|container_spec| observed.instances_of(container_spec.name()).skip(INSTANCES_KEPT));
        self.steps
            .extend(old.filter(|instance| !instance.is_running() && instance.sandbox.is_some()).map(SyncStep::Remove));
        let older = observed.sandboxes.iter().skip(1);
        self.stop_sandboxes(older.clone());
        let empty = older.filter(|sandbox| !observed.instances.iter().any(|instance| instance.is_in(sandbox)));
        self.steps.extend(empty.map(SyncStep::RemoveSandbox));
    }

    fn stop(&mut self, instance: &'a ContainerInstance, by: Timestamp) {
        self.steps.push(SyncStep::Stop {
            instance,
            by,
            why: format!("Stopping container {}", instance.name),
            replace: false,
        });
    }

    fn stop_sandboxes(&mut self, sandboxes: impl Iterator<Item = &'a Sandbox>) {
        self.steps.extend(sandboxes.filter(|sandbox| !sandbox.stopped).map(SyncStep::StopSandbox));
    }
}

#[cfg(test)]
mod tests;
