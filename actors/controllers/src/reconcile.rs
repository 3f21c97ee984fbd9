//! One run of one key. It reaches the world only through [`Env`], so a simulation runs this very code.
//!
//! A reconcile plans, carries the steps out, and then plans again to report: a status always describes what the steps
//! really did, and a burst of steps costs one write of it.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use troupe_model::aggregation::{AggregatedObjects, ListAggregated};
use troupe_model::pki::{SignCsr, Signed};
use troupe_model::usage::{ReadMetric, ReadUsage};
use troupe_model::{Action, Event, Key, Snapshot, Status, Verb};

use crate::framework::{
    Aggregated, Context, Index, Learned, Memory, MetricResult, Plan, Question, Refusal, Step, UsageResult,
};
use crate::{Settings, Work};

/// The most steps of one plan that are under way at once.
const MAX_WINDOW: usize = 128;

/// The clock, chance, the cache and the API.
pub trait Env: Sync {
    fn now(&self) -> Timestamp;
    fn entropy(&self) -> u64;
    /// The cache as it is, which may be behind the store.
    fn snapshot(&self) -> impl Future<Output = Snapshot> + Send;
    /// A snapshot that shows every write made so far.
    fn catch_up(&self) -> impl Future<Output = Result<Snapshot, Status>> + Send;
    /// Succeeds only once the cache shows what the action did.
    fn send(&self, action: Action) -> impl Future<Output = Result<Value, Status>> + Send;
    fn read_usage(&self, request: ReadUsage) -> impl Future<Output = UsageResult> + Send;
    fn read_metric(&self, request: ReadMetric) -> impl Future<Output = MetricResult> + Send;
    fn list_aggregated(
        &self,
        request: ListAggregated,
    ) -> impl Future<Output = Result<AggregatedObjects, Status>> + Send;
    fn sign(&self, request: SignCsr) -> impl Future<Output = Result<Signed, Status>> + Send;
    fn tell(&self, event: Event);
    /// Runs `plan`, which for a huge object keeps its thread for long.
    fn compute<T>(&self, plan: impl FnOnce() -> T) -> T {
        plan()
    }
}

/// A reconcile that went well.
pub struct Finished {
    /// When to run again, even if nothing changes.
    pub wake_at: Option<Timestamp>,
    pub planned_in: Duration,
}

/// What all controllers share for as long as their lease is held.
pub struct Manager {
    settings: Settings,
    index: Mutex<Index>,
    memories: Mutex<HashMap<Work, Memory>>,
}

impl Manager {
    pub fn new(settings: Settings) -> Self {
        let index = Mutex::new(Index::new(settings.node_grace_seconds()));
        Self { settings, index, memories: Mutex::default() }
    }

    /// A copy for a simulation that has no heartbeats. Each node that is heard now goes on being heard.
    pub(crate) fn fork(&self) -> Self {
        let index = Mutex::new(self.index.lock().without_heartbeats());
        Self { settings: self.settings.clone(), index, memories: Mutex::default() }
    }

    /// Has a node of a fork fall silent.
    pub fn silence(&self, node: &str, cluster: &Snapshot, now: Timestamp) {
        let mut index = self.index.lock();
        index.advance(cluster, now);
        index.silence(node);
    }

    pub fn pods_on(&self, node: &str, cluster: &Snapshot, now: Timestamp) -> Vec<Key> {
        self.index.lock().advance(cluster, now).pods_on(node).map(|pod| pod.key.clone()).collect()
    }

    /// Runs `work` once. `is_retry` says that its last reconcile failed.
    pub async fn reconcile<S: Env>(&self, work: &Work, is_retry: bool, env: &S) -> Result<Finished, Status> {
        // A write that went unanswered may have happened all the same.
        let cluster = if is_retry { env.catch_up().await? } else { env.snapshot().await };
        let mut learned = Learned { memory: self.memories.lock().get(work).cloned(), ..Learned::default() };
        let began = env.now();
        let mut plan = self.plan(work, &cluster, &learned, env)?;
        let planned_in = env.now().duration_since(began).try_into().unwrap_or_default();
        if plan.needs_confirming {
            plan = self.plan(work, &env.catch_up().await?, &learned, env)?;
        }
        plan = self.complete(plan, work, &mut learned, env).await?;
        plan.events.drain(..).for_each(|event| env.tell(event));

        let has_steps = plan.has_steps();
        let sender = Sender { env, is_retry };
        learned.refusal = sender.carry_out(std::mem::take(&mut plan.stages)).await.err();
        if learned.refusal.is_none() {
            learned.memory = plan.memory.take();
            self.remember(work, learned.memory.clone());
        }
        if has_steps {
            // After a lost race the next reconcile comes at once, and reports even if it loses again.
            let lost_a_race = !is_retry && learned.refusal.as_ref().is_some_and(|it| !it.is_worth_telling());
            if work.controller.reports && !lost_a_race {
                plan = self.plan(work, &env.snapshot().await, &learned, env)?;
                plan = self.complete(plan, work, &mut learned, env).await?;
            } else {
                plan.status = None;
            }
        }
        if let Some(status) = plan.status {
            env.send(status).await?;
            plan.announcements.into_iter().for_each(|event| env.tell(event));
        }
        match learned.refusal {
            Some(refusal) => Err(refusal.status),
            None => Ok(Finished { wake_at: plan.wake_at, planned_in }),
        }
    }

    /// Answers the plan's questions, until it has none.
    async fn complete<S: Env>(
        &self,
        mut plan: Plan,
        work: &Work,
        learned: &mut Learned,
        env: &S,
    ) -> Result<Plan, Status> {
        while let Some(question) = plan.question.take() {
            match question {
                Question::Command(action) => learned.answers.push(env.send(*action).await?),
                Question::Usage(request) => learned.usage = Some(env.read_usage(request).await),
                Question::Metric(request) => learned.metrics.push((request.clone(), env.read_metric(request).await)),
                Question::Aggregated(request) => {
                    let listed = env.list_aggregated(request).await?;
                    learned.aggregated.push(Aggregated::over(env.catch_up().await?, listed));
                }
                Question::Certificate(request) => learned.certificate = Some(env.sign(request).await?),
            }
            plan = self.plan(work, &env.snapshot().await, learned, env)?;
        }
        Ok(plan)
    }

    fn plan(&self, work: &Work, cluster: &Snapshot, learned: &Learned, env: &impl Env) -> Result<Plan, Status> {
        let now = env.now();
        let index = self.index.lock().advance(cluster, now).clone();
        let cluster = index.cluster();
        let entropy = env.entropy();
        let context = Context { cluster, index: &index, now, entropy, learned, settings: &self.settings };
        Ok(env.compute(|| work.controller.plan(&work.key, &context))?)
    }

    fn remember(&self, work: &Work, memory: Option<Memory>) {
        let mut memories = self.memories.lock();
        match memory {
            Some(memory) => memories.insert(work.clone(), memory),
            None => memories.remove(work),
        };
    }
}

struct Sender<'a, S> {
    env: &'a S,
    is_retry: bool,
}

impl<S: Env> Sender<'_, S> {
    async fn carry_out(&self, stages: Vec<Vec<Step>>) -> Result<(), Refusal> {
        for steps in stages {
            slow_start(steps, |step| self.take(step)).await?;
        }
        Ok(())
    }

    async fn take(&self, step: Step) -> Result<(), Refusal> {
        let creates = step.creates();
        let deletes = matches!(step.action.verb, Verb::Delete { .. });
        let status = match self.env.send(step.action).await {
            Ok(_) => {
                step.success.into_iter().for_each(|event| self.env.tell(event));
                return Ok(());
            }
            Err(status) => status,
        };
        if deletes && status.is_not_found() {
            // The later stages, and the status, count on the cache showing that it is gone.
            return self.env.catch_up().await.map(drop).map_err(|status| Refusal::new("", status));
        }
        let reason = step.failure.as_ref().map_or("", |event| event.reason.as_str());
        let refusal = Refusal { creates, is_retry: self.is_retry, ..Refusal::new(reason, status) };
        if let Some(mut event) = step.failure.filter(|_| refusal.is_worth_telling()) {
            event.message = format!("{}: {}", event.message, refusal.status);
            self.env.tell(event);
        }
        Err(refusal)
    }
}

/// Takes one step, and then twice as many at once after each round trip: a bad template costs one request, not 500.
async fn slow_start<S, F: Future<Output = Result<(), Refusal>>>(
    steps: Vec<S>,
    take: impl Fn(S) -> F,
) -> Result<(), Refusal> {
    let mut waiting = steps.into_iter();
    let mut running = FuturesUnordered::new();
    let mut window = 1;
    let mut outcome = Ok(());
    let mut halted = false;
    loop {
        if !halted {
            running.extend(waiting.by_ref().take(window - running.len()).map(&take));
        }
        match running.next().await {
            None => return outcome,
            Some(Ok(())) => window = MAX_WINDOW.min(window + 1),
            Some(Err(refusal)) => {
                halted |= refusal.dooms_the_rest();
                outcome = outcome.and(Err(refusal));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Takes 1,000 steps, of which those from `refused_from` on fail. Gives how many began, and the most at once.
    fn run(refused_from: usize, creates: bool) -> (usize, usize) {
        let begun = Cell::new(0);
        let running = Cell::new(0);
        let widest = Cell::new(0);
        let outcome = futures::executor::block_on(slow_start((0..1000).collect(), |step: usize| {
            begun.set(begun.get() + 1);
            running.set(running.get() + 1);
            widest.set(widest.get().max(running.get()));
            let running = &running;
            async move {
                running.set(running.get() - 1);
                let refusal = Refusal { creates, ..Refusal::new("Failed", Status::bad_request("no")) };
                if step < refused_from { Ok(()) } else { Err(refusal) }
            }
        }));
        assert_eq!(outcome.is_ok(), refused_from >= 1000);
        (begun.get(), widest.get())
    }

    #[test]
    fn the_window_widens_with_success_and_a_refused_create_closes_it() {
        assert_eq!(run(1000, true), (1000, MAX_WINDOW));
        assert_eq!(run(0, true), (1, 1));
        assert_eq!(run(3, true), (7, 4));
        assert_eq!(run(0, false), (1000, 1));
    }
}
