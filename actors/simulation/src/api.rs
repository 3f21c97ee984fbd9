//! The api actor and the store, in memory. Each write is decided on the latest state, so no commit meets a conflict.

use futures::executor::block_on;
use serde_json::Value;
use troupe_model::command::Command;
use troupe_model::store::Commit;
use troupe_model::{Delta, Snapshot, Status};
use troupe_pipeline::{Decision, Env, FieldValidation, Pipeline, Request, Translated};

pub struct MemoryApi<E> {
    pub pipeline: Pipeline,
    pub env: E,
    /// What becomes of unknown fields in actors' commands.
    pub validation: FieldValidation,
}

/// What a write did.
pub struct Applied {
    /// What its sender is answered.
    pub object: Value,
    /// Each change, with the cluster just after it.
    pub changes: Vec<(Delta, Snapshot)>,
}

impl<E: Env> MemoryApi<E> {
    pub fn carry_out(&self, store: &mut Snapshot, command: Command) -> Result<Applied, Status> {
        let served = self.pipeline.authorize_command(store, &command)?;
        match served.translate(command) {
            Translated::Write(mut request) => {
                request.options.validation = self.validation;
                self.write(store, &request, &mut Vec::new())
            }
            Translated::Read(action) => {
                Ok(Applied { object: block_on(served.read(&self.env, store, &action))?, changes: Vec::new() })
            }
        }
    }

    /// The request has been authorized. The thread waits for whatever the environment does.
    pub fn write(
        &self,
        store: &mut Snapshot,
        request: &Request,
        warnings: &mut Vec<String>,
    ) -> Result<Applied, Status> {
        let mut changes = Vec::new();
        let reply = match block_on(self.pipeline.decide(request, store, true, &self.env, warnings)) {
            Decision::Write(commit, mut planned) => {
                let committed = store.revision().next();
                apply(commit, store, &mut changes);
                let followed_up = planned.follow_up(committed).map(|deletion| {
                    apply(deletion, store, &mut changes);
                    store.revision()
                });
                planned.reply(committed, followed_up)
            }
            Decision::Reply(reply) => reply,
            Decision::Refuse(status) | Decision::Postpone(status) => return Err(status),
        };
        Ok(Applied { object: reply.body, changes })
    }
}

fn apply(commit: Commit, store: &mut Snapshot, changes: &mut Vec<(Delta, Snapshot)>) {
    for write in commit.writes {
        let delta = store.apply(write.over.key, store.revision().next(), write.body);
        changes.push((delta, store.clone()));
    }
}
