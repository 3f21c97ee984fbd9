//! Lets a few pods start at a time. runc reads and copies the host's mount table for each container, so pods that
//! all start together each pay for the mounts of all the others. On a starved node they would all time out.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::worker::SyncPass;
use crate::task::Task;

/// Enough to keep a core busy while some starts wait for the disk or the kernel.
const PROMPT_FOR_EACH_CORE: usize = 3;
/// A start that takes longer makes way for another, so that one which hangs holds up no other.
const PROMPT_WITHIN: Duration = Duration::from_secs(2);
/// When every start is slow, more of them only make it worse.
const MAX_FOR_EACH_CORE: usize = 6;

#[derive(Clone)]
pub struct Starts {
    all: Arc<Semaphore>,
    prompt: Arc<Semaphore>,
}

/// Dropping it lets the next pod start.
pub struct Slot {
    _all: Option<OwnedSemaphorePermit>,
    _prompt: AbortOnDropHandle<()>,
}

/// A pod's place among those that start. It waits outside its reconcile, so one that is deleted meanwhile never starts.
pub enum StartTicket {
    Admitted { _slot: Slot },
    Queued(Task<Slot>),
}

impl Starts {
    pub fn new(cores: i64) -> Self {
        let slots =
            |for_each_core| Arc::new(Semaphore::new(usize::try_from(cores).unwrap_or_default().max(1) * for_each_core));
        Self { all: slots(MAX_FOR_EACH_CORE), prompt: slots(PROMPT_FOR_EACH_CORE) }
    }

    /// Pods get their slots in the order that they ask.
    pub async fn slot(self) -> Slot {
        let all = self.all.acquire_owned().await.ok();
        let prompt = self.prompt.acquire_owned().await;
        let hold = async move {
            tokio::time::sleep(PROMPT_WITHIN).await;
            drop(prompt);
        };
        Slot { _all: all, _prompt: AbortOnDropHandle::new(tokio::spawn(hold)) }
    }
}

impl SyncPass<'_> {
    /// Whether the pod may start something in this reconcile. If not, it is woken when it may.
    pub fn may_start(&mut self) -> bool {
        let ticket = self.memory.ticket.get_or_insert_with(|| {
            let mut slot = Box::pin(self.context.starts.clone().slot());
            match slot.as_mut().now_or_never() {
                Some(slot) => StartTicket::Admitted { _slot: slot },
                None => StartTicket::Queued(Task::start(&self.context.workers.wakes, self.desired.uid().into(), slot)),
            }
        });
        self.is_queued = matches!(ticket, StartTicket::Queued(task) if task.outcome().is_none());
        !self.is_queued
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_starts_make_way_but_only_for_so_many() {
        let starts = Starts::new(1);
        let began = Instant::now();
        let take = |count| join_all((0..count).map(|_| starts.clone().slot()));
        let mut held = take(PROMPT_FOR_EACH_CORE).await;
        held.pop();
        held.extend(take(1).await);
        assert_eq!(began.elapsed(), Duration::ZERO);
        held.extend(take(MAX_FOR_EACH_CORE - PROMPT_FOR_EACH_CORE).await);
        assert_eq!(began.elapsed(), PROMPT_WITHIN);
        assert!(timeout(Duration::from_secs(3600), take(1)).await.is_err());
        held.pop();
        assert!(timeout(PROMPT_WITHIN, take(1)).await.is_ok());
    }
}
