//! Users' questions about waiting pods. The running scheduler answers them, since it has every node's load at hand.

use std::convert::Infallible;

use tokio::sync::{mpsc, oneshot};
use troupe_bus::{BusError, Runtime};
use troupe_model::verdicts::{ReadVerdicts, Verdicts};
use troupe_model::{Key, Status};

use crate::{Scheduler, Settings};

/// Each holds up decisions while it looks at every node.
pub const MAX_QUESTIONS: usize = 8;

pub struct VerdictRequest {
    pod: Key,
    reply: oneshot::Sender<Result<Verdicts, Status>>,
}

impl VerdictRequest {
    pub fn answer(self, scheduler: &mut Scheduler, settings: &Settings) {
        let _ = self.reply.send(scheduler.verdicts(&self.pod, settings));
    }
}

/// Passes each question on once the cache shows all that its asker has seen.
pub async fn serve(runtime: &Runtime, scheduler: mpsc::Sender<VerdictRequest>) -> Result<Infallible, BusError> {
    let cache = runtime.cache.clone();
    let pass_on = move |ReadVerdicts { pod, at_least }| {
        let cache = cache.clone();
        let scheduler = scheduler.clone();
        async move {
            cache.wait_for(at_least).await?;
            let (reply, answer) = oneshot::channel();
            // A question that is not delivered is dropped, which ends the wait for its answer.
            drop(scheduler.send(VerdictRequest { pod, reply }).await);
            answer.await.map_err(|_| Status::unavailable("the scheduler has stopped"))?
        }
    };
    runtime.bus.serve(MAX_QUESTIONS, pass_on).await
}
