//! Requests over NATS, which notice when the actor that took them has died, frozen or been cut off.
//!
//! NATS says nothing in those cases, and some answers rightly take long. So an actor that is still at work sends a
//! pulse now and then, and the asker gives up on silence rather than at a deadline.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::{Client, Message, StatusCode, Subject};
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{Backoff, BusError, trace};

/// Before a request is repeated, so that an actor which is only slow is not given more work.
const FIRST_PULSE: Duration = Duration::from_millis(100);
const PULSE_EVERY: Duration = Duration::from_secs(2);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the slowest admission webhook may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(35);
/// Pulses go to a subject below the reply's, where a client that knows nothing of them does not listen.
const PULSE: &str = ".pulse";
const MAX_UNREAD: usize = 8;

/// Where copies of a request go while nobody has taken it, and how soon.
pub(crate) type Repeats = Option<(Subject, Backoff)>;
type Callers = Arc<Mutex<HashMap<u64, mpsc::Sender<Message>>>>;

/// One subscription for the answers to all of a connection's requests.
pub(crate) struct Calls {
    nats: Client,
    inbox: String,
    next: AtomicU64,
    waiting: Callers,
    _sorter: AbortOnDropHandle<()>,
}

impl Calls {
    pub(crate) async fn open(nats: &Client) -> Result<Self, BusError> {
        let inbox = nats.new_inbox() + ".";
        let waiting = Callers::default();
        let mut answers = nats.subscribe(format!("{inbox}>")).await.map_err(BusError::unavailable)?;
        let prefix = inbox.clone();
        let callers = waiting.clone();
        let sorter = tokio::spawn(async move {
            while let Some(answer) = answers.next().await {
                let number = answer.subject.trim_end_matches(PULSE).trim_start_matches(&prefix).parse().ok();
                if let Some(caller) = number.and_then(|number: u64| callers.lock().get(&number).cloned()) {
                    let _ = caller.try_send(answer);
                }
            }
        });
        let _sorter = AbortOnDropHandle::new(sorter);
        Ok(Self { nats: nats.clone(), inbox, next: AtomicU64::default(), waiting, _sorter })
    }

    /// Sends `payload`, and gives the first answer. `service` is what errors name.
    pub(crate) async fn call(
        &self,
        service: &str,
        subject: Subject,
        repeats: Repeats,
        payload: Bytes,
    ) -> Result<Bytes, BusError> {
        let (caller, mut heard) = mpsc::channel(MAX_UNREAD);
        let call = CallGuard(&self.waiting, self.next.fetch_add(1, Ordering::Relaxed));
        self.waiting.lock().insert(call.1, caller);
        let reply = Subject::from(format!("{}{}", self.inbox, call.1));
        let send = async |subject: Subject| {
            let sent =
                self.nats.publish_with_reply_and_headers(subject, reply.clone(), trace::headers(), payload.clone());
            sent.await.map_err(BusError::unavailable)
        };
        let unanswered = || BusError::NoAnswer(service.into());
        let exchange = async {
            send(subject).await?;
            let mut copies = 1;
            let mut taken = false;
            let mut give_up = Instant::now() + SILENCE_TIMEOUT;
            loop {
                let copy =
                    repeats.as_ref().filter(|_| !taken).map(|(to, wait)| (to, Instant::now() + wait.after(copies)));
                let copy = copy.filter(|(_, due)| *due < give_up);
                match timeout_at(copy.map_or(give_up, |(_, due)| due), heard.recv()).await {
                    Ok(Some(pulse)) if pulse.subject.ends_with(PULSE) => {
                        taken = true;
                        give_up = Instant::now() + SILENCE_TIMEOUT;
                    }
                    Ok(Some(answer)) if answer.status == Some(StatusCode::NO_RESPONDERS) => {
                        return Err(BusError::NoServer(service.into()));
                    }
                    Ok(Some(answer)) => return Ok(answer.payload),
                    Ok(None) => return Err(unanswered()),
                    Err(_) => {
                        send(copy.ok_or_else(unanswered)?.0.clone()).await?;
                        copies += 1;
                    }
                }
            }
        };
        timeout(CALL_TIMEOUT, exchange).await.map_err(|_| unanswered())?
    }
}

/// Takes a call off the list, however it ends.
struct CallGuard<'a>(&'a Callers, u64);

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

/// Does `work`, and meanwhile shows whoever waits at `reply` that it is being done.
pub(crate) async fn with_pulse<T>(nats: &Client, reply: Option<&Subject>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let mut wait = FIRST_PULSE;
    loop {
        match (timeout(std::mem::replace(&mut wait, PULSE_EVERY), &mut work).await, reply) {
            (Ok(done), _) => return done,
            // If the pulse is lost the asker gives up, which it must be able to do anyway.
            (Err(_), Some(reply)) => drop(nats.publish(format!("{reply}{PULSE}"), Bytes::new()).await),
            (Err(_), None) => {}
        }
    }
}
