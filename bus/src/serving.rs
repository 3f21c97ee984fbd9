//! The answering side of a request, for askers in this process and in others.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use async_nats::{Message, Subject};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use opentelemetry::context::FutureExt as _;
use parking_lot::RwLock;
use serde::Serialize;
use tokio::sync::Semaphore;
use troupe_model::request::Request;

use crate::calls::with_pulse;
use crate::{Bus, BusError, envelope, trace};

/// A request that was taken, or its refusal.
pub(crate) type Accepted<T> = Result<BoxFuture<'static, T>, BusError>;
pub(crate) type LocalServer<R> = Arc<dyn Fn(R) -> Accepted<<R as Request>::Reply> + Send + Sync>;

/// The servers in this process, by the type of their requests.
#[derive(Default)]
pub(crate) struct LocalServers(RwLock<HashMap<TypeId, Box<dyn Any + Send + Sync>>>);

impl LocalServers {
    pub(crate) fn get<R: Request>(&self) -> Option<LocalServer<R>> {
        self.0.read().get(&TypeId::of::<R>())?.downcast_ref().cloned()
    }

    pub(crate) fn register<R: Request>(&self, server: LocalServer<R>) -> LocalRegistration<'_> {
        self.0.write().insert(TypeId::of::<R>(), Box::new(server));
        LocalRegistration(self, TypeId::of::<R>())
    }
}

/// Takes a local server off the list when it is dropped.
pub(crate) struct LocalRegistration<'a>(&'a LocalServers, TypeId);

impl Drop for LocalRegistration<'_> {
    fn drop(&mut self) {
        self.0.0.write().remove(&self.1);
    }
}

/// Makes `handler` refuse at once when it has `limit` requests in hand.
pub(crate) fn limited<R, F: Future + Send + 'static>(
    subject: &'static str,
    limit: usize,
    handler: impl Fn(R) -> F,
) -> impl Fn(R) -> Accepted<F::Output> {
    let permits = Arc::new(Semaphore::new(limit));
    move |request| {
        let permit = permits.clone().try_acquire_owned().map_err(|_| BusError::Overloaded(subject.into()))?;
        Ok(handler(request).inspect(|_| drop(permit)).boxed())
    }
}

impl Bus {
    /// Answers requests of one type, at most `limit` at a time, until the future is dropped.
    pub async fn serve<R, F>(
        &self,
        limit: usize,
        handler: impl Fn(R) -> F + Send + Sync + 'static,
    ) -> Result<Infallible, BusError>
    where
        R: Request,
        F: Future<Output = R::Reply> + Send + 'static,
    {
        let server: LocalServer<R> = Arc::new(limited(R::SUBJECT, limit, handler));
        let _registration = self.local.register(server.clone());
        let begin = |message: &Message| Some(envelope::decode(&message.payload).and_then(|request| server(request)));
        self.answer_at(|name| self.subject::<R>(name).into_string(), |_| true, begin).await
    }

    /// Replies to each message with the outcome of the work that `begin` gives for it, if it gives any.
    pub(crate) async fn answer<T: Serialize + Send + 'static>(
        &self,
        mut messages: impl Stream<Item = Message> + Unpin,
        begin: impl Fn(&Message) -> Option<Accepted<T>>,
    ) -> Result<Infallible, BusError> {
        while let Some(message) = messages.next().await {
            match begin(&message) {
                Some(Ok(work)) => {
                    let bus = self.clone();
                    let work = work.with_context(trace::context(message.headers.as_ref()));
                    tokio::spawn(async move {
                        let done = with_pulse(&bus.nats, message.reply.as_ref(), work).await;
                        bus.reply(message.reply, Ok(done)).await;
                    });
                }
                Some(Err(refusal)) => self.reply::<T>(message.reply, Err(refusal)).await,
                None => {}
            }
        }
        Err(BusError::unavailable("the subscription ended"))
    }

    pub(crate) async fn reply<T: Serialize>(&self, to: Option<Subject>, reply: Result<T, BusError>) {
        let Some(to) = to else { return };
        let payload = envelope::encode(&reply);
        let sent = async { self.nats.publish(to, payload?).await.map_err(BusError::unavailable) };
        if let Err(error) = sent.await {
            tracing::warn!(%error, "a reply was not sent");
        }
    }
}
