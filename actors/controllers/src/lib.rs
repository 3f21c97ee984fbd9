//! The controllers. Each is a pure function from a snapshot to a plan, and [`Manager::reconcile`] carries all plans out.
//!
//! `framework` is what a controller is made of. Each other directory is one actor, and lists its controllers in its `mod.rs`.

mod access;
mod adaptor;
mod cleanup;
mod crds;
mod framework;
mod group;
mod network;
mod nodes;
mod reconcile;
mod storage;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use troupe_bus::Runtime;
use troupe_model::store::LeasePool;

pub use crate::group::{Group, Host, Work};
pub use crate::reconcile::{Env, Finished, Manager};

/// Replicas of two releases have to agree on this.
const SHARDS: u32 = 16;

pub static GROUPS: &[Group] = &[
    Group::by_namespace("workloads", workloads::CONTROLLERS),
    Group::by_namespace("network", network::CONTROLLERS),
    Group::whole("nodes", nodes::CONTROLLERS),
    Group::whole("storage", storage::CONTROLLERS),
    Group::by_namespace("access", access::CONTROLLERS),
    Group::whole("cleanup", cleanup::CONTROLLERS),
    Group::whole("crds", crds::CONTROLLERS),
    Group::whole("crd-naming", crds::ESTABLISHING).hosted_by(Host::Api),
];

#[derive(Clone, Debug)]
pub struct Settings {
    /// Each node gets a part of this for its pods.
    pub pod_cidr: ipnet::Ipv4Net,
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

/// Runs the controllers of `host` for this process's share of the namespaces.
pub fn start(runtime: &Runtime, settings: Settings, host: Host) {
    let (name, shards) = match host {
        Host::Controllers => ("controllers", SHARDS),
        Host::Api => ("api-controllers", 1),
    };
    runtime.supervisor.spawn(name, (runtime.clone(), settings), move |(runtime, settings)| async move {
        let pool = LeasePool { name: name.into(), shards };
        runtime.leases.share(pool, |share| adaptor::run(&runtime, &settings, host, share)).await
    });
}

/// The controllers for a copy of the cluster. See `Manager::fork`.
pub fn fork(runtime: &Runtime, settings: &Settings) -> Manager {
    runtime.originals.find(adaptor::MANAGER).unwrap_or_else(|| Arc::new(Manager::new(settings.clone()))).fork()
}
