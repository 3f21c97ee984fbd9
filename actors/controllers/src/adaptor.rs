//! Runs the controllers in the shared runner. Nothing else in this crate does I/O or reads a clock.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{future, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use troupe_bus::runner::{self, ReconcileRequest, Reconciler};
use troupe_bus::{ActorEnded, Client, Runtime, Share};
use troupe_model::aggregation::{AggregatedObjects, ListAggregated};
use troupe_model::pki::{SignCsr, Signed};
use troupe_model::usage::{ReadMetric, ReadUsage};
use troupe_model::{Action, Delta, Event, Resource, Revision, Snapshot, Status};

use crate::framework::{MetricResult, UsageResult};
use crate::{Env, Finished, GROUPS, Group, Host, Manager, Settings, Work};

/// A key rests this many times as long as it took to plan, so that a huge, busy object cannot fill a core.
const REST_FACTOR: u32 = 9;
const MIN_REST: Duration = Duration::from_millis(5);
const MAX_REST: Duration = Duration::from_millis(500);
/// A plan that takes this long would hold up the requests that share its thread, so the next gets one to itself.
const HEAVY: Duration = Duration::from_millis(20);

/// Its name among the runtime's originals.
pub const MANAGER: &str = "controllers";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] Status),
    #[error(transparent)]
    Ended(#[from] ActorEnded),
}

/// Runs one actor for each group of `host`, for as long as `share` stays the same.
pub async fn run(runtime: &Runtime, settings: &Settings, host: Host, share: Share) -> Result<Infallible, Error> {
    let manager = Arc::new(Manager::new(settings.clone()));
    if host == Host::Controllers {
        runtime.originals.offer(MANAGER, &manager);
    }
    let share = Arc::new(share);
    let groups = GROUPS.iter().filter(|group| group.host == host);
    let actors = groups.filter(|group| group.is_sharded || share.fence("").is_some()).map(|group| {
        let clients = group.controllers.iter().map(|it| (it.name, Client::new(runtime, it.name, None))).collect();
        let actor = Actor {
            group,
            clients,
            share: share.clone(),
            manager: manager.clone(),
            runtime: runtime.clone(),
            heavy: Mutex::default(),
        };
        Box::pin(runner::run(runtime, Arc::new(actor), stream::empty()))
    });
    Err(future::select_all(actors).await.0.into())
}

struct Actor {
    group: &'static Group,
    /// One for each controller, so that a change is recorded under its name.
    clients: HashMap<&'static str, Client>,
    share: Arc<Share>,
    manager: Arc<Manager>,
    runtime: Runtime,
    /// The keys whose last plan was [`HEAVY`].
    heavy: Mutex<HashSet<Work>>,
}

impl Reconciler for Actor {
    type Key = Work;
    type Error = Status;

    const CONCURRENCY: usize = 64;

    fn name(&self) -> &'static str {
        self.group.name
    }

    fn watches(&self, resource: &Resource) -> bool {
        self.group.watches(resource)
    }

    fn wakes(&self, delta: &Delta, cluster: &Snapshot) -> Vec<Work> {
        let mut woken = self.group.wakes(delta, cluster);
        woken.retain(|work| self.share.fence(self.group.namespace_of(work)).is_some());
        woken
    }

    async fn reconcile(&self, request: ReconcileRequest<Work>) -> Result<Option<Duration>, Status> {
        let Some(fence) = self.share.fence(self.group.namespace_of(&request.key)) else { return Ok(None) };
        let client = self.clients[request.key.author()].fenced(fence.clone());
        let is_heavy = self.heavy.lock().contains(&request.key);
        let env = Live { runtime: &self.runtime, client: &client, cause: request.cause, is_heavy };
        let began = Instant::now();
        let Finished { wake_at, planned_in } = self.manager.reconcile(&request.key, request.failures > 0, &env).await?;
        if planned_in >= HEAVY {
            self.heavy.lock().insert(request.key);
        } else if is_heavy {
            self.heavy.lock().remove(&request.key);
        }
        let rest = planned_in.saturating_mul(REST_FACTOR).min(MAX_REST).saturating_sub(began.elapsed());
        if rest >= MIN_REST {
            tokio::time::sleep(rest).await;
        }
        Ok(wake_at.map(|due| due.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
    }
}

/// The real cluster, for one reconcile.
struct Live<'a> {
    runtime: &'a Runtime,
    client: &'a Client,
    cause: Option<Revision>,
    is_heavy: bool,
}

impl Env for Live<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn entropy(&self) -> u64 {
        rand::random()
    }

    async fn snapshot(&self) -> Snapshot {
        self.runtime.cache.snapshot().await
    }

    async fn catch_up(&self) -> Result<Snapshot, Status> {
        Ok(self.runtime.cache.catch_up().await?)
    }

    async fn send(&self, action: Action) -> Result<Value, Status> {
        Ok(self.client.send(action, self.cause).await?.object)
    }

    async fn read_usage(&self, request: ReadUsage) -> UsageResult {
        self.runtime.bus.ask(request).await
    }

    async fn read_metric(&self, request: ReadMetric) -> MetricResult {
        self.runtime.bus.ask(request).await
    }

    async fn list_aggregated(&self, request: ListAggregated) -> Result<AggregatedObjects, Status> {
        self.runtime.bus.ask(request).await
    }

    async fn sign(&self, request: SignCsr) -> Result<Signed, Status> {
        self.runtime.bus.ask(request).await
    }

    fn tell(&self, event: Event) {
        self.client.notify(event, self.cause);
    }

    fn compute<T>(&self, plan: impl FnOnce() -> T) -> T {
        if self.is_heavy { tokio::task::block_in_place(plan) } else { plan() }
    }
}
