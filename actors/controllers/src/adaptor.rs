//! Runs the controllers in the shared shell. Nothing else in this crate does I/O or reads a clock.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{future, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use troupe_bus::shell::{self, Reconciler, Turn};
use troupe_bus::{ActorEnded, Client, Share, Stage};
use troupe_model::pki::{ReadAuthority, SignCsr, Signed};
use troupe_model::usage::ReadUsage;
use troupe_model::{Action, Event, Notice, Resource, Revision, Snapshot, Status};

use crate::kit::Usage;
use crate::{Finished, GROUPS, Group, Settings, Surroundings, Term, Work};

/// A key rests this many times as long as it took to plan, so that a huge, busy object cannot fill a core.
const REST_FACTOR: u32 = 9;
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(500);
/// A plan that takes this long would hold up the requests that share its thread, so the next gets one to itself.
const HEAVY: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] Status),
    #[error(transparent)]
    Ended(#[from] ActorEnded),
}

/// Runs one actor for each group, for as long as `share` stays the same.
pub async fn run(stage: &Stage, settings: &Settings, share: Share) -> Result<Infallible, Error> {
    let term = Arc::new(Term::new(settings.clone(), stage.bus.ask(ReadAuthority).await?));
    let share = Arc::new(share);
    let actors = GROUPS.iter().filter(|group| group.is_sharded || share.fence("").is_some()).map(|group| {
        let clients = group.controllers.iter().map(|it| (it.name, Client::new(stage, it.name, None))).collect();
        let actor = Actor {
            group,
            clients,
            share: share.clone(),
            term: term.clone(),
            stage: stage.clone(),
            heavy: Mutex::default(),
        };
        Box::pin(shell::run(stage, Arc::new(actor), stream::empty()))
    });
    Err(future::select_all(actors).await.0.into())
}

struct Actor {
    group: &'static Group,
    /// One for each controller, so that a change is recorded under its name.
    clients: HashMap<&'static str, Client>,
    share: Arc<Share>,
    term: Arc<Term>,
    stage: Stage,
    /// The keys whose last plan was [`HEAVY`].
    heavy: Mutex<HashSet<Work>>,
}

impl Reconciler for Actor {
    type Key = Work;
    type Error = Status;

    const CONCURRENCY: usize = 64;

    fn watches(&self, resource: &Resource) -> bool {
        self.group.watches(resource)
    }

    fn wakes(&self, event: &Event, cluster: &Snapshot) -> Vec<Work> {
        let mut woken = self.group.wakes(event, cluster);
        woken.retain(|work| self.share.fence(self.group.namespace_of(work)).is_some());
        woken
    }

    async fn reconcile(&self, turn: Turn<Work>) -> Result<Option<Duration>, Status> {
        let Some(fence) = self.share.fence(self.group.namespace_of(&turn.key)) else { return Ok(None) };
        let client = self.clients[turn.key.author()].fenced(fence.clone());
        let is_heavy = self.heavy.lock().contains(&turn.key);
        let around = Live { stage: &self.stage, client: &client, cause: turn.cause, is_heavy };
        let began = Instant::now();
        let Finished { wake_at, planned_in } = self.term.take_turn(&turn.key, turn.failures > 0, &around).await?;
        if planned_in >= HEAVY {
            self.heavy.lock().insert(turn.key);
        } else if is_heavy {
            self.heavy.lock().remove(&turn.key);
        }
        let rest = planned_in.saturating_mul(REST_FACTOR).min(LONGEST_REST).saturating_sub(began.elapsed());
        if rest >= SHORTEST_REST {
            tokio::time::sleep(rest).await;
        }
        Ok(wake_at.map(|due| due.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
    }
}

/// The real cluster, for one turn.
struct Live<'a> {
    stage: &'a Stage,
    client: &'a Client,
    cause: Option<Revision>,
    is_heavy: bool,
}

impl Surroundings for Live<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn entropy(&self) -> u64 {
        rand::random()
    }

    async fn snapshot(&self) -> Snapshot {
        self.stage.cache.snapshot().await
    }

    async fn catch_up(&self) -> Result<Snapshot, Status> {
        Ok(self.stage.cache.catch_up().await?)
    }

    async fn send(&self, action: Action) -> Result<Value, Status> {
        Ok(self.client.send(action, self.cause).await?.object)
    }

    async fn read_usage(&self, request: ReadUsage) -> Usage {
        self.stage.bus.ask(request).await
    }

    async fn sign(&self, request: SignCsr) -> Result<Signed, Status> {
        self.stage.bus.ask(request).await
    }

    fn tell(&self, notice: Notice) {
        self.client.notify(notice, self.cause);
    }

    fn compute<T>(&self, plan: impl FnOnce() -> T) -> T {
        if self.is_heavy { tokio::task::block_in_place(plan) } else { plan() }
    }
}
