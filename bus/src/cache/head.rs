//! Asks the store for its latest revision, once for all who are waiting.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};
use troupe_model::Revision;
use troupe_model::store::{ReadHead, StoreError};

use crate::{Bus, Supervisor};

const MAX_WAITING: usize = 8192;

type Waiter = oneshot::Sender<Result<Revision, StoreError>>;

pub struct HeadReader(pub(super) mpsc::Sender<Waiter>);

impl HeadReader {
    pub fn start(bus: &Bus, supervisor: &Supervisor) -> Self {
        let (sender, waiters) = mpsc::channel::<Waiter>(MAX_WAITING);
        supervisor.spawn("cache/head", (bus.clone(), Arc::new(Mutex::new(waiters))), |(bus, waiters)| async move {
            let mut waiters = waiters.lock().await;
            let mut batch = Vec::new();
            // Only those who asked before the question is sent may share its answer.
            while waiters.recv_many(&mut batch, MAX_WAITING).await > 0 {
                let head = bus.ask(ReadHead).await;
                batch.drain(..).for_each(|waiter| drop(waiter.send(head.clone())));
            }
            Ok::<_, StoreError>(())
        });
        Self(sender)
    }

    pub async fn read(&self) -> Result<Revision, StoreError> {
        let (waiter, answer) = oneshot::channel();
        self.0.try_send(waiter).map_err(|_| StoreError::Overloaded)?;
        answer.await.map_err(|_| StoreError::Unavailable("this process is stopping".into()))?
    }
}
