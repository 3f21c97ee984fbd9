//! A request's outcome on one snapshot.
//!
//! The store checks what a commit assumed. If that no longer holds, the caller decides again on a later snapshot, so a
//! write that succeeds never reads Postgres.

use k8s_openapi::api::core::v1::ResourceQuota;
use troupe_kinds::Handler;
use troupe_model::kinds::Subresource;
use troupe_model::store::{Commit, Guard, Write};
use troupe_model::{Json, Revision, Snapshot, Status};

use crate::admission::{self, AdmissionVerb, Attributes};
use crate::attempt::{Attempt, Handled, commit_id};
use crate::env::Env;
use crate::pipeline::Pipeline;
use crate::request::{Operation, Reply, Request};
use crate::verbs::{binding, delete, eviction, review, scale, token, write};

pub enum Decision {
    Write(Commit, Box<PlannedWrite>),
    /// Nothing is to be written: it was a question, a dry run, or no change.
    Reply(Reply),
    Refuse(Status),
    /// A refusal that a controller is about to lift, such as for want of a new namespace's service account.
    Postpone(Status),
}

/// What follows once a commit has been carried out.
pub struct PlannedWrite {
    answer: Handled,
    writes: i64,
    /// The commit only marks the object, so that watchers see it begin to terminate. This then deletes it.
    deletion: Option<Commit>,
    /// The commit, if it charges a quota.
    charged: Option<Commit>,
}

impl PlannedWrite {
    /// The second commit, if there is one, given the revision of the first.
    ///
    /// If it meets a conflict, the write that came between has completed the deletion.
    pub fn follow_up(&mut self, committed: Revision) -> Option<Commit> {
        let mut deletion = self.deletion.take()?;
        deletion.writes.iter_mut().for_each(|write| write.over.revision = Some(committed));
        Some(deletion)
    }

    pub fn reply(self, committed: Revision, followed_up: Option<Revision>) -> Reply {
        let Handled { code, mut body, shows_the_write } = self.answer;
        if shows_the_write {
            body.slot("metadata").set("resourceVersion", followed_up.unwrap_or(committed).to_string());
        }
        Reply {
            code,
            body,
            revision: followed_up.unwrap_or(Revision(committed.0 + self.writes - 1)),
            written_at: Some(committed),
        }
    }
}

impl Pipeline {
    /// Decides on a request that has been authorized. Its `warnings` are for the client, whatever the decision.
    ///
    /// `is_fresh` says that `cluster` shows every write that was answered before the request came. If it may not, only
    /// a [`Decision::Write`] can be relied on, and no webhook is called.
    pub async fn decide(
        &self,
        request: &Request,
        cluster: &Snapshot,
        is_fresh: bool,
        env: &dyn Env,
        warnings: &mut Vec<String>,
    ) -> Decision {
        let mut attempt = Attempt::new(self, env, request, cluster.clone(), is_fresh);
        let handled = handle(&mut attempt).await;
        warnings.append(&mut attempt.warnings);
        let answer = match handled {
            Ok(answer) => answer,
            Err(status) if attempt.refusal_may_pass => return Decision::Postpone(status),
            Err(status) => return Decision::Refuse(status),
        };
        let deletion = attempt.then_deletes.then(|| Commit {
            id: commit_id(env),
            origin: request.origin.clone(),
            writes: vec![Write { over: Guard { key: attempt.stored_key(), revision: None }, body: None }],
            guards: Vec::new(),
            reservations: Vec::new(),
            releases: Vec::new(),
        });
        match attempt.into_commit().filter(|_| !request.options.dry_run) {
            Some(commit) => {
                let charges = commit.writes.iter().skip(1).any(|write| write.over.key.is::<ResourceQuota>());
                let charged = charges.then(|| commit.clone());
                let planned = PlannedWrite { answer, writes: commit.writes.len() as i64, deletion, charged };
                Decision::Write(commit, Box::new(planned))
            }
            None => Decision::Reply(Reply {
                code: answer.code,
                body: answer.body,
                revision: cluster.revision(),
                written_at: None,
            }),
        }
    }

    /// Decides on a dry run, and writes to `fork` what it would have written, with its charges to quotas.
    pub async fn rehearse(&self, request: &Request, fork: &mut Snapshot, env: &dyn Env) -> Result<(), Status> {
        let mut attempt = Attempt::new(self, env, request, fork.clone(), true);
        handle(&mut attempt).await?;
        for Write { over, body } in attempt.into_commit().into_iter().flat_map(|commit| commit.writes) {
            fork.apply(over.key, fork.revision().next(), body);
        }
        Ok(())
    }

    /// The decision on a later snapshot, if the planned write has lost a race for a quota and for nothing else. The
    /// object has been admitted already, so no webhook is called again.
    pub fn recharge(
        &self,
        request: &Request,
        mut planned: PlannedWrite,
        cluster: &Snapshot,
        env: &dyn Env,
    ) -> Option<Decision> {
        let mut commit = planned.charged.take()?;
        let holds = |guard: &Guard| cluster.get(&guard.key).map(|object| object.revision) == guard.revision;
        let (own, quotas) = commit.writes.split_first()?;
        if quotas.iter().all(|quota| holds(&quota.over)) || !commit.guards.iter().chain([&own.over]).all(holds) {
            return None;
        }
        let old = cluster.get(&own.over.key).map(|old| old.to_value()).transpose().ok()?;
        let verb = if old.is_some() { AdmissionVerb::Update } else { AdmissionVerb::Create };
        let mut attempt = Attempt::new(self, env, request, cluster.clone(), true);
        attempt.key.name = own.over.key.name.clone();
        let change = Attributes::new(request, verb, old.as_ref());
        if let Err(status) = admission::charge(&mut attempt, &change, &planned.answer.body) {
            return (!attempt.refusal_may_pass).then_some(Decision::Refuse(status));
        }
        commit.id = commit_id(env);
        commit.writes.truncate(1);
        commit.writes.extend(attempt.into_commit().into_iter().flat_map(|charges| charges.writes));
        let planned = PlannedWrite { writes: commit.writes.len() as i64, charged: Some(commit.clone()), ..planned };
        Some(Decision::Write(commit, Box::new(planned)))
    }
}

async fn handle(attempt: &mut Attempt<'_>) -> Result<Handled, Status> {
    let request = attempt.request;
    match (&request.operation, request.subresource, request.served.declaration.handler) {
        (Operation::Delete(options), ..) => delete::delete(attempt, options).await,
        (Operation::Create(body), Some(Subresource::Binding), _)
        | (Operation::Create(body), None, Handler::Binding) => binding::bind(attempt, body).await,
        (Operation::Create(body), Some(Subresource::Eviction), _) => eviction::evict(attempt, body).await,
        (Operation::Create(body), Some(Subresource::Token), _) => token::issue(attempt, body).await,
        (Operation::Create(body), None, Handler::Review(question)) => review::answer(attempt, question, body).await,
        (Operation::Connect(options), ..) => {
            admission::admit(attempt, AdmissionVerb::Connect, None, &mut options.clone()).await?;
            Ok(Handled::plain(200, serde_json::Value::Null))
        }
        (_, Some(Subresource::Scale), _) => scale::change(attempt).await,
        _ => write::write(attempt).await,
    }
}
