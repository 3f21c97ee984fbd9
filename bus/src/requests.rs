//! Request and reply: by a plain call when the server is in this process, and over NATS when it is not.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{ConnectOptions, RequestErrorKind, ServerAddr};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use troupe_model::Status;
use troupe_model::request::Request;
use troupe_model::store::StoreError;

use crate::{Backoff, envelope};

/// Longer than the slowest admission webhook may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);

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
}

impl BusError {
    pub(crate) fn unavailable(error: impl std::fmt::Display) -> Self {
        Self::Unavailable(error.to_string())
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

/// Takes a request, or refuses it at once if too many are in hand.
type Server<R> = Arc<dyn Fn(R) -> Result<BoxFuture<'static, <R as Request>::Reply>, BusError> + Send + Sync>;
type LocalServers = RwLock<HashMap<TypeId, Box<dyn Any + Send + Sync>>>;

/// This process's connection to the other actors.
#[derive(Clone)]
pub struct Bus {
    pub(crate) nats: async_nats::Client,
    local: Arc<LocalServers>,
    /// Changes whenever the connection is lost or made.
    connection: watch::Receiver<()>,
}

impl Bus {
    /// Connects to `url`, which may list several servers and carry a user and password. After this first
    /// connection, a lost one is made again for ever.
    pub async fn connect(url: &str) -> Result<Self, BusError> {
        let servers: Result<Vec<ServerAddr>, _> = url.split(',').map(str::parse).collect();
        let servers = servers.map_err(BusError::unavailable)?;
        let (changed, connection) = watch::channel(());
        let mut options = ConnectOptions::new()
            .name("troupe")
            .request_timeout(Some(REQUEST_TIMEOUT))
            .subscription_capacity(4096)
            .ping_interval(Duration::from_secs(5))
            .reconnect_delay_callback(|attempts| Backoff::RECONNECT.after(attempts.try_into().unwrap_or(u32::MAX)))
            .event_callback(move |event| {
                if matches!(event, async_nats::Event::Connected | async_nats::Event::Disconnected) {
                    changed.send_replace(());
                }
                std::future::ready(())
            });
        if let Some((user, password)) = servers.iter().find_map(|server| server.username().zip(server.password())) {
            let [user, password] =
                [user, password].map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy());
            options = options.user_and_password(user.into(), password.into());
        }
        let nats = options.connect(servers).await.map_err(BusError::unavailable)?;
        Ok(Self { nats, local: Arc::default(), connection })
    }

    /// Sends `request` to one of the actors that serve it. An error does not say that it was not carried out.
    pub async fn request<R: Request>(&self, request: R) -> Result<R::Reply, BusError> {
        if let Some(server) = self.local_server() {
            return Ok(server(request)?.await);
        }
        let payload = envelope::seal(&request)?;
        let answer = self.while_connected(self.nats.request(R::SUBJECT, payload)).await?;
        let answer = answer.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => BusError::NoServer(R::SUBJECT.into()),
            RequestErrorKind::TimedOut => BusError::NoAnswer(R::SUBJECT.into()),
            _ => BusError::unavailable(error),
        })?;
        envelope::open(&answer.payload)?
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
        let permits = Arc::new(Semaphore::new(limit));
        let server: Server<R> = Arc::new(move |request| {
            let permit = permits.clone().try_acquire_owned().map_err(|_| BusError::Overloaded(R::SUBJECT.into()))?;
            Ok(handler(request).inspect(|_| drop(permit)).boxed())
        });
        self.local.write().insert(TypeId::of::<R>(), Box::new(server.clone()));
        let _registration = Registration(&self.local, TypeId::of::<R>());

        let mut messages =
            self.nats.queue_subscribe(R::SUBJECT, "servers".into()).await.map_err(BusError::unavailable)?;
        while let Some(message) = messages.next().await {
            let reply_to = message.reply;
            match envelope::open(&message.payload).and_then(|request| server(request)) {
                Ok(work) => {
                    let bus = self.clone();
                    tokio::spawn(async move { bus.reply(reply_to, Ok(work.await)).await });
                }
                Err(refusal) => self.reply::<R::Reply>(reply_to, Err(refusal)).await,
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

    pub(crate) async fn reply<T: Serialize>(&self, to: Option<async_nats::Subject>, reply: Result<T, BusError>) {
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
