//! The controllers. Each is a pure function from a snapshot to a plan, and one adaptor carries all plans out.
//!
//! [`kit`] is what a controller is made of. Each other folder is one actor, and lists its controllers in its `mod.rs`.

mod access;
mod adaptor;
mod cleanup;
mod kit;
mod network;
mod nodes;
mod storage;
mod workloads;

use std::time::Duration;

use troupe_bus::Stage;

use crate::kit::Controller;

const LEASE: &str = "controllers";

/// The controllers of one group share an actor, so that a change is compared and queued once for all of them.
static GROUPS: &[&[Controller]] = &[
    workloads::CONTROLLERS,
    network::CONTROLLERS,
    nodes::CONTROLLERS,
    storage::CONTROLLERS,
    access::CONTROLLERS,
    cleanup::CONTROLLERS,
];

#[derive(Clone, Debug)]
pub struct Settings {
    /// Each node gets a part of this for its pods.
    pub pod_range: ipnet::Ipv4Net,
    /// How long an Event is kept after it last happened.
    pub event_lifetime: Duration,
}

/// Runs every controller whenever this process holds their lease.
pub fn start(stage: &Stage, settings: Settings) {
    stage.supervisor.spawn("controllers", (stage.clone(), settings), |(stage, settings)| async move {
        stage.leases.hold(LEASE, |fence| adaptor::run(&stage, &settings, GROUPS, fence)).await
    });
}
