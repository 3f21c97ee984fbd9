//! Group commit: all writes that are waiting share one call, one transaction and one flush to disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlx::PgConnection;
use tokio::sync::{Mutex, mpsc, oneshot};
use troupe_model::store::{Change, Commit, Outcome, StoreError};
use troupe_model::{Revision, Timestamp};
use uuid::Uuid;

use crate::batch::Batcher;
use crate::compaction::LogGrew;
use crate::database::{OwnConnection, SLOW};
use crate::metrics::StoreMetrics;
use crate::relay::Committed;
use crate::{MAX_IN_HAND, Store};

/// In the queue and in Postgres together. It is well within the API's own limit, so that a client hears of the outage.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);

type CommitReply = oneshot::Sender<Result<Outcome, StoreError>>;

#[derive(Clone)]
pub struct Committer {
    sender: mpsc::Sender<(Commit, CommitReply)>,
    metrics: StoreMetrics,
}

impl Committer {
    pub fn start(store: &Store) -> Self {
        let (sender, inbox) = mpsc::channel(MAX_IN_HAND);
        let state = (store.clone(), Arc::new(Mutex::new(inbox)));
        store.runtime.foundation.spawn("store/committer", state, |(store, inbox)| async move {
            let metrics = store.runtime.metrics.get();
            CommitSession { store, metrics, connection: None, unhinted: 0 }.run(&mut *inbox.lock().await).await;
            Ok::<_, StoreError>(())
        });
        Self { sender, metrics: store.runtime.metrics.get() }
    }

    pub async fn commit(&self, commit: Commit) -> Result<Outcome, StoreError> {
        let outcome = self.submit(commit).await;
        self.metrics.count(&outcome);
        outcome
    }

    async fn submit(&self, commit: Commit) -> Result<Outcome, StoreError> {
        let (reply, outcome) = oneshot::channel();
        self.sender.try_send((commit, reply)).map_err(|_| StoreError::Overloaded)?;
        let late = |_| StoreError::Unavailable("Postgres did not commit in time".into());
        tokio::time::timeout(COMMIT_TIMEOUT, outcome)
            .await
            .map_err(late)?
            .map_err(|_| StoreError::Unavailable("the store stopped".into()))?
    }
}

struct CommitSession {
    store: Store,
    metrics: StoreMetrics,
    connection: Option<OwnConnection>,
    /// Bytes written since compaction was last told.
    unhinted: usize,
}

/// What `troupe.commit_batch` returns: the head before, the time in microseconds, and an entry for each commit.
type Verdict = (i64, i64, Vec<Option<i64>>);

impl CommitSession {
    async fn run(mut self, inbox: &mut mpsc::Receiver<(Commit, CommitReply)>) {
        let mut waiting = VecDeque::new();
        let mut batcher = Batcher::default();
        // A write that was given up must not turn up long afterwards.
        let is_awaited = |(_, reply): &(Commit, CommitReply)| !reply.is_closed();
        loop {
            waiting.retain(is_awaited);
            if waiting.is_empty() {
                let Some(first) = inbox.recv().await else { return };
                waiting.push_back(first);
            }
            let room = MAX_IN_HAND.saturating_sub(waiting.len());
            waiting.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(room));
            let mut batches = batcher.take_round(&mut waiting, Instant::now());
            while let Some(mut batch) = batches.pop_front() {
                batch.retain(is_awaited);
                let batch = self.with_room(batch).await;
                if batch.is_empty() {
                    continue;
                }
                let began = Instant::now();
                let sent = self.send(&batch).await;
                batcher.observe(batch.len(), began.elapsed());
                match sent {
                    Ok(verdict) => self.announce(batch, verdict).await,
                    // One bad row must not fail its neighbours.
                    Err(StoreError::Refused(_)) if batch.len() > 1 => {
                        batches.extend(batch.into_iter().map(|one| vec![one]))
                    }
                    Err(error) => batch.into_iter().for_each(|(_, reply)| drop(reply.send(Err(error.clone())))),
                }
            }
        }
    }

    /// Refuses the commits that the disk has no room for, and keeps compaction in step with the rest.
    async fn with_room(&mut self, batch: Vec<(Commit, CommitReply)>) -> Vec<(Commit, CommitReply)> {
        let disk = self.store.disk();
        let mut admitted = Vec::with_capacity(batch.len());
        for (commit, reply) in batch {
            match disk.map_or(Ok(()), |disk| disk.admit(&commit)) {
                Ok(()) => {
                    self.unhinted +=
                        commit.writes.iter().filter_map(|it| it.body.as_deref()).map(str::len).sum::<usize>();
                    admitted.push((commit, reply));
                }
                Err(refusal) => {
                    self.unhinted = LogGrew::EVERY_BYTES;
                    drop(reply.send(Err(refusal)));
                }
            }
        }
        if self.unhinted >= LogGrew::EVERY_BYTES && self.store.runtime.bus.tell(LogGrew).await.is_ok() {
            self.unhinted = 0;
        }
        admitted
    }

    /// A connection that has broken is replaced once. Commit ids make sending the batch again harmless.
    ///
    /// That is not so of one which was given up for being slow. It may yet deliver the batch, and commit a write after
    /// the second try has refused it.
    async fn send(&mut self, batch: &[(Commit, CommitReply)]) -> Result<Verdict, StoreError> {
        loop {
            let fresh = self.connection.is_none();
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.store.database.connect().await?,
            };
            let began = Instant::now();
            match connection.answer(|connection| call(connection, batch)).await {
                Err(StoreError::Unavailable(_)) if !fresh && began.elapsed() < SLOW => {}
                Err(error @ StoreError::Unavailable(_)) => return Err(error),
                answered => {
                    self.metrics.batch_sizes.observe(batch.len() as f64);
                    self.metrics.batch_durations.observe(began.elapsed().as_secs_f64());
                    self.connection = Some(connection);
                    return answered;
                }
            }
        }
    }

    /// Hands what was written to the relay, which then need not read it back, and answers each writer.
    async fn announce(&self, batch: Vec<(Commit, CommitReply)>, (began_at, at, outcomes): Verdict) {
        let mut head = Revision(began_at);
        let at = Timestamp::from_microsecond(at).unwrap_or_default();
        let mut changes = Vec::new();
        let mut replies = Vec::new();
        for ((commit, reply), outcome) in batch.into_iter().zip(outcomes) {
            let outcome = match outcome {
                Some(-1) => Outcome::Fenced,
                Some(0) => Outcome::Conflict { head: Revision(began_at) },
                Some(earlier) => Outcome::Committed(Revision(earlier)),
                None => {
                    let first = head.next();
                    for write in commit.writes {
                        head = head.next();
                        let key = write.over.key;
                        let author = commit.origin.author.clone();
                        let cause = commit.origin.cause;
                        changes.push(Change {
                            revision: head,
                            key,
                            body: write.body,
                            author,
                            at,
                            cause,
                            previous: None,
                        });
                    }
                    Outcome::Committed(first)
                }
            };
            replies.push((reply, outcome));
        }
        if let Err(error) = self.store.runtime.bus.tell(Committed { changes, head }).await {
            tracing::debug!(%error, "the relay will have to find these changes in the log");
        }
        replies.into_iter().for_each(|(reply, outcome)| drop(reply.send(Ok(outcome))));
    }
}

/// A batch turned on its side, as the function takes it.
#[derive(Default)]
struct Columns<'a> {
    commit_ids: Vec<Uuid>,
    fence_leases: Vec<Option<&'a str>>,
    fence_epochs: Vec<Option<i64>>,
    key_commits: Vec<i32>,
    key_groups: Vec<&'a str>,
    key_resources: Vec<&'a str>,
    key_namespaces: Vec<&'a str>,
    key_names: Vec<&'a str>,
    key_revisions: Vec<Option<i64>>,
    key_written: Vec<bool>,
    key_bodies: Vec<Option<&'a str>>,
    key_authors: Vec<String>,
    key_causes: Vec<Option<i64>>,
    reservation_commits: Vec<i32>,
    reservation_names: Vec<&'a str>,
    reservation_taken: Vec<bool>,
}

impl<'a> Columns<'a> {
    fn add(&mut self, number: i32, commit: &'a Commit) {
        let origin = &commit.origin;
        self.commit_ids.push(commit.id);
        self.fence_leases.push(origin.fence.as_ref().map(|fence| fence.lease.as_str()));
        self.fence_epochs.push(origin.fence.as_ref().map(|fence| fence.epoch));
        let writes = commit.writes.iter().map(|write| (&write.over, true, write.body.as_deref()));
        for (guard, written, body) in writes.chain(commit.guards.iter().map(|guard| (guard, false, None))) {
            self.key_commits.push(number);
            self.key_groups.push(&guard.key.resource.group);
            self.key_resources.push(&guard.key.resource.plural);
            self.key_namespaces.push(&guard.key.namespace);
            self.key_names.push(&guard.key.name);
            self.key_revisions.push(guard.revision.map(|revision| revision.0));
            self.key_written.push(written);
            self.key_bodies.push(body);
            self.key_authors.push(crate::author::column(origin));
            self.key_causes.push(origin.cause.map(|cause| cause.0));
        }
        for (names, taken) in [(&commit.reservations, true), (&commit.releases, false)] {
            for name in names {
                self.reservation_commits.push(number);
                self.reservation_names.push(name);
                self.reservation_taken.push(taken);
            }
        }
    }
}

async fn call(connection: &mut PgConnection, batch: &[(Commit, CommitReply)]) -> sqlx::Result<Verdict> {
    let mut columns = Columns::default();
    (1..).zip(batch).for_each(|(number, (commit, _))| columns.add(number, commit));
    sqlx::query_as(
        "SELECT began_at, (extract(epoch FROM committed_at) * 1000000)::bigint, outcomes
         FROM troupe.commit_batch($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)",
    )
    .bind(columns.commit_ids)
    .bind(columns.fence_leases)
    .bind(columns.fence_epochs)
    .bind(columns.key_commits)
    .bind(columns.key_groups)
    .bind(columns.key_resources)
    .bind(columns.key_namespaces)
    .bind(columns.key_names)
    .bind(columns.key_revisions)
    .bind(columns.key_written)
    .bind(columns.key_bodies)
    .bind(columns.key_authors)
    .bind(columns.key_causes)
    .bind(columns.reservation_commits)
    .bind(columns.reservation_names)
    .bind(columns.reservation_taken)
    // Not `fetch_one`: the row arrives before the transaction commits, and only the end of the answer says that it did.
    .fetch_all(connection)
    .await?
    .pop()
    .ok_or(sqlx::Error::RowNotFound)
}
