//! A thread for one role's actix actors, so that a slow role holds up no other. They hand long work to tokio's pool.

use std::sync::{Arc, OnceLock};

use actix::{Actor, ArbiterHandle, Context, System};
use futures::channel::oneshot;

#[derive(Debug, thiserror::Error)]
#[error("the actor stopped or panicked")]
pub struct ActorEnded;

/// Its thread starts with its first actor.
#[derive(Clone)]
pub struct Arbiter {
    name: &'static str,
    thread: Arc<OnceLock<Option<ArbiterHandle>>>,
}

impl Arbiter {
    pub(crate) fn named(name: &'static str) -> Self {
        Self { name, thread: Arc::default() }
    }

    fn start_thread(&self) -> Option<ArbiterHandle> {
        let (started, handle) = std::sync::mpsc::sync_channel(1);
        let thread = std::thread::Builder::new().name(self.name.into()).spawn(move || {
            let system = System::new();
            let _ = started.send(System::current().arbiter().clone());
            system.run()
        });
        thread.ok().and_then(|_| handle.recv().ok())
    }

    /// Runs an actix actor for as long as this future is polled, and resolves if it ends.
    ///
    /// actix's own `Supervisor` does not survive a panic; this turns one into an error for ours.
    pub async fn run<A: Actor<Context = Context<A>>>(
        &self,
        make: impl FnOnce(&mut Context<A>) -> A + Send + 'static,
    ) -> ActorEnded {
        let (mut alive, ended) = oneshot::channel::<()>();
        let run = move || {
            actix::spawn(async move {
                let mut context = Context::new();
                let actor = make(&mut context);
                futures::future::select(context.into_future(actor), alive.cancellation()).await;
            });
        };
        if self.thread.get_or_init(|| self.start_thread()).as_ref().is_some_and(|thread| thread.spawn_fn(run)) {
            let _ = ended.await;
        }
        ActorEnded
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Runs its closure on its arbiter's thread, and stops.
    struct Once(Option<Box<dyn FnOnce() + Send>>);

    impl Actor for Once {
        type Context = Context<Self>;

        fn started(&mut self, _: &mut Context<Self>) {
            self.0.take().unwrap()();
        }
    }

    #[tokio::test]
    async fn a_role_that_blocks_its_thread_holds_up_no_other() {
        let [slow, quick] = ["slow", "quick"].map(Arbiter::named);
        let (release, released) = mpsc::channel();
        let (report, reported) = mpsc::channel();
        let blocked = slow.run(move |_| Once(Some(Box::new(move || report.send(released.recv()).unwrap()))));
        let releasing = quick.run(move |_| Once(Some(Box::new(move || release.send(()).unwrap()))));
        tokio::join!(blocked, releasing);
        assert_eq!(reported.try_recv(), Ok(Ok(())));
    }
}
