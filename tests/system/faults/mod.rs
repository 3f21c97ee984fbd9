//! Troupe under faults. docs/faults.md says what is promised, and how to run these tests for longer.

mod checker;
mod clients;
mod failover;
mod history;
mod outages;
mod planted;
mod postgres;
mod schedule;
mod site;
mod storm;

/// A number from the environment, with which a longer or another run is asked for.
fn variable(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
