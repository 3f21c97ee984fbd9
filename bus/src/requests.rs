//! Request and reply: by a plain call when the server is in this process, and over NATS when it is not.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use async_nats::connection::State;
use async_nats::{Message, Subject};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, Semaphore, watch};
use troupe_model::Status;
use troupe_model::request::Request;
use troupe_model::store::StoreError;

use crate::accounts::Accounts;
use crate::calls::{Calls, with_pulse};
use crate::envelope;
use crate::gateway::ANY_SERVER;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum BusError {
    #[error("NATS is unavailable: {0}")]
    Unavailable(String),
    #[error("no actor is serving {0}")]
    NoServer(String),
    #[error("no answer came from {0}")]
    NoAnswer(String),
    #[error("too many requests are waiting for {0}")]
    Overloaded(String),
    #[error("a message cannot be read: {0}")]
    Garbled(String),
    #[error("the credentials for NATS cannot be used: {0}")]
    Credentials(String),
}

impl BusError {
    pub(crate) fn unavailable(error: impl std::fmt::Display) -> Self {
        Self::Unavailable(error.to_string())
    }

    pub(crate) fn credentials(error: impl std::fmt::Display) -> Self {
        Self::Credentials(error.to_string())
    }
}

impl From<BusError> for StoreError {
    fn from(error: BusError) -> Self {
        match error {
            BusError::Overloaded(_) => Self::Overloaded,
            error => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<BusError> for Status {
    fn from(error: BusError) -> Self {
        match error {
            BusError::Overloaded(_) => Self::too_many_requests(error),
            error => Self::unavailable(error),
        }
    }
}

/// A request that was taken, or its refusal.
type Work<T> = Result<BoxFuture<'static, T>, BusError>;
type Server<R> = Arc<dyn Fn(R) -> Work<<R as Request>::Reply> + Send + Sync>;
type LocalServers = RwLock<HashMap<TypeId, Box<dyn Any + Send + Sync>>>;

/// This process's connection to the other actors.
#[derive(Clone)]
pub struct Bus {
    pub(crate) nats: async_nats::Client,
    pub(crate) local: Arc<LocalServers>,
    pub(crate) calls: Arc<OnceCell<Calls>>,
    /// How many servers the URL names.
    pub(crate) servers: usize,
    /// Changes whenever the connection is lost or made.
    pub(crate) connection: watch::Receiver<()>,
    pub(crate) standing: Arc<Standing>,
}

/// What this process is to the NATS server.
pub(crate) enum Standing {
    Guest,
    Owner(Accounts),
    /// With the prefix of every subject that it may publish to.
    Node(String),
}

/// Makes `handler` refuse at once when it has `limit` requests in hand.
pub(crate) fn limited<R, F: Future + Send + 'static>(
    subject: &'static str,
    limit: usize,
    handler: impl Fn(R) -> F,
) -> impl Fn(R) -> Work<F::Output> {
    let permits = Arc::new(Semaphore::new(limit));
    move |request| {
        let permit = permits.clone().try_acquire_owned().map_err(|_| BusError::Overloaded(subject.into()))?;
        Ok(handler(request).inspect(|_| drop(permit)).boxed())
    }
}

impl Bus {
    /// NATS's accounts, if the server has Troupe's and this process has their key.
    pub fn accounts(&self) -> Option<&Accounts> {
        match &*self.standing {
            Standing::Owner(accounts) => Some(accounts),
            Standing::Guest | Standing::Node(_) => None,
        }
    }

    pub(crate) fn is_node(&self) -> bool {
        matches!(*self.standing, Standing::Node(_))
    }

    /// Sends `request` to one of the actors that serve it. An error does not say that it was not carried out.
    pub async fn request<R: Request>(&self, request: R) -> Result<R::Reply, BusError> {
        match self.local_server() {
            Some(server) => Ok(server(request)?.await),
            None => self.request_of(ANY_SERVER, request).await,
        }
    }

    /// Only a node can choose its `server`.
    pub(crate) async fn request_of<R: Request>(&self, server: &str, request: R) -> Result<R::Reply, BusError> {
        let subject = match &*self.standing {
            Standing::Node(outbox) => format!("{outbox}.{server}.{}", R::SUBJECT).into(),
            Standing::Guest | Standing::Owner(_) => Subject::from_static(R::SUBJECT),
        };
        let calls = self.calls.get_or_try_init(|| Calls::open(&self.nats)).await?;
        envelope::open(&self.while_connected(calls.call::<R>(subject, envelope::seal(&request)?)).await??)?
    }

    /// [`Self::request`] for a reply that is itself a `Result`, with the two kinds of failure as one.
    pub async fn ask<R, T, E>(&self, request: R) -> Result<T, E>
    where
        R: Request<Reply = Result<T, E>>,
        E: From<BusError>,
    {
        self.request(request).await?
    }

    /// Sends `request` and waits for no reply: for hints, which may be lost.
    pub async fn tell<R: Request<Reply = ()>>(&self, request: R) -> Result<(), BusError> {
        if let Some(server) = self.local_server() {
            server(request)?.await;
            return Ok(());
        }
        let payload = envelope::seal(&request)?;
        self.while_connected(self.nats.publish(R::SUBJECT, payload)).await?.map_err(BusError::unavailable)
    }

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
        let server: Server<R> = Arc::new(limited(R::SUBJECT, limit, handler));
        self.local.write().insert(TypeId::of::<R>(), Box::new(server.clone()));
        let _registration = Registration(&self.local, TypeId::of::<R>());

        let messages = self.nats.queue_subscribe(R::SUBJECT, "servers".into()).await.map_err(BusError::unavailable)?;
        self.answer(messages, |message| Some(envelope::open(&message.payload).and_then(|request| server(request))))
            .await
    }

    /// Replies to each message with the outcome of the work that `begin` gives for it, if it gives any.
    pub(crate) async fn answer<T: Serialize + Send + 'static>(
        &self,
        mut messages: impl Stream<Item = Message> + Unpin,
        begin: impl Fn(&Message) -> Option<Work<T>>,
    ) -> Result<Infallible, BusError> {
        while let Some(message) = messages.next().await {
            match begin(&message) {
                Some(Ok(work)) => {
                    let bus = self.clone();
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

    pub fn is_connected(&self) -> bool {
        self.nats.connection_state() == State::Connected
    }

    /// Runs `work`, and gives up as soon as the connection breaks: what was in flight on it will never be answered.
    pub async fn while_connected<T>(&self, work: impl Future<Output = T>) -> Result<T, BusError> {
        let mut connection = self.connection.clone();
        let reconnections = || self.nats.statistics().connects.load(std::sync::atomic::Ordering::Relaxed);
        let began_on = reconnections();
        let broken = connection.wait_for(|()| !self.is_connected() || reconnections() != began_on).map(drop);
        tokio::select! {
            biased;
            () = broken => Err(BusError::unavailable("not connected")),
            done = work => Ok(done),
        }
    }

    fn local_server<R: Request>(&self) -> Option<Server<R>> {
        self.local.read().get(&TypeId::of::<R>())?.downcast_ref().cloned()
    }

    pub(crate) async fn reply<T: Serialize>(&self, to: Option<Subject>, reply: Result<T, BusError>) {
        let Some(to) = to else { return };
        let payload = envelope::seal(&reply);
        let sent = async { self.nats.publish(to, payload?).await.map_err(BusError::unavailable) };
        if let Err(error) = sent.await {
            tracing::warn!(%error, "a reply was not sent");
        }
    }
}

/// Takes a local server off the list when its future is dropped.
struct Registration<'a>(&'a LocalServers, TypeId);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.write().remove(&self.1);
    }
}
