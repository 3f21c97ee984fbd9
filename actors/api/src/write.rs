//! Carries a request out: has the pipeline decide, sends the commit to the store, and decides again if it must.

use std::time::Duration;

use tokio::sync::MutexGuard;
use troupe_bus::Backoff;
use troupe_model::store::{Commit, Outcome};
use troupe_model::{Key, Snapshot, Status};
use troupe_pipeline::registry::Served;
use troupe_pipeline::{Decision, PlannedWrite, Reply, Request};

use crate::api::Api;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(34);
/// For a refusal that a controller is about to lift. The waits add up to about two seconds.
const POSTPONEMENT: Backoff = Backoff { first: Duration::from_millis(4), max: Duration::from_millis(250) };
const MAX_POSTPONEMENTS: u32 = 13;

/// Carries out a request that has been authorized. Its `warnings` are for the client, whatever the result.
pub async fn run(api: &Api, request: &Request, warnings: &mut Vec<String>) -> Result<Reply, Status> {
    let late = |_| Status::new(504, "Timeout", "Timeout: request did not complete within the allotted timeout");
    let writer = Writer { api, request, postponements: 0, turnstile: None };
    tokio::time::timeout(REQUEST_TIMEOUT, writer.run(warnings)).await.map_err(late)?
}

/// The size of the object that a write would replace.
pub async fn stored_bytes(api: &Api, served: &Served, key: &Key) -> usize {
    let key = served.stored_as.key(&key.namespace, &key.name);
    api.runtime.cache.snapshot().await.get(&key).map_or(0, |object| object.body().len())
}

enum State {
    /// The cache as it was, which may lack a write that has been answered. Most writes need no more.
    Hopeful(Snapshot),
    /// A snapshot that shows every write that was answered before the request came.
    Fresh(Snapshot),
    /// Made on such a snapshot.
    Decided(Decision),
    Done(Reply),
}

struct Writer<'a> {
    api: &'a Api,
    request: &'a Request,
    postponements: u32,
    /// Held from the first conflict on.
    turnstile: Option<MutexGuard<'a, ()>>,
}

impl Writer<'_> {
    async fn run(mut self, warnings: &mut Vec<String>) -> Result<Reply, Status> {
        let Self { api, request, .. } = self;
        let earlier_warnings = warnings.len();
        let mut state = match request.options.dry_run {
            true => State::Fresh(api.runtime.cache.catch_up().await?),
            false => State::Hopeful(api.runtime.cache.snapshot().await),
        };
        loop {
            let (cluster, is_fresh) = match state {
                State::Hopeful(cluster) => (cluster, false),
                State::Fresh(cluster) => (cluster, true),
                State::Decided(decision) => {
                    state = self.follow(decision, true).await?;
                    continue;
                }
                State::Done(reply) => return Ok(reply),
            };
            warnings.truncate(earlier_warnings);
            let decision = api.pipeline.decide(request, &cluster, is_fresh, api, warnings).await;
            drop(cluster);
            state = self.follow(decision, is_fresh).await?;
        }
    }

    async fn follow(&mut self, decision: Decision, is_fresh: bool) -> Result<State, Status> {
        Ok(match decision {
            Decision::Write(commit, planned) => self.commit(commit, *planned).await?,
            decision if !is_fresh => self.confirm(decision).await?,
            Decision::Reply(reply) => State::Done(reply),
            Decision::Postpone(_) if self.postponements < MAX_POSTPONEMENTS => self.postpone().await,
            Decision::Postpone(status) | Decision::Refuse(status) => return Err(status),
        })
    }

    /// Nothing is refused, and nothing is found to need no change, on a snapshot that may be old.
    async fn confirm(&self, decision: Decision) -> Result<State, Status> {
        let latest = self.api.runtime.cache.catch_up().await?;
        Ok(match decision {
            Decision::Reply(reply) if reply.revision == latest.revision() => State::Done(reply),
            _ => State::Fresh(latest),
        })
    }

    async fn postpone(&mut self) -> State {
        self.postponements += 1;
        tokio::time::sleep(POSTPONEMENT.after(self.postponements)).await;
        State::Fresh(self.api.runtime.cache.snapshot().await)
    }

    async fn commit(&mut self, commit: Commit, mut planned: PlannedWrite) -> Result<State, Status> {
        let troupe_bus::Runtime { bus, cache, .. } = &self.api.runtime;
        let contested = commit.writes.last().map(|write| write.over.key.clone());
        let is_heartbeat = commit.is_heartbeat();
        let committed = match bus.ask(commit).await? {
            Outcome::Committed(revision) => revision,
            Outcome::Fenced => return Err(Status::conflict(&self.request.key, "the sender no longer holds its lease")),
            Outcome::Conflict { head } => {
                if self.turnstile.is_none() {
                    self.turnstile = Some(self.api.turnstiles.enter(&contested).await);
                }
                let cluster = cache.wait_for(head).await?;
                let recharged = self.api.pipeline.recharge(self.request, planned, &cluster, self.api);
                return Ok(recharged.map_or(State::Fresh(cluster), State::Decided));
            }
        };
        tracing::Span::current().record("revision", committed.0);
        let mut followed_up = None;
        if let Some(deletion) = planned.follow_up(committed)
            && let Outcome::Committed(revision) = bus.ask(deletion).await?
        {
            followed_up = Some(revision);
        }
        let reply = planned.reply(committed, followed_up);
        // Waiting lets this client's next request see the write, and holds writers to the relay's pace. The write is
        // durable even if the wait fails. A heartbeat needs neither, and must not be late because the relay is busy.
        if !is_heartbeat {
            let _ = cache.wait_for(reply.revision).await;
        }
        Ok(State::Done(reply))
    }
}
