//! The actor around the decision core. Rounds of decisions run on the role's own thread, and orders on tokio's pool.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, SpawnHandle, StreamHandler, WrapFuture};
use futures::stream;
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};
use troupe_bus::{Cache, Client, Runtime};
use troupe_model::store::Fence;
use troupe_model::{Revision, Snapshot, Status};

use crate::metrics::{Attempt, ProfileMetrics};
use crate::questions::{self, MAX_QUESTIONS, Question};
use crate::settings::{DEFAULT_PROFILE, lease_of};
use crate::{Order, OrderStep, Profile, Scheduler, Settings, Ticket};

const MAX_ORDERS_IN_FLIGHT: usize = 256;

/// Schedules the pods that ask for `name`, until this future is dropped. The default profile also answers questions.
pub async fn run(
    runtime: &Runtime,
    name: &str,
    profile: Profile,
    settings: &Arc<Settings>,
    fence: Fence,
) -> Result<Infallible, Status> {
    let (ask, mut asked) = mpsc::channel(MAX_QUESTIONS);
    let ask = Arc::new(ask);
    runtime.originals.offer(&lease_of(name), &ask);
    let follower = runtime.cache.follow(Scheduler::watches);
    let actor = SchedulerActor {
        scheduler: Scheduler::new(name, profile),
        client: Client::new(runtime, name, Some(fence)),
        cache: runtime.cache.clone(),
        pool: Handle::current(),
        span: Span::current(),
        settings: settings.clone(),
        metrics: ProfileMetrics::new(&runtime.metrics, name),
        questions: Vec::new(),
        ended: Vec::new(),
        in_flight: 0,
        is_round_due: false,
        alarm: None,
    };
    let running = runtime.arbiter.run(move |context| {
        context.add_stream(stream::poll_fn(move |waker| asked.poll_recv(waker)));
        context.add_stream(stream::unfold(follower, async |mut follower| {
            follower.next().await;
            Some((ClusterChanged, follower))
        }));
        actor
    });
    tokio::select! {
        ended = running => Err(Status::internal(ended)),
        ended = questions::serve(runtime, (*ask).clone()), if name == DEFAULT_PROFILE => Ok(ended?),
    }
}

struct ClusterChanged;

struct SchedulerActor {
    scheduler: Scheduler,
    client: Client,
    cache: Cache,
    pool: Handle,
    span: Span,
    settings: Arc<Settings>,
    metrics: ProfileMetrics,
    /// For the next round.
    questions: Vec<Question>,
    /// Orders that the scheduler has yet to hear of, and whether each succeeded.
    ended: Vec<(Ticket, bool)>,
    in_flight: usize,
    is_round_due: bool,
    alarm: Option<SpawnHandle>,
}

impl Actor for SchedulerActor {
    type Context = Context<Self>;
}

impl StreamHandler<ClusterChanged> for SchedulerActor {
    fn handle(&mut self, _: ClusterChanged, context: &mut Context<Self>) {
        self.wake(context);
    }
}

impl StreamHandler<Question> for SchedulerActor {
    fn handle(&mut self, question: Question, context: &mut Context<Self>) {
        self.questions.push(question);
        self.wake(context);
    }
}

impl SchedulerActor {
    /// Has a round run soon.
    fn wake(&mut self, context: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_round_due, true) {
            return;
        }
        if let Some(alarm) = self.alarm.take() {
            context.cancel_future(alarm);
        }
        let cache = self.cache.clone();
        let snapshot = async move {
            // What has ended meanwhile shares this round.
            tokio::task::yield_now().await;
            cache.snapshot().await
        };
        context.spawn(snapshot.into_actor(self).map(|snapshot, actor, context| actor.run_round(snapshot, context)));
    }

    fn run_round(&mut self, snapshot: Snapshot, context: &mut Context<Self>) {
        let _span = self.span.clone().entered();
        let began = Instant::now();
        self.is_round_due = false;
        let Self { scheduler, ended, questions, settings, .. } = self;
        scheduler.observe(snapshot);
        ended.drain(..).for_each(|(ticket, succeeded)| scheduler.settle(ticket, succeeded, began));
        questions.drain(..).for_each(|question| question.answer(scheduler, settings));
        let orders = scheduler.decide(MAX_ORDERS_IN_FLIGHT - self.in_flight, began, Timestamp::now());
        self.metrics.decided(orders.len(), began.elapsed());
        self.metrics.set_pending(self.scheduler.queue().pending());
        orders.into_iter().for_each(|order| self.start_order(order, began, context));

        if self.in_flight >= MAX_ORDERS_IN_FLIGHT {
            return;
        }
        if self.scheduler.has_work() {
            self.wake(context);
        } else if let Some(due) = self.scheduler.next_alarm() {
            self.alarm = Some(context.run_later(due.saturating_duration_since(Instant::now()), Self::wake));
        }
    }

    /// A panic in the order ends the actor, which starts afresh.
    fn start_order(&mut self, Order { ticket, cause, steps }: Order, began: Instant, context: &mut Context<Self>) {
        let client = self.client.clone();
        let cache = self.cache.clone();
        let revision = self.scheduler.revision().0;
        let span = tracing::info_span!("reconcile", key = %ticket.pod, cause = cause.0, revision);
        let first_began = self.scheduler.queue().get(&ticket.pod).and_then(|it| it.first_attempt);
        let order = async move { carry_out(steps, cause, &client, &cache).await };
        let task = AbortOnDropHandle::new(self.pool.spawn(order.instrument(span)));
        self.in_flight += 1;
        context.spawn(task.into_actor(self).map(move |outcome, actor, context| {
            let Ok(succeeded) = outcome else { return context.stop() };
            actor.metrics.attempted(Attempt { began, first_began }, &ticket, succeeded);
            actor.in_flight -= 1;
            actor.ended.push((ticket, succeeded));
            actor.wake(context);
        }));
    }
}

/// Returns whether every step was taken, and only once the cache shows what was done.
async fn carry_out(steps: Vec<OrderStep>, cause: Revision, client: &Client, cache: &Cache) -> bool {
    for OrderStep { action, event, removes } in steps {
        let target = action.target.clone();
        match client.send(action, Some(cause)).await {
            Ok(_) => event.into_iter().for_each(|event| client.notify(event, Some(cause))),
            Err(error) => {
                match error {
                    Status { code: 404 | 409 | 429 | 503, .. } => tracing::debug!(%target, %error, "a write failed"),
                    _ => tracing::warn!(%target, %error, "a write failed"),
                }
                // The write may have happened all the same. If this fails too, the kubelet's own check is the guard.
                let _ = cache.catch_up().await;
                if !(removes && error.is_not_found()) {
                    return false;
                }
            }
        }
    }
    true
}
