//! One life of the process that runs the controllers and the scheduler. Nothing in it moves until it is told to.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use ipnet::Ipv4Net;
use parking_lot::{Mutex, MutexGuard};
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use smol_str::SmolStr;
use troupe_bus::Backoff;
use troupe_bus::queue::{Ending, Job, WorkQueue};
use troupe_controllers::{Env, GROUPS, Manager, Settings, Work};
use troupe_model::aggregation::{AggregatedObjects, ListAggregated};
use troupe_model::command::Answer;
use troupe_model::pki::{SignCsr, Signed};
use troupe_model::usage::{MetricValue, PodUsage, ReadMetric, ReadUsage};
use troupe_model::{Action, Delta, Event, Object, Revision, Snapshot, Status, Timestamp};
use troupe_scheduler::{Order, Profile, Scheduler, Ticket};

use crate::{Clock, Random};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(10), max: Duration::from_secs(60) };
const POD_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16);
const SCHEDULER: &str = "default-scheduler";

/// A request on its way to the API. One without an action asks for the latest revision.
pub struct PendingCall {
    pub author: SmolStr,
    pub action: Option<Action>,
    pub answer: oneshot::Sender<Result<Answer, Status>>,
}

/// What the process's tasks share.
pub struct TaskState {
    now: Timestamp,
    random: Random,
    pub cache: Snapshot,
    pub calls: Vec<PendingCall>,
    pub events: Vec<Event>,
    awaiting_the_cache: Vec<(Revision, oneshot::Sender<()>)>,
    ended_reconciles: Vec<(Work, Result<Option<Timestamp>, Status>)>,
    /// Each with its scheduler's name, and whether it succeeded.
    ended_orders: Vec<(SmolStr, Ticket, bool)>,
}

#[derive(Clone)]
struct SimulatedClient {
    author: SmolStr,
    shared: Arc<Mutex<TaskState>>,
}

impl SimulatedClient {
    fn shared(&self) -> MutexGuard<'_, TaskState> {
        self.shared.lock()
    }

    async fn call(&self, action: Option<Action>) -> Result<Value, Status> {
        let (answer, answered) = oneshot::channel();
        self.shared().calls.push(PendingCall { author: self.author.clone(), action, answer });
        let Answer { revision, object } = answered.await.map_err(Status::unavailable)??;
        if self.shared().cache.revision() < revision {
            let (reach, reached) = oneshot::channel();
            self.shared().awaiting_the_cache.push((revision, reach));
            reached.await.map_err(Status::unavailable)?;
        }
        Ok(object)
    }

    async fn carry_out(&self, order: Order) {
        let mut succeeded = true;
        for step in order.steps {
            if let Err(status) = self.send(step.action).await {
                let _ = self.catch_up().await;
                succeeded = step.removes && status.is_not_found();
            }
            if !succeeded {
                break;
            }
        }
        self.shared().ended_orders.push((self.author.clone(), order.ticket, succeeded));
    }
}

impl Env for SimulatedClient {
    fn now(&self) -> Timestamp {
        self.shared().now
    }

    fn entropy(&self) -> u64 {
        self.shared().random.random()
    }

    async fn snapshot(&self) -> Snapshot {
        self.shared().cache.clone()
    }

    async fn catch_up(&self) -> Result<Snapshot, Status> {
        self.call(None).await?;
        Ok(self.snapshot().await)
    }

    async fn send(&self, action: Action) -> Result<Value, Status> {
        self.call(Some(action)).await
    }

    async fn read_usage(&self, _: ReadUsage) -> Result<Vec<PodUsage>, Status> {
        Err(Status::unavailable("nothing is measured here"))
    }

    async fn read_metric(&self, _: ReadMetric) -> Result<Vec<MetricValue>, Status> {
        Err(Status::unavailable("nothing is measured here"))
    }

    async fn list_aggregated(&self, _: ListAggregated) -> Result<AggregatedObjects, Status> {
        Ok(AggregatedObjects { listings: Vec::new(), is_complete: true })
    }

    async fn sign(&self, _: SignCsr) -> Result<Signed, Status> {
        Ok(Err("a simulation has no CA".into()))
    }

    fn tell(&self, event: Event) {
        self.shared().events.push(event);
    }
}

pub struct ControlPlane {
    tasks: LocalPool,
    link: SimulatedClient,
    pub manager: Arc<Manager>,
    queue: WorkQueue<Work>,
    /// Keys whose reconcile has come, and has yet to begin.
    pub ready: Vec<Job<Work>>,
    /// The last snapshot whose changes have woken their keys.
    followed: Snapshot,
    pub schedulers: Vec<Scheduler>,
    scheduler_saw: Revision,
    /// The keys whose last reconcile failed.
    pub failures: HashMap<Work, Status>,
}

impl ControlPlane {
    /// A new holder of the leases starts with a cache that shows all that earlier ones did.
    pub fn start(cache: Snapshot, seed: u64, clock: Clock) -> Self {
        let settings = Settings {
            pod_cidr: POD_CIDR,
            event_lifetime: Duration::from_secs(3600),
            node_grace: Duration::from_secs(50),
        };
        let schedulers = vec![Scheduler::new(SCHEDULER, Profile::default())];
        let running = Self::resume(cache, Manager::new(settings), schedulers, BACKOFF, seed, clock);
        Self { followed: Snapshot::default(), ..running }
    }

    /// Takes over from actors that have done all that `cache` asks of them.
    pub fn resume(
        cache: Snapshot,
        manager: Manager,
        schedulers: Vec<Scheduler>,
        backoff: Backoff,
        seed: u64,
        clock: Clock,
    ) -> Self {
        let shared = TaskState {
            now: clock.date(),
            random: Random::seed_from_u64(seed),
            cache: cache.clone(),
            calls: Vec::new(),
            events: Vec::new(),
            awaiting_the_cache: Vec::new(),
            ended_reconciles: Vec::new(),
            ended_orders: Vec::new(),
        };
        Self {
            tasks: LocalPool::new(),
            link: SimulatedClient { author: SmolStr::default(), shared: Arc::new(Mutex::new(shared)) },
            manager: Arc::new(manager),
            queue: WorkQueue::new(backoff),
            ready: Vec::new(),
            followed: cache,
            schedulers,
            failures: HashMap::new(),
            scheduler_saw: Revision::default(),
        }
    }

    pub fn shared(&self) -> MutexGuard<'_, TaskState> {
        self.link.shared()
    }

    /// Runs each task until it waits for something, and takes the keys whose time has come.
    pub fn run(&mut self, clock: Clock) {
        self.shared().now = clock.date();
        self.tasks.run_until_stalled();
        let ended = std::mem::take(&mut self.shared().ended_reconciles);
        for (work, outcome) in ended {
            let wait = |due: Timestamp| due.duration_since(clock.date()).try_into().unwrap_or_default();
            match &outcome {
                Ok(_) => self.failures.remove(&work),
                Err(status) => self.failures.insert(work.clone(), status.clone()),
            };
            let ending = outcome.map_or(Ending::Failed, |wake_at| Ending::Done { again_after: wake_at.map(wait) });
            self.queue.finish(work, ending, clock.instant().into());
        }
        self.ready.extend(std::iter::from_fn(|| self.queue.start(clock.instant().into())));
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.queue
            .next_due()
            .map(Into::into)
            .into_iter()
            .chain(self.schedulers.iter().filter_map(Scheduler::next_alarm))
            .min()
    }

    pub fn advance_cache(&mut self, cache: Snapshot) {
        let mut shared = self.shared();
        for (_, reach) in shared.awaiting_the_cache.extract_if(.., |(revision, _)| *revision <= cache.revision()) {
            let _ = reach.send(());
        }
        shared.cache = cache;
    }

    pub fn has_news(&self) -> bool {
        self.followed.revision() < self.shared().cache.revision()
    }

    /// Wakes the keys that the cache's changes concern. With `again`, the same changes come once more next time.
    pub fn follow(&mut self, again: bool) {
        let cluster = self.shared().cache.clone();
        for group in GROUPS {
            for delta in cluster.changes_since(&self.followed, |resource| group.watches(resource)) {
                group.wakes(&delta, &cluster).into_iter().for_each(|work| self.queue.mark(work, Some(delta.revision)));
            }
        }
        if !again {
            self.followed = cluster;
        }
    }

    /// Wakes the keys that would be woken if `object` had changed.
    pub fn touch(&mut self, object: &Arc<Object>) {
        let cluster = self.shared().cache.clone();
        let side = Some(object.clone());
        let delta = Delta { key: object.key.clone(), revision: object.revision, before: side.clone(), after: side };
        GROUPS.iter().flat_map(|group| group.wakes(&delta, &cluster)).for_each(|work| self.queue.mark(work, None));
    }

    pub fn begin_reconcile(&mut self, place: usize) {
        let Job { key: work, failures, .. } = self.ready.swap_remove(place);
        let manager = self.manager.clone();
        let link = SimulatedClient { author: work.author().into(), ..self.link.clone() };
        let task = async move {
            let outcome = manager.reconcile(&work, failures > 0, &link).await;
            link.shared().ended_reconciles.push((work, outcome.map(|finished| finished.wake_at)));
        };
        self.spawn(task);
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        // It fails only once the pool is gone.
        let _ = self.tasks.spawner().spawn_local(task);
    }

    pub fn can_schedule(&mut self, clock: Clock) -> bool {
        let has_news = self.scheduler_saw < self.shared().cache.revision();
        let has_answers = !self.shared().ended_orders.is_empty();
        let is_due =
            |it: &mut Scheduler| it.next_alarm().is_some_and(|alarm| alarm <= clock.instant()) || it.has_work();
        has_news || has_answers || self.schedulers.iter_mut().any(is_due)
    }

    /// One round of each scheduler, in which so many pods get their turn.
    pub fn schedule(&mut self, turns: usize, clock: Clock) {
        let cluster = self.shared().cache.clone();
        let mut ended = std::mem::take(&mut self.shared().ended_orders);
        self.scheduler_saw = cluster.revision();
        let mut orders = Vec::new();
        for scheduler in &mut self.schedulers {
            let name = scheduler.name().clone();
            scheduler.observe(cluster.clone());
            for (_, ticket, succeeded) in ended.extract_if(.., |(author, ..)| *author == name) {
                scheduler.settle(ticket, succeeded, clock.instant());
            }
            let decided = scheduler.decide(turns, clock.instant(), clock.date());
            orders.extend(decided.into_iter().map(|order| (name.clone(), order)));
        }
        for (author, order) in orders {
            let link = SimulatedClient { author, ..self.link.clone() };
            self.spawn(async move { link.carry_out(order).await });
        }
    }
}
