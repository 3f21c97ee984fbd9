//! How much work the API takes on at once. Each kind of work has a lane of its own, so none can crowd out another.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use troupe_model::{Resource, Status};

/// The `[api]` table of the settings: how many requests may be in hand. One more gets 429.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub reads: u16,
    pub writes: u16,
    /// Watches, logs and other streams.
    pub streams: u16,
    /// One more is closed at once. A single address may have three quarters of them.
    pub connections: u16,
}

impl Default for Limits {
    fn default() -> Self {
        Self { reads: 1024, writes: 1024, streams: 20_000, connections: 10_000 }
    }
}

const HEARTBEATS: u16 = 1024;
const COMMANDS: u16 = 512;
const PLANS: u16 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Read,
    Write,
    Stream,
    /// Leases and the status of Nodes: when these are late, healthy things are taken for dead.
    Heartbeat,
    /// What actors send on the bus.
    Command,
    Plan,
}

impl Lane {
    pub const ALL: [Self; 6] = [Self::Read, Self::Write, Self::Stream, Self::Heartbeat, Self::Command, Self::Plan];

    /// The heartbeats' lane if a call on one object of `resource` is a heartbeat, and else this one.
    pub fn unless_heartbeat(self, resource: &Resource, subresource: &str) -> Self {
        if resource.is_heartbeat() || (resource.is::<Node>() && subresource == "status") {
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
            Self::Plan => "plan",
        }
    }
}

pub struct Lanes {
    places: [(usize, Arc<Semaphore>); Lane::ALL.len()],
    /// One for each core: see [`Self::give_way`].
    turns: Arc<Semaphore>,
}

impl Lanes {
    pub fn new(limits: &Limits) -> Self {
        let widths = [limits.reads, limits.writes, limits.streams, HEARTBEATS, COMMANDS, PLANS].map(usize::from);
        let places = widths.map(|width| (width, Arc::new(Semaphore::new(width))));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { places, turns: Arc::new(Semaphore::new(cores)) }
    }

    /// A place in `lane`, or 429.
    pub fn enter(&self, lane: Lane) -> Result<OwnedSemaphorePermit, Status> {
        let (width, places) = &self.places[lane as usize];
        places.clone().try_acquire_owned().map_err(|_| {
            Status::too_many_requests(format_args!(
                "Too many requests, please try again later: the limit is {width} {} requests in flight",
                lane.name()
            ))
        })
    }

    /// Waits for a place in `lane`. The bus bounds how many commands can be waiting.
    pub async fn queue(&self, lane: Lane) -> Result<OwnedSemaphorePermit, Status> {
        let place = self.places[lane as usize].1.clone().acquire_owned().await.map_err(Status::internal)?;
        if lane == Lane::Command {
            self.give_way().await;
        }
        Ok(place)
    }

    /// Waits until the threads have seen to their sockets and to the tasks that are ready.
    ///
    /// tokio runs tasks in order, so a heartbeat or a user would otherwise wait at each step behind hundreds of
    /// commands. The turn is a task of its own, so that a sender which stops polling holds up nobody.
    async fn give_way(&self) {
        let turns = self.turns.clone();
        let turn = tokio::spawn(async move {
            let _turn = turns.acquire().await;
            tokio::task::yield_now().await;
        });
        let _ = turn.await;
    }

    pub fn in_flight(&self, lane: Lane) -> usize {
        let (width, places) = &self.places[lane as usize];
        width - places.available_permits()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::coordination::v1::Lease;
    use parking_lot::Mutex;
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

    #[tokio::test]
    async fn a_heartbeat_overtakes_the_commands_that_wait_and_they_all_follow() {
        let lanes = Arc::new(Lanes::new(&Limits::default()));
        let order = Arc::new(Mutex::new(Vec::new()));
        let tasks = [Lane::Command; 100].into_iter().chain([Lane::Heartbeat]).map(|lane| {
            let lanes = lanes.clone();
            let order = order.clone();
            tokio::spawn(async move { lanes.queue(lane).await.map(|_| order.lock().push(lane)) })
        });
        futures::future::join_all(tasks).await;
        let order = order.lock();
        assert_eq!((order[0], order.len()), (Lane::Heartbeat, 101));
    }

    #[tokio::test]
    async fn commands_that_are_no_longer_polled_hold_up_no_other() {
        let lanes = Lanes::new(&Limits::default());
        let mut abandoned = Vec::from_iter((1..COMMANDS).map(|_| Box::pin(lanes.queue(Lane::Command))));
        assert!(abandoned.iter_mut().all(|command| command.now_or_never().is_none()));
        assert!(lanes.queue(Lane::Command).await.is_ok());
    }
}
