//! Finds an actor that is alive before a request is entrusted to it.
//!
//! NATS goes on dealing a queue group's messages to members that are frozen, or behind a server that is. Version 2.9.10
//! may never notice, because it does not ping a peer that it has lately sent to. A request that must not be carried out
//! twice cannot be dealt again, but a discovery can. Its answer is a name at which that one actor listens.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use serde::Serialize;
use smol_str::SmolStr;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use troupe_model::request::Request;

use crate::serving::Accepted;
use crate::{Backoff, Bus, BusError};

/// In a subject, in place of an actor's name: whichever NATS picks. Copies of a request that may be repeated go there.
pub(crate) const ANY_SERVER: &str = "any";
const DISCOVERY: &str = "hail";
/// NATS picks an actor at random each time, so a few copies find one that is well.
const REPEAT: Backoff = Backoff { first: Duration::from_millis(25), max: Duration::from_millis(250) };
/// Short, so that work is spread over the actors, and one that falls silent is soon given no more.
const GOOD_FOR: Duration = Duration::from_secs(1);

type Discovered = Arc<OnceCell<Result<SmolStr, BusError>>>;

/// The latest discovery for each type of request. Those who ask at the same time share it.
#[derive(Default)]
pub(crate) struct Discoveries(Mutex<HashMap<&'static str, (Instant, Discovered)>>);

impl Discoveries {
    fn latest(&self, subject: &'static str) -> Discovered {
        let mut discoveries = self.0.lock();
        discoveries.retain(|_, (began, _)| began.elapsed() < GOOD_FOR);
        discoveries.entry(subject).or_insert_with(|| (Instant::now(), Discovered::default())).1.clone()
    }

    pub(crate) fn forget(&self, subject: &'static str) {
        self.0.lock().remove(subject);
    }
}

impl Bus {
    /// The name of an actor that serves `R`, and answered a moment ago.
    pub(crate) async fn discover<R: Request>(&self) -> Result<SmolStr, BusError> {
        let discovery = || async {
            let subject = self.subject::<R>(DISCOVERY);
            self.call(R::SUBJECT, subject.clone(), Some((subject, REPEAT)), Bytes::new()).await
        };
        self.discoveries
            .latest(R::SUBJECT)
            .get_or_init(discovery)
            .await
            .clone()
            .inspect_err(|_| self.discoveries.forget(R::SUBJECT))
    }

    /// [`Self::answer`] for requests to anyone and to this actor by name. Those who `may_discover` are told the name.
    pub(crate) async fn answer_at<T: Serialize + Send + 'static>(
        &self,
        subject: impl Fn(&str) -> String,
        may_discover: impl Fn(&Message) -> bool,
        begin: impl Fn(&Message) -> Option<Accepted<T>>,
    ) -> Result<Infallible, BusError> {
        // A queue group even for one's own name, because then NATS never delivers a message twice.
        let join = |name: &str| {
            self.nats.queue_subscribe(subject(name), "servers".into()).map(|it| it.map_err(BusError::unavailable))
        };
        let as_anyone = async { self.answer(join(ANY_SERVER).await?, &begin).await };
        let by_name = async {
            // What is left of a lost connection may keep its name, so each connection has another.
            loop {
                let lost = self.next_loss();
                let name = new_name();
                let requests = join(&name).await?;
                let discoveries = join(DISCOVERY).await?;
                let greet =
                    |discovery: &Message| may_discover(discovery).then(|| Ok(std::future::ready(name.clone()).boxed()));
                tokio::select! {
                    ended = self.answer(requests, &begin) => return ended,
                    ended = self.answer(discoveries, greet) => return ended,
                    () = lost => {}
                }
            }
        };
        tokio::select! {
            ended = as_anyone => ended,
            ended = by_name => ended,
        }
    }
}

/// A word for subjects that nobody else has.
pub(crate) fn new_name() -> SmolStr {
    uuid::Uuid::new_v4().simple().to_string().into()
}
