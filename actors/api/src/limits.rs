//! How much work the API takes on at once. Each kind of work has a lane of its own, so none can crowd out another.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use troupe_model::{Resource, Status};

/// The largest request body, and the largest stored object.
pub const LARGEST_BODY: usize = 3 << 20;

/// The `[api]` table of the settings: how many requests may be in hand. One more gets 429.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub reads: u16,
    pub writes: u16,
    /// Watches, logs and other streams.
    pub streams: u16,
}

impl Default for Limits {
    fn default() -> Self {
        Self { reads: 1024, writes: 1024, streams: 20_000 }
    }
}

const HEARTBEATS: u16 = 1024;
const COMMANDS: u16 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Read,
    Write,
    Stream,
    /// Leases and the status of Nodes: when these are late, healthy things are taken for dead.
    Heartbeat,
    /// What actors send on the bus.
    Command,
}

impl Lane {
    pub const ALL: [Self; 5] = [Self::Read, Self::Write, Self::Stream, Self::Heartbeat, Self::Command];

    /// The heartbeats' lane if a call on one object of `resource` is a heartbeat, and else this one.
    pub fn unless_heartbeat(self, resource: &Resource, subresource: &str) -> Self {
        if resource.is::<Lease>() || (resource.is::<Node>() && subresource == "status") {
            Self::Heartbeat
        } else {
            self
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "readOnly",
            Self::Write => "mutating",
            Self::Stream => "longRunning",
            Self::Heartbeat => "heartbeat",
            Self::Command => "command",
        }
    }
}

pub struct Lanes([(usize, Arc<Semaphore>); Lane::ALL.len()]);

impl Lanes {
    pub fn new(limits: &Limits) -> Self {
        let widths = [limits.reads, limits.writes, limits.streams, HEARTBEATS, COMMANDS].map(usize::from);
        Self(widths.map(|width| (width, Arc::new(Semaphore::new(width)))))
    }

    /// A place in `lane`, or 429.
    pub fn enter(&self, lane: Lane) -> Result<OwnedSemaphorePermit, Status> {
        let (width, places) = &self.0[lane as usize];
        places.clone().try_acquire_owned().map_err(|_| {
            Status::too_many_requests(format_args!(
                "Too many requests, please try again later: the limit is {width} {} requests in flight",
                lane.name()
            ))
        })
    }

    /// Waits for a place in `lane`. The bus bounds how many commands can be waiting.
    pub async fn queue(&self, lane: Lane) -> Result<OwnedSemaphorePermit, Status> {
        self.0[lane as usize].1.clone().acquire_owned().await.map_err(Status::internal)
    }

    pub fn in_flight(&self, lane: Lane) -> usize {
        let (width, places) = &self.0[lane as usize];
        width - places.available_permits()
    }
}

#[cfg(test)]
mod tests {
    use troupe_model::Typed;

    use super::*;

    #[test]
    fn a_full_lane_refuses_its_own_and_no_others() {
        let lanes = Lanes::new(&Limits { writes: 1, ..Limits::default() });
        let held = lanes.enter(Lane::Write).unwrap();
        assert_eq!(lanes.enter(Lane::Write).unwrap_err().code, 429);
        assert!(lanes.enter(Lane::Write.unless_heartbeat(&Lease::RESOURCE, "")).is_ok());
        drop(held);
        assert!(lanes.enter(Lane::Write).is_ok());
    }
}
