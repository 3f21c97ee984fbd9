//! The controllers. Each is a pure function from a snapshot to a plan, and [`Term::take_turn`] carries all plans out.
//!
//! `kit` is what a controller is made of. Each other folder is one actor, and lists its controllers in its `mod.rs`.

mod access;
mod adaptor;
mod cleanup;
mod crds;
mod group;
mod kit;
mod network;
mod nodes;
mod storage;
mod turn;
mod workloads;

use std::time::Duration;

use troupe_bus::Stage;
use troupe_model::store::Pool;

pub use crate::group::{Group, Work};
pub use crate::turn::{Finished, Surroundings, Term};

/// Replicas of two releases have to agree on this.
const SHARDS: u32 = 16;

pub static GROUPS: &[Group] = &[
    Group::by_namespace(workloads::CONTROLLERS),
    Group::by_namespace(network::CONTROLLERS),
    Group::whole(nodes::CONTROLLERS),
    Group::whole(storage::CONTROLLERS),
    Group::by_namespace(access::CONTROLLERS),
    Group::whole(cleanup::CONTROLLERS),
    Group::whole(crds::CONTROLLERS),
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

/// Runs the controllers for this process's share of the namespaces.
pub fn start(stage: &Stage, settings: Settings) {
    stage.supervisor.spawn("controllers", (stage.clone(), settings), |(stage, settings)| async move {
        let pool = Pool { name: "controllers".into(), shards: SHARDS };
        stage.leases.share(pool, |share| adaptor::run(&stage, &settings, share)).await
    });
}
