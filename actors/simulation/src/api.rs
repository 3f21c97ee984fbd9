//! The api actor and the store, in memory. Each command is decided on the latest state, so no commit meets a conflict.

use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;
use troupe_model::command::Command;
use troupe_model::store::Commit;
use troupe_model::{Delta, Snapshot, Status, Timestamp};
use troupe_pipeline::{Decision, FieldValidation, Pipeline, Settings, Translated};

use crate::Random;
use crate::env::SimulatedEnv;

pub struct MemoryApi {
    pipeline: Pipeline,
    env: SimulatedEnv,
}

/// What a command did.
pub struct Applied {
    /// What its sender is answered.
    pub object: Value,
    /// Each change, with the cluster just after it.
    pub changes: Vec<(Delta, Snapshot)>,
}

impl MemoryApi {
    pub fn new(settings: Settings, random: Random) -> Self {
        let env = SimulatedEnv { now: Timestamp::UNIX_EPOCH, random: Mutex::new(random) };
        Self { pipeline: Pipeline::new(settings), env }
    }

    pub fn carry_out(&mut self, store: &mut Snapshot, command: Command, now: Timestamp) -> Result<Applied, Status> {
        self.env.now = now;
        let served = self.pipeline.authorize_command(store, &command)?;
        let mut changes = Vec::new();
        let mut request = match served.translate(command) {
            Translated::Write(request) => request,
            Translated::Read(action) => {
                return Ok(Applied { object: at_once(served.read(&self.env, store, &action))??, changes });
            }
        };
        // All actors here are of one release, so an unknown field is a mistake.
        request.options.validation = FieldValidation::Strict;
        let reply = match at_once(self.pipeline.decide(&request, store, true, &self.env, &mut Vec::new()))? {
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

/// The pipeline waits only for its [`troupe_pipeline::Env`], and this one answers at once.
fn at_once<T>(work: impl Future<Output = T>) -> Result<T, Status> {
    work.now_or_never().ok_or_else(|| Status::internal("the pipeline waited for something outside its environment"))
}

fn apply(commit: Commit, store: &mut Snapshot, changes: &mut Vec<(Delta, Snapshot)>) {
    for write in commit.writes {
        let delta = store.apply(write.over.key, store.revision().next(), write.body);
        changes.push((delta, store.clone()));
    }
}
