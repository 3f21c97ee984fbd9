//! The controllers. Each is a pure function from a snapshot to a plan, and [`Term::take_turn`] carries all plans out.
//!
//! `kit` is what a controller is made of. Each other folder is one actor, and lists its controllers in its `mod.rs`.

mod access;
mod adaptor;
mod cleanup;
mod group;
mod kit;
mod network;
mod nodes;
mod storage;
mod turn;
mod workloads;

use std::time::Duration;

use troupe_bus::Stage;

pub use crate::group::{Group, Work};
pub use crate::turn::{Finished, Surroundings, Term};

const LEASE: &str = "controllers";

pub static GROUPS: &[Group] = &[
    Group(workloads::CONTROLLERS),
    Group(network::CONTROLLERS),
    Group(nodes::CONTROLLERS),
    Group(storage::CONTROLLERS),
    Group(access::CONTROLLERS),
    Group(cleanup::CONTROLLERS),
];

#[derive(Clone, Debug)]
pub struct Settings {
    /// Each node gets a part of this for its pods.
    pub pod_range: ipnet::Ipv4Net,
    /// How long an Event is kept after it last happened.
    pub event_lifetime: Duration,
    /// How long a node may be silent.
    pub node_grace: Duration,
}

impl Settings {
    fn node_grace_seconds(&self) -> i64 {
        self.node_grace.as_secs().try_into().unwrap_or(i64::MAX).max(2)
    }
}

/// Runs every controller whenever this process holds their lease.
pub fn start(stage: &Stage, settings: Settings) {
    stage.supervisor.spawn("controllers", (stage.clone(), settings), |(stage, settings)| async move {
        stage.leases.hold(LEASE, |fence| adaptor::run(&stage, &settings, fence)).await
    });
}
