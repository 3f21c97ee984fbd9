//! The actor that controllers, the kubelet and the proxy all run in: events wake keys, and state decides.
//!
//! Its handlers never wait. Each run of a key is a task on tokio's pool, so a slow or panicking key stalls no other.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, SpawnHandle, StreamHandler, WrapFuture};
use futures::{Stream, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};
use troupe_model::{Delta, Resource, Revision, Snapshot};

use crate::metrics::workqueue::QueueMetrics;
use crate::queue::{Ending, Job, WorkQueue};
use crate::{ActorEnded, Backoff, Cache, Deltas, Runtime};

/// One failure is usually a race with another writer, and says nothing worth reading.
const FAILURES_WORTH_A_WARNING: u32 = 3;

pub trait Reconciler: Send + Sync + 'static {
    type Key: Clone + Debug + Eq + Hash + Send + Unpin;
    type Error: Display;

    /// How many keys may run at once.
    const CONCURRENCY: usize = 16;
    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(10), max: Duration::from_secs(60) };

    /// What its queue is called in the `workqueue_*` metrics.
    fn name(&self) -> &'static str;

    fn watches(&self, resource: &Resource) -> bool;

    /// The keys that `delta` may concern. At the start, every watched object comes as a new one. Keep it quick.
    fn wakes(&self, delta: &Delta, cluster: &Snapshot) -> Vec<Self::Key>;

    /// Brings one key to where it should be. The answer says when to run again even if nothing changes.
    fn reconcile(
        &self,
        request: ReconcileRequest<Self::Key>,
    ) -> impl Future<Output = Result<Option<Duration>, Self::Error>> + Send;
}

/// One run of one key.
pub struct ReconcileRequest<K> {
    pub key: K,
    /// The latest change that woke the key.
    pub cause: Option<Revision>,
    /// How many runs in a row have failed before this one.
    pub failures: u32,
    /// Shows everything that earlier runs sent through a [`crate::Client`] and had answered.
    pub cluster: Snapshot,
}

/// Runs `reconciler` until this future is dropped. `wakes` brings keys from outside the cluster, such as a runtime's.
pub async fn run<R: Reconciler>(
    runtime: &Runtime,
    reconciler: Arc<R>,
    wakes: impl Stream<Item = R::Key> + Send + 'static,
) -> ActorEnded {
    let watcher = reconciler.clone();
    let follower = runtime.cache.follow(move |resource| watcher.watches(resource));
    let cache = runtime.cache.clone();
    let pool = Handle::current();
    let span = Span::current();
    let metrics = QueueMetrics::new(&runtime.metrics, reconciler.name());
    runtime
        .arbiter
        .run(move |context| {
            let changes = stream::unfold(follower, async |mut follower| Some((follower.next().await, follower)));
            context.add_stream(stream::select(changes.map(Wake::Cluster), wakes.map(Wake::Key)));
            let queue = WorkQueue::new(R::BACKOFF);
            Runner { reconciler, cache, pool, span, queue, metrics, running: 0, alarm: None }
        })
        .await
}

enum Wake<K> {
    Cluster(Deltas),
    Key(K),
}

struct Runner<R: Reconciler> {
    reconciler: Arc<R>,
    cache: Cache,
    pool: Handle,
    span: Span,
    queue: WorkQueue<R::Key>,
    metrics: QueueMetrics,
    running: usize,
    alarm: Option<(Instant, SpawnHandle)>,
}

impl<R: Reconciler> Actor for Runner<R> {
    type Context = Context<Self>;
}

impl<R: Reconciler> StreamHandler<Wake<R::Key>> for Runner<R> {
    fn handle(&mut self, wake: Wake<R::Key>, context: &mut Context<Self>) {
        match wake {
            Wake::Key(key) => self.queue.mark(key, None),
            Wake::Cluster(Deltas { deltas, cluster }) => {
                for delta in deltas {
                    for key in self.reconciler.wakes(&delta, &cluster) {
                        self.queue.mark(key, Some(delta.revision));
                    }
                }
            }
        }
        self.start_ready(context);
    }
}

impl<R: Reconciler> Runner<R> {
    fn start_ready(&mut self, context: &mut Context<Self>) {
        self.metrics.holds(self.queue.depth(), Instant::now());
        while self.running < R::CONCURRENCY {
            let began = Instant::now();
            let Some(job) = self.queue.start(began) else { return self.set_alarm(context) };
            self.metrics.started(self.queue.depth(), began);
            self.running += 1;
            let key = job.key.clone();
            let revision = self.cache.revision().map(|it| it.0);
            let cause = job.cause.map(|it| it.0);
            let span = tracing::info_span!(parent: &self.span, "reconcile", ?key, revision, cause);
            let task = self.pool.spawn(reconcile(self.reconciler.clone(), self.cache.clone(), job).instrument(span));
            context.spawn(AbortOnDropHandle::new(task).into_actor(self).map(move |ending, runner, context| {
                runner.running -= 1;
                let ending = ending.unwrap_or(Ending::Failed);
                runner.metrics.finished(ending, began.elapsed());
                runner.queue.finish(key, ending, Instant::now());
                runner.start_ready(context);
            }));
        }
    }

    /// Makes sure that the actor wakes by the time its next timer is due. Waking early does no harm.
    fn set_alarm(&mut self, context: &mut Context<Self>) {
        let Some(due) = self.queue.next_due().filter(|due| self.alarm.is_none_or(|(set_for, _)| *due < set_for)) else {
            return;
        };
        let alarm = context.run_later(due.saturating_duration_since(Instant::now()), |runner, context| {
            runner.alarm = None;
            runner.start_ready(context);
        });
        if let Some((_, later)) = self.alarm.replace((due, alarm)) {
            context.cancel_future(later);
        }
    }
}

async fn reconcile<R: Reconciler>(reconciler: Arc<R>, cache: Cache, job: Job<R::Key>) -> Ending {
    let Job { key, cause, failures } = job;
    match reconciler.reconcile(ReconcileRequest { key, cause, failures, cluster: cache.snapshot().await }).await {
        Ok(again_after) => return Ending::Done { again_after },
        Err(error) if failures >= FAILURES_WORTH_A_WARNING => tracing::warn!(%error, failures, "backing off"),
        Err(error) => tracing::debug!(%error, failures, "backing off"),
    }
    Ending::Failed
}
