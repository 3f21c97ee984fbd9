//! Keeps actors running: one that fails or panics is started afresh, after a wait that grows.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;
use troupe_model::request::Request;

use crate::{Backoff, Bus};

/// An actor that ran this long was healthy, and its next failure counts as the first.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// At start-up actors race the ones they need, so the first few failures are not worth a warning.
const QUIET_FAILURES: u32 = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub restarts: u32,
    /// Why it is not running, while it waits for its next start.
    pub failure: Option<String>,
}

#[derive(Clone, Default)]
pub struct Supervisor {
    health: Arc<Mutex<BTreeMap<String, Health>>>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Supervisor {
    /// Runs `actor` on a copy of `state` until it ends well, or the supervisor stops.
    pub fn spawn<S, F, T, E>(&self, name: impl Into<String>, state: S, actor: impl Fn(S) -> F + Send + 'static)
    where
        S: Clone + Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: Display + Send + 'static,
    {
        let name = name.into();
        let health = self.health.clone();
        let keep_running = async move {
            let mut restarts = 0;
            let mut failures = 0;
            let mut logged = String::new();
            loop {
                health.lock().insert(name.clone(), Health { restarts, failure: None });
                let began = Instant::now();
                let run = actor(state.clone()).instrument(tracing::info_span!("actor", actor = name));
                let failure = match AbortOnDropHandle::new(tokio::spawn(run)).await {
                    Ok(Ok(_)) => break drop(health.lock().remove(&name)),
                    Ok(Err(error)) => error.to_string(),
                    Err(panic) => panic.to_string(),
                };
                if began.elapsed() > HEALTHY_AFTER {
                    failures = 0;
                    logged = String::new();
                }
                restarts += 1;
                failures += 1;
                if failure != logged && (failures > QUIET_FAILURES || began.elapsed() > HEALTHY_AFTER) {
                    tracing::warn!(actor = name, error = failure, "restarting");
                    logged.clone_from(&failure);
                }
                health.lock().insert(name.clone(), Health { restarts, failure: Some(failure) });
                tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
            }
        };
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(keep_running));
    }

    /// Keeps `handler` serving one type of request, at most `limit` at a time. It is named after its subject.
    pub fn serve<S, R, F>(&self, bus: &Bus, limit: usize, state: S, handler: fn(S, R) -> F)
    where
        S: Clone + Send + Sync + 'static,
        R: Request,
        F: Future<Output = R::Reply> + Send + 'static,
    {
        let name = R::SUBJECT.trim_start_matches("troupe.").replace('.', "/");
        self.spawn(name, (bus.clone(), state), move |(bus, state)| async move {
            bus.serve(limit, move |request| handler(state.clone(), request)).await
        });
    }

    pub fn health(&self) -> BTreeMap<String, Health> {
        self.health.lock().clone()
    }

    /// Resolves when the process begins to stop: for tasks that an actor started and does not await.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Drops every actor where it stands. Actors must survive a crash anyway, so there is no gentler way to test.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use actix::{Actor, AsyncContext, Context};
    use tokio::sync::mpsc;

    use super::*;
    use crate::Arbiter;

    /// Panics in its first two lives, and then says which life it is in.
    struct Fragile(u32, mpsc::Sender<u32>);

    impl Actor for Fragile {
        type Context = Context<Self>;

        fn started(&mut self, context: &mut Context<Self>) {
            assert!(self.0 >= 2, "a planted panic");
            self.1.try_send(self.0).unwrap();
            context.run_interval(Duration::from_secs(3600), |_, _| ());
        }
    }

    #[tokio::test]
    async fn a_panicked_actor_is_made_anew_and_a_stopped_one_is_dropped() {
        let supervisor = Supervisor::default();
        let (sender, mut lives) = mpsc::channel(4);
        supervisor.spawn("fragile", (Arc::new(AtomicU32::new(0)), sender), |(count, sender)| async move {
            Err::<(), _>(
                Arbiter::named("test").run(move |_| Fragile(count.fetch_add(1, Ordering::Relaxed), sender)).await,
            )
        });
        assert_eq!(lives.recv().await, Some(2));
        assert_eq!(supervisor.health()["fragile"], Health { restarts: 2, failure: None });
        supervisor.stop().await;
        assert_eq!(lives.recv().await, None);
    }
}
