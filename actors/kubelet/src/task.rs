//! Slow work that a worker starts and does not wait for, so that it can always answer a deletion or an exit.

use std::sync::{Arc, OnceLock};

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use troupe_model::meta::Uid;

use crate::wakes::Wakes;

/// Dropping it ends the work.
pub struct Task<T> {
    outcome: Arc<OnceLock<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Send + Sync + 'static> Task<T> {
    /// The pod's worker is woken when `work` is done.
    pub fn start(wakes: &Wakes<Uid>, pod: Uid, work: impl Future<Output = T> + Send + 'static) -> Self {
        let outcome = Arc::new(OnceLock::new());
        let wakes = wakes.clone();
        let slot = outcome.clone();
        let task = async move {
            let done = work.await;
            slot.get_or_init(|| done);
            wakes.wake(pod);
        };
        Self { outcome, _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())) }
    }

    pub fn outcome(&self) -> Option<&T> {
        self.outcome.get()
    }
}
