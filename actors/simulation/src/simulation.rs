//! The loop: of all that could happen next, the seed picks one thing.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::time::Duration;

use ipnet::Ipv4Net;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use troupe_model::command::{Answer, Command};
use troupe_model::store::Origin;
use troupe_model::user::NODE_PREFIX;
use troupe_model::{Action, Delta, Revision, Snapshot, Status, Timestamp};
use troupe_pipeline::{FieldValidation, Pipeline, bootstrap, role_verb};

use crate::api::MemoryApi;
use crate::control_plane::{ControlPlane, PendingCall};
use crate::env::SimulatedEnv;
use crate::kubelets::{HEARTBEAT, Kubelets, NodeAction};
use crate::{Clock, Random};

const SERVICE_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);
/// Longer than any back-off, so that a cluster this quiet has nothing left to retry.
const QUIET: Duration = Duration::from_secs(65);
const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(1800);
/// A cluster that makes more requests than this will never stop.
const MAX_LOG_LINES: usize = 20_000;

const SCHEDULER_TURNS: usize = 4;

/// Is told of all that happens.
pub trait Observer {
    /// `cluster` is as it is just after the change.
    fn changed(&mut self, author: &str, delta: &Delta, cluster: &Snapshot, kubelets: &Kubelets, now: Timestamp);
    fn refused(&mut self, author: &str, action: &Action, status: &Status);
}

/// The numbers are chances.
#[derive(Debug, Default)]
pub struct Faults {
    /// Of the control plane, before a request is served.
    pub crash: f64,
    pub lost_request: f64,
    pub lost_answer: f64,
    pub repeated_events: f64,
    pub store_is_down: bool,
    /// A planted bug: actors do not wait to see their own writes.
    pub answers_before_the_cache: bool,
}

#[derive(Clone, Copy)]
enum Move {
    AdvanceCache,
    Follow,
    BeginReconcile,
    Serve,
    Schedule,
    Kubelet,
}

pub struct Simulation<O> {
    pub random: Random,
    pub clock: Clock,
    pub faults: Faults,
    pub store: Snapshot,
    pub kubelets: Kubelets,
    pub observer: O,
    /// Everything that has happened, but for heartbeats.
    pub log: Vec<String>,
    /// How likely each [`Move`] is. A part with a low weight falls far behind the others.
    weights: [u32; 6],
    api: MemoryApi<SimulatedEnv>,
    /// The states of the store that the cache has yet to reach.
    unseen: VecDeque<Snapshot>,
    control_plane: ControlPlane,
    last_happening: Duration,
}

impl<O: Observer> Simulation<O> {
    /// A new cluster, with no faults, whose `nodes` are about to register.
    pub fn new(seed: u64, clock: Clock, nodes: &[&str], observer: O) -> Result<Self, Status> {
        let mut random = Random::seed_from_u64(seed);
        let settings = troupe_pipeline::Settings {
            service_cidr: SERVICE_CIDR,
            cluster_domain: "cluster.local".into(),
            issuers: Vec::new(),
        };
        let mut simulation = Self {
            weights: std::array::from_fn(|_| 5_u32.pow(random.random_range(0..3))),
            api: MemoryApi {
                pipeline: Pipeline::new(settings),
                env: SimulatedEnv { now: clock.date(), random: Random::seed_from_u64(random.random()).into() },
                // All actors here are of one release, so an unknown field is a mistake.
                validation: FieldValidation::Strict,
            },
            control_plane: ControlPlane::start(Snapshot::default(), random.random(), clock),
            random,
            clock,
            faults: Faults::default(),
            store: Snapshot::default(),
            unseen: VecDeque::new(),
            kubelets: Kubelets::new(nodes),
            observer,
            log: Vec::new(),
            last_happening: Duration::ZERO,
        };
        for action in bootstrap::missing(&simulation.store, bootstrap::namespaces()) {
            simulation.act(action)?;
        }
        Ok(simulation)
    }

    /// Does something as an administrator.
    pub fn act(&mut self, action: Action) -> Result<Value, Status> {
        self.commit("user", action).map(|answer| answer.object)
    }

    pub fn note(&mut self, line: impl AsRef<str>) {
        self.last_happening = self.clock.elapsed;
        self.log.push(format!("{:8.3} {}", self.clock.elapsed.as_secs_f64(), line.as_ref()));
    }

    fn commit(&mut self, author: &str, action: Action) -> Result<Answer, Status> {
        let command = Command { origin: Origin { author: author.into(), ..Origin::default() }, action: action.clone() };
        self.api.env.now = self.clock.date();
        let outcome = self.api.carry_out(&mut self.store, command);
        if !action.target.resource.is_heartbeat() {
            let result = outcome.as_ref().map_or_else(Status::to_string, |_| self.store.revision().to_string());
            self.note(format!("{author}: {} {} -> {result} {}", role_verb(&action.verb), action.target, action.body()));
        }
        let outcome = outcome.inspect_err(|status| self.observer.refused(author, &action, status))?;
        for (delta, cluster) in outcome.changes {
            self.observer.changed(author, &delta, &cluster, &self.kubelets, self.clock.date());
            self.unseen.push_back(cluster);
        }
        Ok(Answer { revision: self.store.revision(), object: outcome.object })
    }

    /// A kubelet that is refused finds the same task again. The observer has been told.
    fn commit_for_node(&mut self, (node, action): NodeAction) {
        let _ = self.commit(&format!("{NODE_PREFIX}{node}"), action);
    }

    /// Returns early if the cluster has made so many requests that it will never stop.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.clock.elapsed + duration;
        while self.clock.elapsed < end && self.log.len() < MAX_LOG_LINES {
            self.step(end);
        }
    }

    /// Runs until nothing has happened for a while, and `goal` finds nothing amiss. Otherwise says what is amiss.
    pub fn converge(&mut self, goal: impl Fn(&Self) -> Result<(), String>) -> Result<(), String> {
        let deadline = self.clock.elapsed + CONVERGENCE_TIMEOUT;
        loop {
            self.run_for(QUIET);
            let is_quiet = self.last_happening + QUIET <= self.clock.elapsed;
            let is_too_late = self.clock.elapsed >= deadline || self.log.len() >= MAX_LOG_LINES;
            match goal(self) {
                Ok(()) if is_quiet => return Ok(()),
                amiss if is_too_late => return amiss.and(Err("the writing never ends".into())),
                _ => {}
            }
        }
    }

    /// Each request that was under way has either been carried out or never will be: its sender is fenced.
    pub fn crash(&mut self) {
        let calls = std::mem::take(&mut self.control_plane.shared().calls);
        for PendingCall { author, action, .. } in calls {
            if let Some(action) = action.filter(|_| !self.faults.store_is_down && self.random.random()) {
                let _ = self.commit(&author, action);
            }
        }
        self.note("the control plane crashes");
        self.unseen.clear();
        self.control_plane = ControlPlane::start(self.store.clone(), self.random.random(), self.clock);
    }

    fn step(&mut self, end: Duration) {
        for action in self.kubelets.heartbeats(&self.store, self.clock) {
            if !self.faults.store_is_down {
                self.commit_for_node(action);
            }
        }
        self.control_plane.run(self.clock);
        let events = std::mem::take(&mut self.control_plane.shared().events);
        events.into_iter().for_each(|event| self.note(format!("Event {} about {}", event.reason, event.about)));

        let has_calls = !self.control_plane.shared().calls.is_empty();
        let possible = [
            (Move::AdvanceCache, !self.unseen.is_empty()),
            (Move::Follow, self.control_plane.has_news()),
            (Move::BeginReconcile, !self.control_plane.ready.is_empty()),
            (Move::Serve, has_calls),
            (Move::Schedule, self.control_plane.can_schedule(self.clock)),
            (Move::Kubelet, !self.faults.store_is_down && self.kubelets.has_tasks(&self.store)),
        ];
        let weight = |(next, is_possible): &(Move, bool)| self.weights[*next as usize] * u32::from(*is_possible);
        match possible.choose_weighted(&mut self.random, weight) {
            Ok((next, _)) => {
                self.make(*next);
                self.control_plane.run(self.clock);
                self.clock.elapsed += Duration::from_micros(self.random.random_range(0..4000));
            }
            Err(_) => {
                let alarm = self.control_plane.next_alarm().map(|alarm| self.clock.elapsed_at(alarm));
                let heartbeat = self.kubelets.next_heartbeat().unwrap_or(self.clock.elapsed + HEARTBEAT);
                self.clock.elapsed = alarm.unwrap_or(end).min(end).min(heartbeat).max(self.clock.elapsed);
            }
        }
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::AdvanceCache => {
                let count = self.random.random_range(1..=self.unseen.len());
                let reached = self.unseen.drain(..count).next_back();
                reached.into_iter().for_each(|cluster| self.control_plane.advance_cache(cluster));
            }
            Move::Follow => self.control_plane.follow(self.random.random_bool(self.faults.repeated_events)),
            Move::BeginReconcile => {
                let place = self.random.random_range(0..self.control_plane.ready.len());
                self.control_plane.begin_reconcile(place);
            }
            Move::Serve if self.random.random_bool(self.faults.crash) && !self.faults.store_is_down => self.crash(),
            Move::Serve => self.serve(),
            Move::Schedule => self.control_plane.schedule(SCHEDULER_TURNS, self.clock),
            Move::Kubelet => {
                if let Some(action) = self.kubelets.do_a_task(&self.store, self.clock.date(), &mut self.random) {
                    self.commit_for_node(action);
                }
            }
        }
    }

    fn serve(&mut self) {
        let PendingCall { author, action, answer } = {
            let calls = &mut self.control_plane.shared().calls;
            calls.swap_remove(self.random.random_range(0..calls.len()))
        };
        let lost = || Err(Status::unavailable("no answer came"));
        let outcome = match action {
            _ if self.faults.store_is_down || self.random.random_bool(self.faults.lost_request) => lost(),
            None => Ok(Answer { revision: self.store.revision(), object: Value::Null }),
            Some(action) => match self.commit(&author, action) {
                _ if self.random.random_bool(self.faults.lost_answer) => {
                    self.note("that answer is lost");
                    lost()
                }
                Ok(answer) if self.faults.answers_before_the_cache => {
                    Ok(Answer { revision: Revision::default(), ..answer })
                }
                outcome => outcome,
            },
        };
        // The task that asked may have been given up.
        let _ = answer.send(outcome);
    }
}
