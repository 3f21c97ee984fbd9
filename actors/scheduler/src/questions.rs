//! Questions that the running scheduler answers between its rounds, since it has every node's load at hand.

use std::convert::Infallible;

use tokio::sync::{mpsc, oneshot};
use troupe_bus::{BusError, Runtime};
use troupe_model::verdicts::{ReadVerdicts, Verdicts};
use troupe_model::{Key, Status};

use crate::settings::lease_of;
use crate::{Scheduler, Settings};

/// Each holds up decisions while it looks at every node.
pub const MAX_QUESTIONS: usize = 8;

pub enum Question {
    Verdicts(Key, oneshot::Sender<Result<Verdicts, Status>>),
    Fork(oneshot::Sender<Scheduler>),
}

impl Question {
    pub fn answer(self, scheduler: &mut Scheduler, settings: &Settings) {
        match self {
            Self::Verdicts(pod, reply) => drop(reply.send(scheduler.verdicts(&pod, settings))),
            Self::Fork(reply) => drop(reply.send(scheduler.fork())),
        }
    }
}

/// A copy of the profile's scheduler, if that runs in this process.
pub async fn fork(runtime: &Runtime, profile: &str) -> Option<Scheduler> {
    let scheduler = runtime.originals.find::<mpsc::Sender<Question>>(&lease_of(profile))?;
    let (reply, answer) = oneshot::channel();
    scheduler.send(Question::Fork(reply)).await.ok()?;
    answer.await.ok()
}

/// Passes each question on once the cache shows all that its asker has seen.
pub async fn serve(runtime: &Runtime, scheduler: mpsc::Sender<Question>) -> Result<Infallible, BusError> {
    let cache = runtime.cache.clone();
    let pass_on = move |ReadVerdicts { pod, at_least }| {
        let cache = cache.clone();
        let scheduler = scheduler.clone();
        async move {
            cache.wait_for(at_least).await?;
            let (reply, answer) = oneshot::channel();
            // A question that is not delivered is dropped, which ends the wait for its answer.
            drop(scheduler.send(Question::Verdicts(pod, reply)).await);
            answer.await.map_err(|_| Status::unavailable("the scheduler has stopped"))?
        }
    };
    runtime.bus.serve(MAX_QUESTIONS, pass_on).await
}
