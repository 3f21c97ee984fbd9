//! Stories that the real pipeline, controllers and scheduler must come through, whatever the seed.
//!
//! A seed decides what a user does, which of the possible next things happens, how far the cache lags, which events
//! come twice, which requests and answers are lost, and between which two actions the control plane crashes.
//!
//! `SEEDS=17 cargo test -p troupe-simulation every_seed` replays one seed, and `SEEDS=0..5000` tries many.

// A helper fails its test by panicking, as the test itself would.
#![cfg(test)]

mod cron;
mod drain;
mod outages;
mod story;
mod watchdog;
mod workloads;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use k8s_openapi::api::core::v1::Namespace;
use rand::seq::IndexedRandom;
use serde_json::json;
use troupe_model::{Action, Key, Timestamp};
use troupe_simulation::{Clock, Faults};

use crate::watchdog::Watchdog;

type Simulation = troupe_simulation::Simulation<Watchdog>;

const NODES: [&str; 3] = ["a", "b", "c"];
const NAMESPACE: &str = "shop";
/// 2025-01-01T00:00:00Z.
const BEGINNING: Timestamp = Timestamp::constant(1_735_689_600, 0);
const USUAL_SEEDS: Range<u64> = 0..60;
const LINES_SHOWN: usize = 80;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number, or a range such as 0..100");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// A cluster with the faults that `seed` gives it.
fn cluster(seed: u64) -> Simulation {
    let mut simulation = Simulation::new(seed, Clock::starting_at(BEGINNING), &NODES, Watchdog::default()).unwrap();
    let mut chance = |highest: f64| *[0.0, highest / 4.0, highest].choose(&mut simulation.random).unwrap();
    simulation.faults = Faults {
        crash: chance(0.04),
        lost_request: chance(0.08),
        lost_answer: chance(0.08),
        repeated_events: chance(0.4),
        ..Faults::default()
    };
    simulation.act(Action::create(Key::of::<Namespace>("", NAMESPACE), json!({}))).unwrap();
    simulation
}

fn play(seed: u64, simulation: &mut Simulation) {
    match seed % 6 {
        4 => cron::play(simulation),
        5 => drain::play(simulation),
        _ => story::play(simulation),
    }
    story::end(simulation);
}

fn passes(seed: u64) -> bool {
    let mut simulation = cluster(seed);
    let outcome = catch_unwind(AssertUnwindSafe(|| play(seed, &mut simulation)));
    if outcome.is_err() {
        let Simulation { log, faults, .. } = simulation;
        let shown = &log[if seeds().count() == 1 { 0 } else { log.len().saturating_sub(LINES_SHOWN) }..];
        eprintln!("seed {seed} failed, with {faults:?}, after:\n{}", shown.join("\n"));
    }
    outcome.is_ok()
}

#[test]
fn every_seed_keeps_its_bounds_converges_and_falls_silent() {
    let seeds = Mutex::new(seeds());
    let failed = Mutex::new(Vec::new());
    let next = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            let failing = std::iter::from_fn(next).filter(|seed| !passes(*seed));
            scope.spawn(|| failing.for_each(|seed| failed.lock().unwrap().push(seed)));
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds failed");
}

#[test]
fn a_seed_replays_exactly() {
    let log = |seed| {
        let mut simulation = cluster(seed);
        play(seed, &mut simulation);
        simulation.log
    };
    let logs = [3, 4, 5].map(|seed| (log(seed), log(seed)));
    assert!(logs.iter().all(|(first, second)| first == second));
    assert!(logs[0] != logs[1]);
}

/// Shows that the checks of bounds can fail. With some seeds another check catches the fault first.
#[test]
fn a_client_that_does_not_wait_to_see_its_own_writes_is_caught() {
    let breaks_a_bound = |seed| {
        let mut simulation = cluster(seed);
        simulation.faults.answers_before_the_cache = true;
        let outcome = catch_unwind(AssertUnwindSafe(|| story::play(&mut simulation)));
        outcome.is_err_and(|panic| panic.downcast_ref::<String>().is_some_and(|message| message.contains("beyond its")))
    };
    assert!(USUAL_SEEDS.into_iter().any(breaks_a_bound));
}
