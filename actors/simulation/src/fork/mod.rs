//! A copy of a running cluster, which goes its own way. It does only what the writes made to it set off, so it costs in
//! proportion to those.

mod kubelets;
mod needs;

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Node;
use serde_json::Value;
use smol_str::SmolStr;
use troupe_bus::Backoff;
use troupe_controllers::{Manager, Work};
use troupe_model::command::{Answer, Command};
use troupe_model::event::Correlator;
use troupe_model::meta::Uid;
use troupe_model::store::Origin;
use troupe_model::{Action, Event, Json, Key, Snapshot, Status, Timestamp, time};
use troupe_pipeline::{Env, FieldValidation, Pipeline, Request};
use troupe_scheduler::Scheduler;

use self::kubelets::Kubelets;
use crate::Clock;
use crate::api::{Applied, MemoryApi};
use crate::control_plane::{ControlPlane, PendingCall};

/// A fork has settled when nothing has been written for this long. It outlasts the default tolerations and deadlines.
const QUIET: Duration = Duration::from_mins(15);
/// Slower than the real one, since each retry calls the real webhooks.
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_mins(5) };
const SCHEDULER_TURNS: usize = 256;
/// Of the objects that differ from the original.
const MAX_OBJECTS: usize = 20_000;
const MAX_BYTES: usize = 64 << 20;
const AUTHOR: &str = "simulation";

/// The pipeline's world in a fork.
pub trait ForkEnv: Env {
    fn set_time(&mut self, now: Timestamp);
    /// Whether the real time that the fork may take has run out.
    fn is_overdue(&self) -> bool;
}

/// Why a fork stopped before it had settled.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Exhausted {
    #[error("it touches more than {MAX_OBJECTS} objects")]
    Objects,
    #[error("it touches more than {} MiB of objects", MAX_BYTES >> 20)]
    Bytes,
    #[error("it takes too long to work out")]
    Time,
}

/// Copies of the running parts. None has seen anything later than the snapshot that the fork starts from.
pub struct Parts {
    pub pipeline: Pipeline,
    pub manager: Manager,
    pub schedulers: Vec<Scheduler>,
}

pub struct Fork<E> {
    store: Snapshot,
    clock: Clock,
    api: MemoryApi<E>,
    control_plane: ControlPlane,
    kubelets: Kubelets,
    last_write: Duration,
    /// The size of each object that has been written, and their sum.
    sizes: HashMap<Key, usize>,
    bytes: usize,
    warnings: HashMap<Uid, Event>,
    /// Who began the deletion of each object: a controller, a scheduler or a user.
    pub deleters: HashMap<Uid, SmolStr>,
}

impl<E: ForkEnv> Fork<E> {
    pub fn new(cluster: Snapshot, Parts { pipeline, manager, schedulers }: Parts, env: E) -> Self {
        let clock = Clock::starting_at(env.now());
        let seed = env.entropy() as u64;
        Self {
            control_plane: ControlPlane::resume(cluster.clone(), manager, schedulers, BACKOFF, seed, clock),
            store: cluster,
            clock,
            api: MemoryApi { pipeline, env, validation: FieldValidation::Ignore },
            kubelets: Kubelets::default(),
            last_write: Duration::ZERO,
            sizes: HashMap::new(),
            bytes: 0,
            warnings: HashMap::new(),
            deleters: HashMap::new(),
        }
    }

    pub fn cluster(&self) -> &Snapshot {
        &self.store
    }

    pub fn now(&self) -> Timestamp {
        self.clock.date()
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.api.pipeline
    }

    pub fn env(&self) -> &E {
        &self.api.env
    }

    /// Any profile's can give the verdicts on a pod.
    pub fn scheduler(&mut self) -> Option<&mut Scheduler> {
        self.control_plane.schedulers.first_mut()
    }

    pub fn is_scheduler(&self, author: &str) -> bool {
        self.control_plane.schedulers.iter().any(|scheduler| scheduler.name() == author)
    }

    pub fn pods_on(&self, node: &str) -> Vec<Key> {
        self.control_plane.manager.pods_on(node, &self.store, self.now())
    }

    /// Each object that a controller keeps failing at, with the answer that it gets.
    pub fn failures(&self) -> impl Iterator<Item = (&Key, &Status)> {
        self.control_plane.failures.iter().map(|(work, status)| (work.key(), status))
    }

    /// Carries out a request that has been authorized. Nothing follows from it until the fork is run.
    pub fn write(&mut self, request: &Request, warnings: &mut Vec<String>) -> Result<Value, Status> {
        let applied = self.api.write(&mut self.store, request, warnings)?;
        Ok(self.record(&request.user.name, applied))
    }

    /// The node's pods stop at once, and the control plane finds out in its own time.
    pub fn lose(&mut self, node: &str) {
        self.control_plane.manager.silence(node, &self.store, self.now());
        self.kubelets.lose(node);
        for pod in self.pods_on(node) {
            let stop = self.store.get(&pod).and_then(|pod| kubelets::stop_serving(pod, self.now()));
            stop.into_iter().for_each(|action| drop(self.commit(AUTHOR, action)));
        }
        self.control_plane.advance_cache(self.store.clone());
        self.store.find::<Node>("", node).into_iter().for_each(|node| self.control_plane.touch(node));
    }

    pub fn check_limits(&self) -> Result<(), Exhausted> {
        match () {
            () if self.sizes.len() > MAX_OBJECTS => Err(Exhausted::Objects),
            () if self.bytes > MAX_BYTES => Err(Exhausted::Bytes),
            () if self.api.env.is_overdue() => Err(Exhausted::Time),
            () => Ok(()),
        }
    }

    /// Does all that needs no time to pass. As in life, the kubelets are slower than the control plane.
    pub fn run(&mut self) -> Result<(), Exhausted> {
        while self.run_control_plane()? || self.run_kubelets()? {}
        Ok(())
    }

    /// Moves the clock to the next thing that is due. `false` means that the fork has settled.
    pub fn wait(&mut self) -> bool {
        let alarm = self.control_plane.next_alarm().map(|alarm| self.clock.elapsed_at(alarm));
        let Some(due) = alarm.filter(|due| *due <= self.last_write + QUIET) else { return false };
        self.clock.elapsed = due.max(self.clock.elapsed + Duration::from_millis(1));
        self.api.env.set_time(self.clock.date());
        true
    }

    /// Stores the controllers' last warning about each object as an Event, where a diagnosis looks for it.
    pub fn record_warnings(&mut self) {
        let mut correlator = Correlator::new(AUTHOR.into(), None);
        for (_, event) in std::mem::take(&mut self.warnings) {
            let action = correlator.record(event, self.now()).filter(|_| self.check_limits().is_ok());
            action.into_iter().for_each(|action| drop(self.commit(AUTHOR, action)));
        }
    }

    /// One round. It says whether there was anything to do.
    fn run_control_plane(&mut self) -> Result<bool, Exhausted> {
        self.check_limits()?;
        self.control_plane.advance_cache(self.store.clone());
        self.control_plane.run(self.clock);
        let calls = std::mem::take(&mut self.control_plane.shared().calls);
        // Plans under way are finished first, so that a burst of writes wakes each key once.
        if !calls.is_empty() {
            return calls.into_iter().try_for_each(|call| self.serve(call)).map(|()| true);
        }
        let events = std::mem::take(&mut self.control_plane.shared().events);
        self.warnings.extend(events.into_iter().filter(|it| it.warning).map(|event| (event.uid.clone(), event)));
        self.control_plane.follow(false);
        self.control_plane.run(self.clock);
        let (store, now) = (&self.store, self.clock.date());
        self.control_plane.ready.retain(|job| can_be_foreseen(&job.key, store, now));
        let ready = self.control_plane.ready.len();
        (0..ready).rev().for_each(|place| self.control_plane.begin_reconcile(place));
        let can_schedule = self.control_plane.can_schedule(self.clock);
        if can_schedule {
            self.control_plane.schedule(SCHEDULER_TURNS, self.clock);
        }
        Ok(ready > 0 || can_schedule)
    }

    fn serve(&mut self, PendingCall { author, action, answer }: PendingCall) -> Result<(), Exhausted> {
        let object = action.map_or(Ok(Value::Null), |action| self.commit(&author, action));
        // The task that asked may have been given up.
        let _ = answer.send(object.map(|object| Answer { revision: self.store.revision(), object }));
        self.check_limits()
    }

    fn run_kubelets(&mut self) -> Result<bool, Exhausted> {
        let before = self.store.revision();
        for key in self.kubelets.take_due() {
            if let Some(action) = self.kubelets.step(&key, &self.store, &self.api) {
                // What a webhook refuses here stays undone, as it would on a node.
                let _ = self.commit(AUTHOR, action);
            }
            self.check_limits()?;
        }
        Ok(self.store.revision() > before)
    }

    fn commit(&mut self, author: &str, action: Action) -> Result<Value, Status> {
        let origin = Origin { author: format!("system:troupe:{author}").into(), ..Origin::default() };
        let applied = self.api.carry_out(&mut self.store, Command { origin, action })?;
        Ok(self.record(author, applied))
    }

    fn record(&mut self, author: &str, Applied { object, changes }: Applied) -> Value {
        for (delta, cluster) in changes {
            self.last_write = self.clock.elapsed;
            let size = delta.after.as_ref().map_or(0, |object| object.body().len());
            self.bytes = self.bytes + size - self.sizes.insert(delta.key.clone(), size).unwrap_or_default();
            let is_going = delta.after.as_ref().is_none_or(|after| after.meta.is_deleting());
            if let Some(before) = delta.before.as_ref().filter(|before| is_going && !before.meta.is_deleting()) {
                self.deleters.insert(before.meta.uid.clone(), author.into());
            }
            self.kubelets.notice(&delta, &cluster);
        }
        object
    }
}

/// Time passes here only so that controllers can finish. It starts no CronJob, and no Job runs out of it.
fn can_be_foreseen(work: &Work, cluster: &Snapshot, now: Timestamp) -> bool {
    let is_late = || {
        let job = cluster.get(work.key()).filter(|job| job.key.is::<Job>())?;
        let started = job.field(&["status", "startTime"]).text().parse().ok()?;
        Some(time::after(started, job.field(&["spec", "activeDeadlineSeconds"]).as_i64()?) <= now)
    };
    match work.author() {
        "cronjob-controller" => false,
        "job-controller" => is_late() != Some(true),
        _ => true,
    }
}
