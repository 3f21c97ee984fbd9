//! The NATS side of the public feed: its stream, what its subscribers may do, and the requests that admit them.
//!
//! Everything here but the requests takes a connection to an account that has a stream of the feed.

use std::convert::Infallible;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::jetstream::context::DeleteStreamErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::RawMessageErrorKind;
use async_nats::jetstream::{self, Context, ErrorCode, stream};
use bytes::Bytes;
use futures::StreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troupe_model::feed::{CONTENT_TYPE, CloudEvent, EVENTS, LIST, STREAM};
use troupe_model::logins::NamedLogin;
use troupe_model::request::Request;
use troupe_model::{Revision, Status};

use crate::accounts::Permit;
use crate::{Bus, BusError, Login};

/// The oldest events make way beyond either limit. The server indexes subjects in memory, hence the count.
#[derive(Clone, Copy)]
pub struct Retention {
    bytes: i64,
    events: i64,
}

impl Retention {
    pub const WHOLE_CLUSTER: Self = Self { bytes: 512 << 20, events: 200_000 };
    pub const CONFINED: Self = Self { bytes: 64 << 20, events: 25_000 };
}

const MAX_CONSUMERS: i32 = 64;
const HEARTBEAT: Duration = Duration::from_secs(5);
const INBOXES: &str = "_INBOX.";

/// Turns the feed on, if it is not, and asks for a login to it. One without a name is not recorded, and soon expires.
#[derive(Serialize, Deserialize)]
pub struct AdmitSubscriber(pub Option<NamedLogin>);

#[derive(Serialize, Deserialize)]
pub struct FeedLoginResponse {
    pub login: Login,
    /// Every change after this revision reaches the stream after this time.
    pub revision: Revision,
    pub time: Timestamp,
}

impl Request for AdmitSubscriber {
    const SUBJECT: &'static str = "troupe.feed.admit";
    type Reply = Result<FeedLoginResponse, Status>;
}

/// A subscriber may read the stream and keep consumers on it. It can neither publish an event nor change the stream.
pub fn permit(name: &str, expires: Option<Timestamp>) -> Permit {
    let on_stream = ["STREAM.INFO", "STREAM.MSG.GET", "CONSUMER.CREATE", "CONSUMER.LIST", "CONSUMER.NAMES"];
    let on_consumers = ["CREATE", "DURABLE.CREATE", "INFO", "DELETE", "MSG.NEXT"];
    let publish = (["$JS.API.INFO", "$JS.API.STREAM.NAMES", LIST].map(String::from).into_iter())
        .chain(on_stream.map(|call| format!("$JS.API.{call}.{STREAM}")))
        .chain(on_consumers.map(|call| format!("$JS.API.CONSUMER.{call}.{STREAM}.>")))
        .chain(["ACK", "FC"].map(|reply| format!("$JS.{reply}.{STREAM}.>")));
    Permit {
        name: name.into(),
        publish: publish.collect(),
        subscribe: vec![format!("{INBOXES}>"), EVENTS.into()],
        expires,
    }
}

/// An event that is ready for any number of streams.
#[derive(Clone)]
pub struct EncodedEvent {
    subject: async_nats::Subject,
    payload: Bytes,
}

impl EncodedEvent {
    pub fn new(subject: String, event: &CloudEvent) -> Result<Self, BusError> {
        let payload = serde_json::to_vec(event).map_err(|error| BusError::Garbled(error.to_string()))?;
        Ok(Self { subject: subject.into(), payload: payload.into() })
    }
}

/// Deletes the stream with its consumers, if it is there.
pub async fn delete_stream(feed: &Bus) -> Result<(), BusError> {
    match jetstream::new(feed.nats.clone()).delete_stream(STREAM).await.map_err(|error| (error.kind(), error)) {
        Err((DeleteStreamErrorKind::JetStream(refusal), _)) if refusal.error_code() == ErrorCode::STREAM_NOT_FOUND => {
            Ok(())
        }
        deleted => deleted.map(drop).map_err(|(_, error)| BusError::unavailable(error)),
    }
}

/// Appends to the stream, as long as nobody else does and nothing is lost from its end.
pub struct FeedPublisher {
    context: Context,
    last_sequence: u64,
}

impl FeedPublisher {
    /// Makes the stream if it is missing, and says which revision it ends with, if any.
    pub async fn open(feed: &Bus, retention: Retention) -> Result<(Self, Option<Revision>), BusError> {
        let context = jetstream::new(feed.nats.clone());
        let config = stream::Config {
            name: STREAM.into(),
            subjects: vec![EVENTS.into()],
            max_bytes: retention.bytes,
            max_messages: retention.events,
            max_consumers: MAX_CONSUMERS,
            num_replicas: crate::stream::replicas(feed),
            ..stream::Config::default()
        };
        let stream = context.get_or_create_stream(config).await.map_err(BusError::unavailable)?;
        let state = &stream.cached_info().state;
        let mut revision = None;
        // A client can have the server's answers sent to any subject, and so to its own stream. Those go again.
        for sequence in (state.first_sequence.max(1)..=state.last_sequence).rev() {
            let last = match stream.get_raw_message(sequence).await {
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => continue,
                found => found.map_err(BusError::unavailable)?,
            };
            if let Some((found, _)) = read(&last.payload).and_then(|delta| delta.position()) {
                revision = Some(found);
                break;
            }
            stream.delete_message(sequence).await.map_err(BusError::unavailable)?;
        }
        Ok((Self { last_sequence: state.last_sequence, context }, revision))
    }

    /// Publishes each event. After an error, open the stream again.
    pub async fn publish(&mut self, events: Vec<EncodedEvent>) -> Result<(), BusError> {
        let mut receipts = Vec::with_capacity(events.len());
        for (index, EncodedEvent { subject, payload }) in events.into_iter().enumerate() {
            // Once one is lost, the server refuses all that were sent behind it.
            let message = (PublishMessage::build().payload(payload).header("Content-Type", CONTENT_TYPE))
                .expected_last_sequence(self.last_sequence);
            let receipt = self.context.send_publish(subject, message).await.map_err(BusError::unavailable)?;
            self.last_sequence += 1;
            match index {
                // If a stray message has taken its place, the second would find the very sequence that it expects.
                0 => drop(receipt.await.map_err(BusError::unavailable)?),
                _ => receipts.push(receipt),
            }
        }
        for receipt in receipts {
            receipt.await.map_err(BusError::unavailable)?;
        }
        Ok(())
    }
}

fn read(payload: &[u8]) -> Option<CloudEvent> {
    serde_json::from_slice(payload).ok()
}

/// Answers subscribers' requests for a list. All who share the `turn` answer one at a time, for at most half of the time.
pub async fn serve_lists<F>(
    feed: &Bus,
    turn: &tokio::sync::Mutex<()>,
    list: impl Fn(Vec<u8>) -> F,
) -> Result<Infallible, BusError>
where
    F: Future<Output = Vec<u8>>,
{
    let mut requests = feed.nats.subscribe(LIST).await.map_err(BusError::unavailable)?;
    while let Some(request) = requests.next().await {
        // This connection may publish anywhere, and must not do so on a subscriber's word.
        let Some(inbox) = request.reply.filter(|subject| subject.starts_with(INBOXES)) else { continue };
        let _turn = turn.lock().await;
        let began = tokio::time::Instant::now();
        feed.nats.publish(inbox, list(request.payload.into()).await.into()).await.map_err(BusError::unavailable)?;
        tokio::time::sleep(began.elapsed()).await;
    }
    Err(BusError::unavailable("the subscription ended"))
}

/// Hears the events that match `filter` and reached the stream after `since`, following a first call with none.
/// Ends when the stream falls silent, or `hear` gives false.
pub async fn listen(
    feed: &Bus,
    filter: &str,
    since: Timestamp,
    mut hear: impl FnMut(Option<CloudEvent>) -> bool,
) -> Result<(), BusError> {
    let inbox = feed.nats.new_inbox();
    let mut messages = feed.nats.subscribe(inbox.clone()).await.map_err(BusError::unavailable)?;
    let start = serde_json::json!({"deliver_policy": "by_start_time", "opt_start_time": since});
    let consumer = push::Config {
        deliver_subject: inbox,
        deliver_policy: DeliverPolicy::deserialize(start).map_err(BusError::unavailable)?,
        filter_subject: filter.into(),
        ack_policy: AckPolicy::None,
        idle_heartbeat: HEARTBEAT,
        flow_control: true,
        memory_storage: true,
        ..push::Config::default()
    };
    let context = jetstream::new(feed.nats.clone());
    context.create_consumer_on_stream(consumer, STREAM).await.map_err(BusError::unavailable)?;
    let mut wanted = hear(None);
    while wanted {
        let message = tokio::time::timeout(HEARTBEAT * 2, messages.next()).await;
        let message = message.ok().flatten().ok_or_else(|| BusError::NoAnswer(STREAM.into()))?;
        match (message.status, message.reply) {
            (None, _) => wanted = read(&message.payload).is_none_or(|delta| hear(Some(delta))),
            // The server asks whether we are keeping up.
            (Some(_), Some(reply)) => feed.nats.publish(reply, "".into()).await.map_err(BusError::unavailable)?,
            (Some(_), None) => {}
        }
    }
    Ok(())
}
