//! The one way in which anything is written: decode, default, admit, validate, commit.
//!
//! An [`Attempt`] decides on one snapshot what to write, and what that assumed. The store checks the assumptions; if
//! one fails, the cache catches up and the request is decided again. A write that succeeds thus never reads Postgres.

mod allocate;
mod attempt;
mod binding;
mod delete;
mod eviction;
mod request;
mod review;
pub mod scale;
pub mod token;
mod write;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};
use troupe_bus::Backoff;
use troupe_model::kinds::Subresource;
use troupe_model::store::Outcome;
use troupe_model::{Json, Key, Revision, Status};

use self::attempt::Answer;
pub use self::attempt::Attempt;
pub use self::request::{DeleteOptions, FieldValidation, Operation, Options, PatchKind, Preconditions, Request};
use crate::api::Api;

const LONGEST_REQUEST: Duration = Duration::from_secs(34);
/// For a refusal that a controller is about to lift. The waits add up to about two seconds.
const PATIENCE: Backoff = Backoff { first: Duration::from_millis(4), longest: Duration::from_millis(250) };
const MOST_WAITS: u32 = 13;

pub struct Reply {
    pub code: u16,
    pub body: Value,
    /// A snapshot at this revision or later shows the result.
    pub revision: Revision,
}

/// Carries out a request that has been authorized. Its `warnings` are for the client, whatever the result.
pub async fn run(api: &Api, request: &Request, warnings: &mut Vec<String>) -> Result<Reply, Status> {
    let late = |_| Status::new(504, "Timeout", "Timeout: request did not complete within the allotted timeout");
    tokio::time::timeout(LONGEST_REQUEST, settle(api, request, warnings)).await.map_err(late)?
}

async fn settle(api: &Api, request: &Request, warnings: &mut Vec<String>) -> Result<Reply, Status> {
    let (cache, mut fresh) = (&api.stage.cache, request.options.dry_run);
    let mut cluster = if fresh { cache.catch_up().await? } else { cache.snapshot().await };
    let (mut waits, mut turn, earlier_warnings) = (0, None, warnings.len());
    loop {
        let mut attempt = Attempt::new(api, request, cluster.clone(), fresh);
        let decided = decide(&mut attempt).await;
        warnings.truncate(earlier_warnings);
        warnings.append(&mut attempt.warnings);
        let (passing, then_deletes) = (attempt.refusal_may_pass, attempt.then_deletes);
        match (decided, attempt.into_commit().filter(|_| !request.options.dry_run)) {
            (Ok(answer), Some(commit)) => {
                let contested = commit.writes.last().map(|write| write.over.key.clone());
                let last = commit.writes.len() as i64 - 1;
                let doomed = commit.writes.first().filter(|_| then_deletes).map(|write| write.over.key.clone());
                match api.stage.bus.ask(commit).await? {
                    Outcome::Committed(first) => {
                        tracing::Span::current().record("revision", first.0);
                        let deleted_at = match doomed {
                            Some(key) => delete::finish(api, request, key, first).await?,
                            None => None,
                        };
                        let reached = deleted_at.unwrap_or(Revision(first.0 + last));
                        // Waiting lets this client's next request see the write, and holds writers to the relay's
                        // pace. The write is durable even if the wait fails. A Lease's holder needs neither, and its
                        // renewals must not be late because the relay is busy.
                        if !request.key.is::<Lease>() {
                            let _ = cache.wait_for(reached).await;
                        }
                        return Ok(answer.into_reply(deleted_at.or(Some(first)), reached));
                    }
                    Outcome::Fenced => {
                        return Err(Status::conflict(&request.key, "the sender no longer holds its lease"));
                    }
                    Outcome::Conflict { head } => {
                        if turn.is_none() {
                            turn = Some(api.turnstiles.enter(&contested).await);
                        }
                        cluster = cache.wait_for(head).await?;
                    }
                }
            }
            // Nothing is refused, and nothing is found to need no change, on a snapshot that may be old.
            (decided, _) if !fresh => {
                let latest = cache.catch_up().await?;
                match decided {
                    Ok(answer) if latest.revision() == cluster.revision() => {
                        return Ok(answer.into_reply(None, cluster.revision()));
                    }
                    _ => cluster = latest,
                }
            }
            (Err(_), _) if passing && waits < MOST_WAITS => {
                waits += 1;
                tokio::time::sleep(PATIENCE.after(waits)).await;
                cluster = cache.snapshot().await;
            }
            (decided, _) => return decided.map(|answer| answer.into_reply(None, cluster.revision())),
        }
        fresh = true;
    }
}

async fn decide(attempt: &mut Attempt<'_>) -> Result<Answer, Status> {
    let request = attempt.request;
    match (&request.operation, request.subresource) {
        (Operation::Delete(options), _) => delete::delete(attempt, options).await,
        (Operation::Create(body), Some(Subresource::Binding)) => binding::bind(attempt, body).await,
        (Operation::Create(body), Some(Subresource::Eviction)) => eviction::evict(attempt, body).await,
        (Operation::Create(body), Some(Subresource::Token)) => token::issue(attempt, body).await,
        (Operation::Create(body), None) if request.served.kind.name == "Binding" && request.served.custom.is_none() => {
            binding::bind(attempt, body).await
        }
        (Operation::Create(body), None) if !request.served.kind.is_stored() => review::answer(attempt, body).await,
        (Operation::Connect(options), _) => attempt.connect(options).await,
        (_, Some(Subresource::Scale)) => scale::change(attempt).await,
        _ => write::write(attempt).await,
    }
}

impl Answer {
    fn into_reply(mut self, written: Option<Revision>, revision: Revision) -> Reply {
        if let Some(written) = written.filter(|_| self.shows_the_write) {
            self.body.slot("metadata").set("resourceVersion", written.to_string());
        }
        Reply { code: self.code, body: self.body, revision }
    }
}

/// Makes requests that have lost a race for one key retry in turn. Otherwise each of a thousand creates under one
/// quota would be decided up to a thousand times.
pub struct Turnstiles {
    hasher: RandomState,
    gates: [Mutex<()>; 256],
}

impl Default for Turnstiles {
    fn default() -> Self {
        Self { hasher: RandomState::new(), gates: std::array::from_fn(|_| Mutex::new(())) }
    }
}

impl Turnstiles {
    async fn enter(&self, contested: &Option<Key>) -> MutexGuard<'_, ()> {
        self.gates[self.hasher.hash_one(contested) as usize % self.gates.len()].lock().await
    }
}
