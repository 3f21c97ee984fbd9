//! What goes on beside a running container: its hooks, its probes, and its graceful stop.

mod check;
mod http;
mod shutdown;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, LifecycleHandler, Probe, ResourceRequirements};
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;
use troupe_bus::Backoff;
use troupe_model::meta::Uid;
use troupe_model::{Event, Key};

pub use self::check::ProbeTarget;
use self::check::{ProbeHandler, ProbeResult};
pub use self::shutdown::{Termination, shut_down};
use crate::api::ApiWriter;
use crate::lifecycle::{ProbeFailure, ProbeState};
use crate::metrics::ProbeCounter;
use crate::task::Task;
use crate::wakes::Wakes;

/// However little of the grace period is left, a container has this long between TERM and KILL.
pub const MIN_GRACE_PERIOD: Duration = Duration::from_secs(2);
const BETWEEN_STOPS: Duration = Duration::from_secs(2);
/// Few programs answer at their first instant. So through a probe's first period no failure counts, and it is repeated
/// this soon: a container is ready when it can be, and has all the time that its thresholds promise.
const WARMING_UP: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(2) };
const HOOK_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// One run of a container, and whom to tell what becomes of it.
pub struct ProbeSubject {
    pub api: Arc<dyn ApiWriter>,
    pub pod_wakes: Wakes<Uid>,
    pub pod: Uid,
    pub pod_key: Key,
    /// A blank Event about the container, if its pod is known.
    pub event: Option<Event>,
    pub target: ProbeTarget,
}

pub struct Prober {
    shared: Arc<ProberState>,
    watching: Option<Task<()>>,
    /// It runs once, however often the stop is brought forward.
    pre_stop: Option<Task<()>>,
    stopping: Option<(Timestamp, Task<()>)>,
    /// Users have been told that the next run is being held back.
    pub backing_off: bool,
}

struct ProberState {
    subject: ProbeSubject,
    note: Mutex<ProbeState>,
    pre_stop_ended: CancellationToken,
}

impl Prober {
    /// For a container that has just started.
    pub fn greet(subject: ProbeSubject) -> Self {
        let in_hook = subject.target.container.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some());
        Self::start(subject, Timestamp::now(), ProbeState { in_hook, ..Default::default() }, None)
    }

    /// For one that was running before this kubelet was. It stays as ready as its pod's status says, until a probe differs.
    pub fn adopt(subject: ProbeSubject, since: Timestamp, told: Option<&ContainerStatus>) -> Self {
        let (started, ready) = told.map_or((false, false), |told| (told.started == Some(true), told.ready));
        let resources = told.and_then(|told| told.resources.clone());
        Self::start(subject, since, ProbeState { started, ready, ..Default::default() }, resources)
    }

    fn start(
        subject: ProbeSubject,
        since: Timestamp,
        mut note: ProbeState,
        resources: Option<ResourceRequirements>,
    ) -> Self {
        let container = &subject.target.container;
        note.resources = resources.or_else(|| container.resources.clone()).unwrap_or_default();
        advance(&mut note, container);
        let has_probes = [&container.startup_probe, &container.liveness_probe, &container.readiness_probe];
        let has_work = note.in_hook || has_probes.iter().any(|probe| probe.is_some());
        let shared =
            Arc::new(ProberState { subject, note: Mutex::new(note), pre_stop_ended: CancellationToken::new() });
        let watching = has_work.then(|| shared.task(shared.clone().watch(since)));
        Self { shared, watching, pre_stop: None, stopping: None, backing_off: false }
    }

    /// Once the container is no longer `running`, this also ends the work beside it.
    pub fn note(&mut self, running: bool) -> ProbeState {
        if !running {
            self.watching = None;
            self.pre_stop = None;
            self.stopping = None;
        }
        self.shared.note.lock().clone()
    }

    pub fn resized(&self, resources: ResourceRequirements) {
        self.shared.note.lock().resources = resources;
    }

    /// Begins the `preStop` hook, unless it has begun.
    pub fn begin_pre_stop(&mut self, by: Timestamp) {
        self.pre_stop.get_or_insert_with(|| self.shared.task(self.shared.clone().pre_stop(by)));
    }

    /// Begins to stop the container, or brings forward a stop that has begun.
    pub fn stop(&mut self, by: Timestamp, why: String, replace: bool) {
        self.shared.note.lock().replaced = replace;
        if self.stopping.as_ref().is_some_and(|(earlier, _)| *earlier <= by) {
            return;
        }
        if self.stopping.is_none() {
            self.shared.tell(false, "Killing", why);
        }
        self.begin_pre_stop(by);
        self.stopping = Some((by, self.shared.task(self.shared.clone().stop(by))));
    }
}

fn left_until(moment: Timestamp) -> Duration {
    moment.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

/// Passes the stages that the container has no probe for.
fn advance(note: &mut ProbeState, container: &Container) {
    note.started |= !note.in_hook && container.startup_probe.is_none();
    note.ready |= note.started && container.readiness_probe.is_none();
}

/// Counts a probe's outcomes until enough in a row agree.
#[derive(Default)]
struct ProbeStreak {
    passing: bool,
    in_a_row: i32,
}

impl ProbeStreak {
    fn settles(&mut self, passed: bool, probe: &Probe) -> bool {
        *self = Self {
            passing: passed,
            in_a_row: if self.passing == passed { self.in_a_row.saturating_add(1) } else { 1 },
        };
        self.in_a_row
            >= if passed { probe.success_threshold.unwrap_or(1) } else { probe.failure_threshold.unwrap_or(3) }
    }
}

impl ProberState {
    fn task(&self, work: impl Future<Output = ()> + Send + 'static) -> Task<()> {
        Task::start(&self.subject.pod_wakes, self.subject.pod.clone(), work)
    }

    fn tell(&self, warning: bool, reason: &str, message: String) {
        if let Some(blank) = self.subject.event.clone() {
            self.subject.api.notify(Event { warning, reason: reason.into(), message, ..blank }, None);
        }
    }

    fn update(&self, change: impl FnOnce(&mut ProbeState)) {
        let mut note = self.note.lock();
        let before = note.clone();
        change(&mut note);
        advance(&mut note, &self.subject.target.container);
        if *note != before {
            self.subject.pod_wakes.wake(self.subject.pod.clone());
        }
    }

    fn sicken(&self, why: &str, probe: Option<&Probe>) {
        let grace_seconds = probe.and_then(|probe| probe.termination_grace_period_seconds);
        self.update(|note| note.probe_failure = Some(ProbeFailure { why: why.into(), grace_seconds }));
    }

    async fn watch(self: Arc<Self>, since: Timestamp) {
        let container = &self.subject.target.container;
        let in_hook = self.note.lock().in_hook;
        if let Some(hook) = container.lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_ref()).filter(|_| in_hook)
        {
            if !self.hook("PostStart", hook, HOOK_TIMEOUT).await {
                return self.sicken("failed its postStart hook", None);
            }
            self.update(|note| note.in_hook = false);
        }
        let started = self.note.lock().started;
        if let Some(probe) = container.startup_probe.as_ref().filter(|_| !started) {
            if !self.probe("Startup", probe, since, Some).await {
                return self.sicken("failed startup probe", Some(probe));
            }
            self.update(|note| note.started = true);
        }
        let liveness = async {
            if let Some(probe) = &container.liveness_probe {
                self.probe("Liveness", probe, since, |passed| (!passed).then_some(())).await;
                self.sicken("failed liveness probe", Some(probe));
            }
        };
        let readiness = async {
            let follow = |passed| {
                self.update(|note| note.ready = passed);
                None
            };
            if let Some(probe) = &container.readiness_probe {
                self.probe::<()>("Readiness", probe, since, follow).await;
            }
        };
        tokio::join!(liveness, readiness);
    }

    /// Probes until `settled`, which hears of each outcome that has reached its threshold, gives an answer.
    async fn probe<T>(&self, kind: &str, probe: &Probe, since: Timestamp, settled: impl Fn(bool) -> Option<T>) -> T {
        let seconds = |field: Option<i32>, default: i32| {
            Duration::from_secs(field.filter(|seconds| *seconds > 0).unwrap_or(default).unsigned_abs().into())
        };
        let age = Timestamp::now().duration_since(since).try_into().unwrap_or_default();
        let delay = seconds(probe.initial_delay_seconds, 0);
        let period = seconds(probe.period_seconds, 10);
        let mut warm_at = Instant::now() + (delay + period).saturating_sub(age);
        let mut early_failures = 0;
        let mut ticks = interval_at(Instant::now() + delay.saturating_sub(age), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let check = ProbeHandler::of_probe(probe, &self.subject.target);
        let ProbeSubject { pod, pod_key, target, .. } = &self.subject;
        let counter = ProbeCounter::new(kind, pod_key, pod, &target.container.name);
        let mut tally = ProbeStreak::default();
        loop {
            let began = ticks.tick().await;
            let passed = match check.run(&self.subject.target, seconds(probe.timeout_seconds, 1)).await {
                ProbeResult::Passed => {
                    counter.count("successful");
                    warm_at = began;
                    true
                }
                _ if began < warm_at => {
                    early_failures += 1;
                    ticks.reset_at(warm_at.min(Instant::now() + WARMING_UP.after(early_failures)));
                    continue;
                }
                ProbeResult::Failed(why) => {
                    counter.count("failed");
                    self.tell(true, "Unhealthy", format!("{kind} probe failed: {why}"));
                    false
                }
                // The runtime's trouble is not the container's, and must not get it killed.
                ProbeResult::Unknown(why) => {
                    counter.count("unknown");
                    self.tell(true, "Unhealthy", format!("{kind} probe errored and resulted in unknown state: {why}"));
                    continue;
                }
            };
            if let Some(answer) = tally.settles(passed, probe).then(|| settled(passed)).flatten() {
                return answer;
            }
        }
    }

    async fn hook(&self, kind: &str, hook: &LifecycleHandler, limit: Duration) -> bool {
        let (ProbeResult::Failed(why) | ProbeResult::Unknown(why)) =
            ProbeHandler::of_hook(hook).run(&self.subject.target, limit).await
        else {
            return true;
        };
        // What a hook prints may hold secrets, so it goes to the node's log and not into an Event.
        tracing::info!(container = self.subject.target.container.name, ?why, "the {kind} hook failed");
        self.tell(true, &format!("Failed{kind}Hook"), format!("{kind}Hook failed"));
        false
    }

    async fn pre_stop(self: Arc<Self>, by: Timestamp) {
        let left = left_until(by);
        let hook = self.subject.target.container.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.as_ref());
        if let Some(hook) = hook.filter(|_| !left.is_zero()) {
            self.hook("PreStop", hook, left.min(HOOK_TIMEOUT)).await;
        }
        self.pre_stop_ended.cancel();
    }

    async fn stop(self: Arc<Self>, by: Timestamp) {
        let left = || left_until(by);
        // A hook that outlasts the grace period is not waited for.
        let _ = timeout(left(), self.pre_stop_ended.cancelled()).await;
        while let Err(status) =
            self.subject.target.runtime.stop_container(&self.subject.target.id, left().max(MIN_GRACE_PERIOD)).await
        {
            self.tell(true, "FailedKillPod", format!("error killing pod: {}", status.message()));
            sleep(BETWEEN_STOPS).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_outcomes_in_a_row_reach_a_threshold() {
        let probe = Probe { success_threshold: Some(2), ..Default::default() };
        let mut tally = ProbeStreak::default();
        let outcomes = [false, false, true, false, false, false, true, true];
        let settled = outcomes.map(|passed| tally.settles(passed, &probe));
        assert_eq!(settled, [false, false, false, false, false, true, false, true]);
    }
}
