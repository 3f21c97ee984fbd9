//! The loop: of all that could happen next, the seed picks one thing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use troupe_model::{Action, Key, Revision, Snapshot, Status};

use crate::api;
use crate::control_plane::{Call, ControlPlane};
use crate::kubelets::{HEARTBEAT, Kubelets, LEASES};
use crate::watchdog::Watchdog;

/// Gives the same numbers on every machine.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Longer than any back-off, so that a cluster this quiet has nothing left to retry.
const QUIET: Duration = Duration::from_secs(65);
const LONGEST_CONVERGENCE: Duration = Duration::from_secs(1800);
const MOST_REQUESTS: usize = 20_000;
const LINES_SHOWN: usize = 80;

#[derive(Clone, Copy)]
pub struct Clock {
    began: Instant,
    pub elapsed: Duration,
}

impl Clock {
    pub fn date(self) -> Timestamp {
        Timestamp::constant(1_735_689_600, 0) + self.elapsed
    }

    pub fn instant(self) -> Instant {
        self.began + self.elapsed
    }
}

/// The numbers are chances.
#[derive(Debug, Default)]
pub struct Faults {
    crash: f64,
    lost_request: f64,
    lost_answer: f64,
    repeated_events: f64,
    pub store_is_down: bool,
    /// A planted bug.
    pub answers_before_the_cache: bool,
}

#[derive(Clone, Copy)]
enum Move {
    AdvanceCache,
    Follow,
    BeginTurn,
    Serve,
    Schedule,
    Kubelet,
}

pub struct Simulation {
    seed: u64,
    pub random: Random,
    pub clock: Clock,
    pub faults: Faults,
    /// How likely each [`Move`] is. A part with a low weight falls far behind the others.
    weights: [u32; 6],
    pub store: Snapshot,
    /// The states of the store that the cache has yet to reach.
    unseen: VecDeque<Snapshot>,
    control_plane: ControlPlane,
    pub kubelets: Kubelets,
    pub watchdog: Watchdog,
    /// Everything that has happened, but for heartbeats.
    pub log: Vec<String>,
    last_happening: Duration,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let mut chance = |highest: f64| *[0.0, highest / 4.0, highest].choose(&mut random).unwrap();
        let faults = Faults {
            crash: chance(0.04),
            lost_request: chance(0.08),
            lost_answer: chance(0.08),
            repeated_events: chance(0.4),
            ..Faults::default()
        };
        let clock = Clock { began: Instant::now(), elapsed: Duration::ZERO };
        let mut simulation = Self {
            seed,
            weights: std::array::from_fn(|_| *[1, 5, 25].choose(&mut random).unwrap()),
            control_plane: ControlPlane::start(Snapshot::default(), random.random(), clock),
            random,
            clock,
            faults,
            store: Snapshot::default(),
            unseen: VecDeque::new(),
            kubelets: Kubelets::new(),
            watchdog: Watchdog::default(),
            log: Vec::new(),
            last_happening: Duration::ZERO,
        };
        for name in [LEASES, "default"] {
            simulation.act(Action::create(Key::of::<Namespace>("", name), json!({})));
        }
        simulation
    }

    /// Does something as the user.
    #[track_caller]
    pub fn act(&mut self, action: Action) {
        self.commit("user", &action).unwrap();
    }

    pub fn note(&mut self, line: impl AsRef<str>) {
        self.last_happening = self.clock.elapsed;
        self.log.push(format!("{:8.3} {}", self.clock.elapsed.as_secs_f64(), line.as_ref()));
        assert!(self.log.len() < MOST_REQUESTS, "the writing never ends");
    }

    fn commit(&mut self, author: &str, action: &Action) -> Result<Revision, Status> {
        let outcome = api::apply(&mut self.store, action, self.clock.date());
        if !action.target.is::<Lease>() {
            let result =
                outcome.as_ref().map_or_else(|status| status.reason.clone(), |_| self.store.revision().to_string());
            let verb = format!("{:?}", action.verb);
            let verb = verb.split('(').next().unwrap();
            self.note(format!("{author}: {verb} {} -> {result} {}", action.target, action.body()));
        }
        if let Some(event) = outcome? {
            self.unseen.push_back(self.store.clone());
            self.watchdog.inspect(author, &event, &self.store, self.clock.date());
        }
        Ok(self.store.revision())
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.clock.elapsed + duration;
        while self.clock.elapsed < end {
            self.step(end);
        }
    }

    /// Runs until nothing has happened for a while, and `goal` finds nothing amiss.
    #[track_caller]
    pub fn converge(&mut self, goal: impl Fn(&Self) -> Result<(), String>) {
        let deadline = self.clock.elapsed + LONGEST_CONVERGENCE;
        loop {
            self.run_for(QUIET);
            let is_quiet = self.last_happening + QUIET <= self.clock.elapsed;
            match goal(self) {
                Ok(()) if is_quiet => return,
                amiss => assert!(self.clock.elapsed < deadline, "it does not converge: {amiss:?}"),
            }
        }
    }

    /// Each request that was under way has either been carried out or never will be: its sender is fenced.
    pub fn crash(&mut self) {
        let calls = std::mem::take(&mut self.control_plane.shared().calls);
        for Call { author, action, .. } in calls {
            if let Some(action) = action.filter(|_| !self.faults.store_is_down && self.random.random()) {
                let _ = self.commit(author, &action);
            }
        }
        self.note("the control plane crashes");
        self.unseen.clear();
        self.control_plane = ControlPlane::start(self.store.clone(), self.random.random(), self.clock);
    }

    fn step(&mut self, end: Duration) {
        for action in self.kubelets.heartbeats(&self.store, self.clock) {
            if !self.faults.store_is_down {
                self.commit("kubelet", &action).unwrap();
            }
        }
        self.control_plane.run(self.clock);
        let notices = std::mem::take(&mut self.control_plane.shared().notices);
        notices.into_iter().for_each(|notice| self.note(format!("Event {} about {}", notice.reason, notice.about)));

        let has_calls = !self.control_plane.shared().calls.is_empty();
        let possible = [
            (Move::AdvanceCache, !self.unseen.is_empty()),
            (Move::Follow, self.control_plane.has_news()),
            (Move::BeginTurn, !self.control_plane.ready.is_empty()),
            (Move::Serve, has_calls),
            (Move::Schedule, self.control_plane.can_schedule(self.clock)),
            (Move::Kubelet, !self.faults.store_is_down && self.kubelets.has_chores(&self.store)),
        ];
        let weight = |(next, is_possible): &(Move, bool)| self.weights[*next as usize] * u32::from(*is_possible);
        match possible.choose_weighted(&mut self.random, weight) {
            Ok((next, _)) => {
                self.make(*next);
                self.control_plane.run(self.clock);
                self.clock.elapsed += Duration::from_micros(self.random.random_range(0..4000));
            }
            Err(_) => {
                let alarm = self.control_plane.next_alarm().map(|alarm| alarm - self.clock.began);
                let heartbeat = self.kubelets.next_heartbeat().unwrap_or(self.clock.elapsed + HEARTBEAT);
                self.clock.elapsed = alarm.unwrap_or(end).min(end).min(heartbeat).max(self.clock.elapsed);
            }
        }
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::AdvanceCache => {
                let count = self.random.random_range(1..=self.unseen.len());
                self.control_plane.advance_cache(self.unseen.drain(..count).next_back().unwrap());
            }
            Move::Follow => self.control_plane.follow(self.random.random_bool(self.faults.repeated_events)),
            Move::BeginTurn => {
                let place = self.random.random_range(0..self.control_plane.ready.len());
                self.control_plane.begin_turn(place);
            }
            Move::Serve if self.random.random_bool(self.faults.crash) && !self.faults.store_is_down => self.crash(),
            Move::Serve => self.serve(),
            Move::Schedule => self.control_plane.schedule(self.clock),
            Move::Kubelet => {
                if let Some(action) = self.kubelets.do_a_chore(&self.store, self.clock.date(), &mut self.random) {
                    self.commit("kubelet", &action).unwrap();
                }
            }
        }
    }

    fn serve(&mut self) {
        let Call { author, action, answer } = {
            let calls = &mut self.control_plane.shared().calls;
            calls.swap_remove(self.random.random_range(0..calls.len()))
        };
        let lost = || Err(Status::unavailable("no answer came"));
        let outcome = match action {
            _ if self.faults.store_is_down || self.random.random_bool(self.faults.lost_request) => lost(),
            None => Ok(self.store.revision()),
            Some(action) => match self.commit(author, &action) {
                _ if self.random.random_bool(self.faults.lost_answer) => {
                    self.note("that answer is lost");
                    lost()
                }
                Ok(_) if self.faults.answers_before_the_cache => Ok(Revision::default()),
                outcome => outcome,
            },
        };
        answer.send(outcome).unwrap();
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let is_alone = crate::seeds().count() == 1;
            let shown = &self.log[if is_alone { 0 } else { self.log.len().saturating_sub(LINES_SHOWN) }..];
            eprintln!("seed {} failed, with {:?}, after:\n{}", self.seed, self.faults, shown.join("\n"));
        }
    }
}
