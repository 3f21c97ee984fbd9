//! The JetStream stream of changes. It is a fast way to hear of them, never the record: it may lose, repeat or
//! forget any message, and its readers check revisions.

use std::convert::Infallible;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, LastRawMessageErrorKind, StorageType};
use async_nats::jetstream::{self, Context};
use futures::StreamExt;
use troupe_model::Revision;
use troupe_model::store::{CHANGES_STREAM, CHANGES_SUBJECT, Change};

use crate::{Bus, BusError, envelope};

/// Readers that fall further behind read from the store, so the stream can be small.
const MAX_BYTES: i64 = 8 << 20;
const MAX_KEPT: Duration = Duration::from_secs(600);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A consumer lives on one server, and nothing says when that has gone.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPLICAS: usize = 3;

/// How many copies a stream is made with, so that it outlives any one server of a cluster.
pub(crate) fn replicas(bus: &Bus) -> usize {
    if bus.nats.server_info().cluster.is_some() { bus.servers.min(MAX_REPLICAS) } else { 1 }
}

async fn open(bus: &Bus) -> Result<(Context, stream::Stream), BusError> {
    let mut context = jetstream::new(bus.nats.clone());
    context.set_timeout(SILENCE_TIMEOUT);
    // Its files would hold up Postgres's flushes. A stranger's server may allow no memory, and replicas need files.
    let in_memory = bus.accounts().is_some() && replicas(bus) == 1;
    let config = stream::Config {
        storage: if in_memory { StorageType::Memory } else { StorageType::File },
        name: CHANGES_STREAM.into(),
        subjects: vec![CHANGES_SUBJECT.into()],
        max_bytes: MAX_BYTES,
        max_age: MAX_KEPT,
        num_replicas: replicas(bus),
        ..stream::Config::default()
    };
    let stream = context.get_or_create_stream(config).await.map_err(BusError::unavailable)?;
    Ok((context, stream))
}

/// Drops every message. A reader that had yet to hear one reads the log.
pub async fn purge(bus: &Bus) -> Result<(), BusError> {
    let (_, stream) = open(bus).await?;
    stream.purge().await.map(drop).map_err(BusError::unavailable)
}

/// Appends to the stream, as long as nobody else does and nothing is lost from its end.
pub struct ChangePublisher {
    context: Context,
    last_sequence: u64,
}

impl ChangePublisher {
    /// Makes the stream if it is missing, and says which revision it ends with, if any.
    pub async fn open(bus: &Bus) -> Result<(Self, Option<Revision>), BusError> {
        let (context, stream) = open(bus).await?;
        let last = match stream.get_last_raw_message_by_subject(CHANGES_SUBJECT).await {
            Ok(message) => envelope::decode::<Vec<Change>>(&message.payload).ok().and_then(|mut changes| changes.pop()),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => None,
            Err(error) => return Err(BusError::unavailable(error)),
        };
        let last_sequence = stream.cached_info().state.last_sequence;
        Ok((Self { context, last_sequence }, last.map(|change| change.revision)))
    }

    /// Publishes consecutive changes as one message. After an error, open the stream again.
    pub async fn publish(&mut self, changes: &[Change]) -> Result<(), BusError> {
        let message =
            PublishMessage::build().payload(envelope::encode(&changes)?).expected_last_sequence(self.last_sequence);
        let sent = self.context.send_publish(CHANGES_SUBJECT, message).await.map_err(BusError::unavailable)?;
        self.last_sequence = sent.await.map_err(BusError::unavailable)?.sequence;
        Ok(())
    }
}

/// Hears each message from now on, after a first call with none. Ends when the stream falls silent.
///
/// It never asks for old messages: the store has them, whatever became of the stream.
pub(crate) async fn listen(bus: &Bus, mut hear: impl FnMut(Vec<Change>)) -> Result<Infallible, BusError> {
    let (_, stream) = open(bus).await?;
    let inbox = bus.nats.new_inbox();
    let mut messages = bus.nats.subscribe(inbox.clone()).await.map_err(BusError::unavailable)?;
    let consumer = push::Config {
        deliver_subject: inbox,
        deliver_policy: DeliverPolicy::New,
        ack_policy: AckPolicy::None,
        idle_heartbeat: HEARTBEAT,
        memory_storage: true,
        num_replicas: 1,
        ..push::Config::default()
    };
    stream.create_consumer(consumer).await.map_err(BusError::unavailable)?;
    hear(Vec::new());
    while let Ok(Some(message)) = tokio::time::timeout(SILENCE_TIMEOUT, messages.next()).await {
        if message.status.is_none() {
            hear(envelope::decode(&message.payload)?);
        }
    }
    Err(BusError::NoAnswer(CHANGES_STREAM.into()))
}
