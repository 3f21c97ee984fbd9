//! The real controllers and scheduler, run against an in-memory API on a simulated clock.
//!
//! A seed decides what a user does, which of the possible next things happens, how far the cache lags, which events
//! come twice, which requests and answers are lost, and between which two actions the control plane crashes.
//!
//! `SEEDS=17 cargo test --test simulation every_seed` replays one seed, and `SEEDS=0..5000` tries many.

// A helper fails its test by panicking, as the test itself would.
#![cfg(test)]

mod api;
mod control_plane;
mod kubelets;
mod outages;
mod simulation;
mod story;
mod watchdog;
mod workloads;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use crate::simulation::Simulation;

const USUAL_SEEDS: Range<u64> = 0..60;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number, or a range such as 0..100");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn every_seed_keeps_its_bounds_converges_and_falls_silent() {
    let (seeds, failed) = (Mutex::new(seeds()), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                let failing = std::iter::from_fn(next)
                    .filter(|seed| catch_unwind(|| story::play(&mut Simulation::new(*seed))).is_err());
                failing.for_each(|seed| failed.lock().unwrap().push(seed));
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds failed");
}

#[test]
fn a_seed_replays_exactly() {
    let log = |seed| {
        let mut simulation = Simulation::new(seed);
        story::play(&mut simulation);
        std::mem::take(&mut simulation.log)
    };
    let logs = [1, 2, 3].map(|seed| (log(seed), log(seed)));
    assert!(logs.iter().all(|(first, second)| first == second));
    assert!(logs[0] != logs[1]);
}

/// Shows that the checks can fail.
#[test]
#[should_panic(expected = "beyond its")]
fn a_client_that_does_not_wait_to_see_its_own_writes_is_caught() {
    for seed in USUAL_SEEDS {
        let mut simulation = Simulation::new(seed);
        simulation.faults.answers_before_the_cache = true;
        story::play(&mut simulation);
    }
}
