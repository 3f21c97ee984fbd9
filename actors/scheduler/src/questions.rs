//! Users' questions about waiting pods. The running scheduler answers them, since it has every node's load at hand.

use std::convert::Infallible;

use tokio::sync::{mpsc, oneshot};
use troupe_bus::{BusError, Stage};
use troupe_model::verdicts::{ReadVerdicts, Verdicts};
use troupe_model::{Key, Status};

use crate::{Scheduler, Settings};

/// Each holds up decisions while it looks at every node.
pub const MOST_QUESTIONS: usize = 8;

pub struct Question {
    pod: Key,
    reply: oneshot::Sender<Result<Verdicts, Status>>,
}

impl Question {
    pub fn answer(self, scheduler: &mut Scheduler, settings: &Settings) {
        let _ = self.reply.send(scheduler.verdicts(&self.pod, settings));
    }
}

/// Passes each question on once the cache shows all that its asker has seen.
pub async fn serve(stage: &Stage, scheduler: mpsc::Sender<Question>) -> Result<Infallible, BusError> {
    let cache = stage.cache.clone();
    let pass_on = move |ReadVerdicts { pod, at_least }| {
        let (cache, scheduler) = (cache.clone(), scheduler.clone());
        async move {
            cache.wait_for(at_least).await?;
            let (reply, answer) = oneshot::channel();
            // A question that is not delivered is dropped, which ends the wait for its answer.
            drop(scheduler.send(Question { pod, reply }).await);
            answer.await.map_err(|_| Status::unavailable("the scheduler has stopped"))?
        }
    };
    stage.bus.serve(MOST_QUESTIONS, pass_on).await
}
