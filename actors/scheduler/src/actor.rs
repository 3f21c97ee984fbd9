//! The actor around the decision core. Its handlers never wait: rounds of decisions and orders run on tokio's pools.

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
use troupe_model::{Revision, Status};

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
        scheduler: Some(Box::new(Scheduler::new(name, profile))),
        client: Client::new(runtime, name, Some(fence)),
        cache: runtime.cache.clone(),
        pool: Handle::current(),
        span: Span::current(),
        settings: settings.clone(),
        metrics: ProfileMetrics::new(&runtime.metrics, name),
        questions: Vec::new(),
        ended: Vec::new(),
        in_flight: 0,
        stale: false,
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

/// What one round of decisions gives back.
struct Round {
    scheduler: Box<Scheduler>,
    orders: Vec<Order>,
    /// Whether more pods wait for their turn.
    more: bool,
    began: Instant,
}

struct SchedulerActor {
    /// Away while a round runs.
    scheduler: Option<Box<Scheduler>>,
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
    /// Whether anything has happened since the last round began.
    stale: bool,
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
    /// Runs `work` on tokio's pool, then `then` here. A panic ends the actor, which starts afresh.
    fn hand_off<T: Send + 'static>(
        &mut self,
        context: &mut Context<Self>,
        work: impl Future<Output = Option<T>> + Send + 'static,
        then: fn(&mut Self, T, &mut Context<Self>),
    ) {
        let task = AbortOnDropHandle::new(self.pool.spawn(work.instrument(self.span.clone())));
        context.spawn(task.into_actor(self).map(move |result, driver, context| match result {
            Ok(Some(output)) => then(driver, output, context),
            _ => context.stop(),
        }));
    }

    /// Starts a round, now or when the one that is running ends.
    fn wake(&mut self, context: &mut Context<Self>) {
        self.stale = self.scheduler.is_none();
        let Some(mut scheduler) = self.scheduler.take() else { return };
        if let Some(alarm) = self.alarm.take() {
            context.cancel_future(alarm);
        }
        let cache = self.cache.clone();
        let ended = std::mem::take(&mut self.ended);
        let settings = self.settings.clone();
        let questions = std::mem::take(&mut self.questions);
        let turns = MAX_ORDERS_IN_FLIGHT - self.in_flight;
        let round = async move {
            let snapshot = cache.snapshot().await;
            let decide = move || {
                let now = Instant::now();
                scheduler.observe(snapshot);
                ended.into_iter().for_each(|(ticket, succeeded)| scheduler.settle(ticket, succeeded, now));
                questions.into_iter().for_each(|question| question.answer(&mut scheduler, &settings));
                let orders = scheduler.decide(turns, now, Timestamp::now());
                let more = scheduler.has_work();
                Round { scheduler, orders, more, began: now }
            };
            tokio::task::spawn_blocking(decide).await.ok()
        };
        self.hand_off(context, round, Self::end_round);
    }

    fn end_round(&mut self, Round { scheduler, orders, more, began }: Round, context: &mut Context<Self>) {
        let revision = scheduler.revision().0;
        let alarm = scheduler.next_alarm();
        self.metrics.decided(orders.len(), began.elapsed());
        self.metrics.set_pending(scheduler.queue().pending());
        for Order { ticket, cause, steps } in orders {
            self.in_flight += 1;
            let client = self.client.clone();
            let cache = self.cache.clone();
            let span =
                tracing::info_span!(parent: &self.span, "reconcile", key = %ticket.pod, cause = cause.0, revision);
            let attempt =
                Attempt { began, first_began: scheduler.queue().get(&ticket.pod).and_then(|it| it.first_attempt) };
            let order = async move { Some((attempt, ticket, carry_out(steps, cause, &client, &cache).await)) };
            self.hand_off(context, order.instrument(span), |driver, (attempt, ticket, succeeded), context| {
                driver.metrics.attempted(attempt, &ticket, succeeded);
                driver.in_flight -= 1;
                driver.ended.push((ticket, succeeded));
                driver.wake(context);
            });
        }
        self.scheduler = Some(scheduler);
        let has_room = self.in_flight < MAX_ORDERS_IN_FLIGHT;
        if self.stale || (more && has_room) {
            self.wake(context);
        } else if let Some(due) = alarm.filter(|_| has_room) {
            self.alarm = Some(context.run_later(due.saturating_duration_since(Instant::now()), Self::wake));
        }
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
