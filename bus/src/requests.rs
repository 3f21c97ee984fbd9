//! Request and reply: by a plain call when the server is in this process, and over NATS when it is not.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use async_nats::connection::State;
use bytes::Bytes;
use futures::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, watch};
use troupe_model::Status;
use troupe_model::request::Request;
use troupe_model::store::StoreError;

use crate::accounts::Accounts;
use crate::calls::{Calls, Repeats};
use crate::discovery::{ANY_SERVER, Discoveries};
use crate::serving::LocalServers;
use crate::{Backoff, envelope};

/// For a request that may be repeated, in case its actor has just fallen silent.
const REPEAT: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(2) };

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

/// This process's connection to the other actors.
#[derive(Clone)]
pub struct Bus {
    pub(crate) nats: async_nats::Client,
    pub(crate) local: Arc<LocalServers>,
    pub(crate) calls: Arc<OnceCell<Calls>>,
    pub(crate) discoveries: Arc<Discoveries>,
    /// How many servers the URL names.
    pub(crate) servers: usize,
    /// How often the connection has been lost. It is also marked as changed when one is made.
    pub(crate) losses: watch::Receiver<u64>,
    pub(crate) standing: Arc<AccountRole>,
}

/// What this process is to the NATS server.
pub(crate) enum AccountRole {
    Guest,
    Owner(Accounts),
    /// With the prefix of every subject that it may publish to.
    Node(String),
}

impl Bus {
    /// NATS's accounts, if the server has Troupe's and this process has their key.
    pub fn accounts(&self) -> Option<&Accounts> {
        match &*self.standing {
            AccountRole::Owner(accounts) => Some(accounts),
            AccountRole::Guest | AccountRole::Node(_) => None,
        }
    }

    pub(crate) fn is_node(&self) -> bool {
        matches!(*self.standing, AccountRole::Node(_))
    }

    /// Sends `request` to one of the actors that serve it. An error does not say that it was not carried out.
    pub async fn request<R: Request>(&self, request: R) -> Result<R::Reply, BusError> {
        if let Some(server) = self.local.get() {
            return Ok(server(request)?.await);
        }
        let payload = envelope::encode(&request)?;
        match self.send::<R>(&self.discover::<R>().await?, payload.clone()).await {
            // It has left since it was discovered, so nobody has got the request.
            Err(BusError::NoServer(_)) => {
                self.discoveries.forget(R::SUBJECT);
                self.send::<R>(&self.discover::<R>().await?, payload).await
            }
            answer => answer,
        }
    }

    /// Sends an encoded `R` to the actor named `server`.
    pub(crate) async fn send<R: Request>(&self, server: &str, payload: Bytes) -> Result<R::Reply, BusError> {
        let repeats = R::REPEATABLE.then(|| (self.subject::<R>(ANY_SERVER), REPEAT));
        self.call(R::SUBJECT, self.subject::<R>(server), repeats, payload).await
    }

    pub(crate) fn subject<R: Request>(&self, server: &str) -> Subject {
        match &*self.standing {
            AccountRole::Node(outbox) => format!("{outbox}.{server}.{}", R::SUBJECT).into(),
            AccountRole::Guest | AccountRole::Owner(_) if server == ANY_SERVER => Subject::from_static(R::SUBJECT),
            AccountRole::Guest | AccountRole::Owner(_) => format!("{}.{server}", R::SUBJECT).into(),
        }
    }

    /// [`Calls::call`] on this connection, with the answer decoded.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        service: &str,
        subject: Subject,
        repeats: Repeats,
        payload: Bytes,
    ) -> Result<T, BusError> {
        let calls = self.calls.get_or_try_init(|| Calls::open(&self.nats)).await?;
        envelope::decode(&self.while_connected(calls.call(service, subject, repeats, payload)).await??)?
    }

    /// [`Self::request`] for a reply that is itself a `Result`, with the two kinds of failure as one.
    pub async fn ask<R, T, E>(&self, request: R) -> Result<T, E>
    where
        R: Request<Reply = Result<T, E>>,
        E: From<BusError>,
    {
        self.request(request).await?
    }

    pub fn is_connected(&self) -> bool {
        self.nats.connection_state() == State::Connected
    }

    /// Runs `work`, and gives up as soon as the connection breaks: what was in flight on it will never be answered.
    pub async fn while_connected<T>(&self, work: impl Future<Output = T>) -> Result<T, BusError> {
        let mut losses = self.losses.clone();
        let reconnections = || self.nats.statistics().connects.load(std::sync::atomic::Ordering::Relaxed);
        let began_on = reconnections();
        let broken = losses.wait_for(|_| !self.is_connected() || reconnections() != began_on).map(drop);
        tokio::select! {
            biased;
            () = broken => Err(BusError::unavailable("not connected")),
            done = work => Ok(done),
        }
    }

    /// Resolves when the connection is next lost, counted from this call.
    pub(crate) fn next_loss(&self) -> impl Future<Output = ()> + use<> {
        let mut losses = self.losses.clone();
        let so_far = *self.losses.borrow();
        async move {
            if losses.wait_for(|losses| *losses != so_far).map(|waited| waited.is_err()).await {
                // The client is closed, and will lose no more.
                std::future::pending().await
            }
        }
    }
}
