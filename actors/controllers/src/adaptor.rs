//! Runs controllers in the shared shell. Nothing else in this crate does I/O or reads a clock.
//!
//! A turn plans, carries the steps out, and then plans again to report: a status always describes what the steps
//! really did, and a burst of steps costs one write of it.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use futures::{StreamExt, future, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use troupe_bus::shell::{self, ActorEnded, Reconciler, Turn};
use troupe_bus::{Cache, Client, Stage};
use troupe_model::pki::ReadAuthority;
use troupe_model::store::{Fence, StoreError};
use troupe_model::{Action, Event, Key, Notice, Resource, Revision, Snapshot, Status, Undecodable, Verb};

use crate::Settings;
use crate::kit::{Controller, Index, Plan, Refusal, Step, World};

/// The most steps of one plan that are under way at once.
const WIDEST_WINDOW: usize = 128;
/// A key rests this many times as long as it took to plan, so that a huge, busy object cannot fill a core.
const REST_FACTOR: u32 = 9;
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] Status),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Undecodable(#[from] Undecodable),
    #[error(transparent)]
    Ended(#[from] ActorEnded),
}

/// Runs one actor for each of `groups`, for one term of the lease behind `fence`.
pub async fn run(
    stage: &Stage,
    settings: &Settings,
    groups: &[&'static [Controller]],
    fence: Fence,
) -> Result<Infallible, Error> {
    let authority = stage.bus.ask(ReadAuthority).await?;
    let term =
        Arc::new(Term { cache: stage.cache.clone(), settings: settings.clone(), authority, index: Mutex::default() });
    let actors = groups.iter().map(|controllers| {
        let clients = controllers.iter().map(|it| Client::new(stage, it.name, Some(fence.clone()))).collect();
        let group = Group { controllers, clients, term: term.clone() };
        Box::pin(shell::run(&stage.cache, Arc::new(group), stream::empty()))
    });
    Err(future::select_all(actors).await.0.into())
}

/// What all controllers share for as long as the lease is held.
struct Term {
    cache: Cache,
    settings: Settings,
    authority: String,
    index: Mutex<Index>,
}

/// What a turn has learned from the API so far.
#[derive(Default)]
struct Learned {
    answers: Vec<Value>,
    refusal: Option<Refusal>,
}

impl Term {
    fn plan(&self, work: &Work, cluster: &Snapshot, learned: &Learned) -> Result<Plan, Undecodable> {
        let now = Timestamp::now();
        let index = self.index.lock().advance(cluster, now).clone();
        let world = World {
            cluster: index.cluster(),
            index: &index,
            now,
            entropy: rand::random(),
            refusal: learned.refusal.as_ref().filter(|refusal| refusal.is_worth_telling()),
            answers: &learned.answers,
            settings: &self.settings,
            authority: &self.authority,
        };
        work.controller.plan(&work.key, &world)
    }
}

struct Group {
    controllers: &'static [Controller],
    /// One for each controller, so that a change is recorded under its name.
    clients: Vec<Client>,
    term: Arc<Term>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Work {
    controller: &'static Controller,
    /// The controller's place in its group.
    place: usize,
    key: Key,
}

impl fmt::Debug for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.controller.name, self.key)
    }
}

impl Reconciler for Group {
    type Key = Work;
    type Error = Error;

    const CONCURRENCY: usize = 64;

    fn watches(&self, resource: &Resource) -> bool {
        self.controllers.iter().any(|controller| controller.watches(resource))
    }

    fn wakes(&self, event: &Event, cluster: &Snapshot) -> Vec<Work> {
        let woken = self.controllers.iter().enumerate().flat_map(|(place, controller)| {
            controller.wakes(event, cluster).map(move |key| Work { controller, place, key })
        });
        woken.collect()
    }

    async fn reconcile(&self, turn: Turn<Work>) -> Result<Option<Duration>, Error> {
        let Turn { key: work, cause, failures, cluster } = turn;
        let (term, sender) = (&self.term, Sender { client: &self.clients[work.place], cause });

        // A write that went unanswered may have happened all the same.
        let cluster = if failures > 0 { term.cache.catch_up().await? } else { cluster };
        let (began, mut learned) = (Instant::now(), Learned::default());
        let mut plan = term.plan(&work, &cluster, &learned)?;
        let rest = (began.elapsed() * REST_FACTOR).min(LONGEST_REST);
        if plan.needs_confirming {
            plan = term.plan(&work, &term.cache.catch_up().await?, &learned)?;
        }
        while let Some(question) = plan.question {
            learned.answers.push(sender.client.send(question, cause).await?.object);
            plan = term.plan(&work, &cluster, &learned)?;
        }
        sender.tell(plan.notices.drain(..));

        if plan.has_steps() {
            learned.refusal = sender.carry_out(std::mem::take(&mut plan.stages)).await.err();
            // After a lost race the next turn comes at once, and reports even if it loses again.
            let lost_a_race = failures == 0 && learned.refusal.as_ref().is_some_and(|it| !it.is_worth_telling());
            if work.controller.reports && !lost_a_race {
                plan = term.plan(&work, &term.cache.snapshot().await, &learned)?;
            } else {
                plan.status = None;
            }
        }
        if let Some(status) = plan.status {
            sender.send(status).await?;
            sender.tell(plan.announcements);
        }
        if let Some(refusal) = learned.refusal {
            return Err(refusal.status.into());
        }

        if rest >= SHORTEST_REST {
            tokio::time::sleep(rest.saturating_sub(began.elapsed())).await;
        }
        Ok(plan.wake_at.map(|due| due.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
    }
}

struct Sender<'a> {
    client: &'a Client,
    cause: Option<Revision>,
}

impl Sender<'_> {
    async fn carry_out(&self, stages: Vec<Vec<Step>>) -> Result<(), Refusal> {
        for steps in stages {
            slow_start(steps, |step| self.take(step)).await?;
        }
        Ok(())
    }

    async fn take(&self, step: Step) -> Result<(), Refusal> {
        let creates = step.creates();
        let reason = step.failure.as_ref().map(|notice| notice.reason.clone()).unwrap_or_default();
        let Err(status) = self.send(step.action).await else {
            self.tell(step.success);
            return Ok(());
        };
        let refusal = Refusal { reason, status, creates };
        if let Some(mut notice) = step.failure.filter(|_| refusal.is_worth_telling()) {
            notice.message = format!("{}: {}", notice.message, refusal.status);
            self.tell([notice]);
        }
        Err(refusal)
    }

    fn tell(&self, notices: impl IntoIterator<Item = Notice>) {
        notices.into_iter().for_each(|notice| self.client.notify(notice, self.cause));
    }

    async fn send(&self, action: Action) -> Result<(), Status> {
        let deletes = matches!(action.verb, Verb::Delete { .. });
        match self.client.send(action, self.cause).await {
            Err(status) if deletes && status.is_not_found() => Ok(()),
            answer => answer.map(drop),
        }
    }
}

/// Takes one step, and then twice as many at once after each round trip: a bad template costs one request, not 500.
async fn slow_start<S, F: Future<Output = Result<(), Refusal>>>(
    steps: Vec<S>,
    take: impl Fn(S) -> F,
) -> Result<(), Refusal> {
    let (mut waiting, mut running) = (steps.into_iter(), FuturesUnordered::new());
    let (mut window, mut outcome, mut halted) = (1, Ok(()), false);
    loop {
        if !halted {
            running.extend(waiting.by_ref().take(window - running.len()).map(&take));
        }
        match running.next().await {
            None => return outcome,
            Some(Ok(())) => window = WIDEST_WINDOW.min(window + 1),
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
        let (begun, running, widest) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let outcome = futures::executor::block_on(slow_start((0..1000).collect(), |step: usize| {
            begun.set(begun.get() + 1);
            running.set(running.get() + 1);
            widest.set(widest.get().max(running.get()));
            let running = &running;
            async move {
                running.set(running.get() - 1);
                let refusal = Refusal { reason: "Failed".into(), status: Status::bad_request("no"), creates };
                if step < refused_from { Ok(()) } else { Err(refusal) }
            }
        }));
        assert_eq!(outcome.is_ok(), refused_from >= 1000);
        (begun.get(), widest.get())
    }

    #[test]
    fn the_window_widens_with_success_and_a_refused_create_closes_it() {
        assert_eq!(run(1000, true), (1000, WIDEST_WINDOW));
        assert_eq!(run(0, true), (1, 1));
        assert_eq!(run(3, true), (7, 4));
        assert_eq!(run(0, false), (1000, 1));
    }
}
