//! How an actor changes the cluster: commands to the API, signed with who it is and which lease it holds.

use std::time::Duration;

use futures::{StreamExt, future, stream};
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use smol_str::SmolStr;
use tokio::sync::mpsc;
use troupe_model::command::{Answer, Command};
use troupe_model::event::Correlator;
use troupe_model::store::{Fence, Origin};
use troupe_model::{Action, Event, Revision, Status};

use crate::metrics::MetricSet;
use crate::{Backoff, Bus, Cache, Runtime};

const MAX_WAITING_EVENTS: usize = 8192;
const EVENTS_AT_ONCE: usize = 64;
const EVENT_ATTEMPTS: u32 = 6;
const EVENT_BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(10) };

type Posted = (Event, Timestamp, Option<Revision>);

/// Commands by the code of their answer, under client-go's name.
#[derive(Clone, Default)]
struct CommandCounts(Family<[(&'static str, u16); 1], Counter>);

impl MetricSet for CommandCounts {
    fn register(registry: &mut Registry) -> Self {
        let counts = Self::default();
        registry.register("rest_client_requests", "Commands that actors sent to the API", counts.0.clone());
        counts
    }
}

#[derive(Clone)]
pub struct Client {
    bus: Bus,
    cache: Cache,
    origin: Origin,
    events: mpsc::Sender<Posted>,
    counts: CommandCounts,
}

impl Client {
    /// For a control-plane actor such as `deployment-controller`, whose changes are by `system:troupe:NAME`.
    pub fn new(runtime: &Runtime, name: &str, fence: Option<Fence>) -> Self {
        let origin = Origin { author: format!("system:troupe:{name}").into(), impersonator: None, cause: None, fence };
        Self::start(runtime, origin, Correlator::new(name.into(), None))
    }

    /// For an actor on a node, such as `kubelet`, whose changes are by `system:node:NODE`.
    pub fn for_node(runtime: &Runtime, name: &str, node: &str) -> Self {
        let origin =
            Origin { author: format!("system:node:{node}").into(), impersonator: None, cause: None, fence: None };
        Self::start(runtime, origin, Correlator::new(name.into(), Some(node.into())))
    }

    fn start(runtime: &Runtime, origin: Origin, correlator: Correlator) -> Self {
        let (events, posted) = mpsc::channel(MAX_WAITING_EVENTS);
        tokio::spawn(record(runtime.bus.clone(), origin.author.clone(), correlator, posted));
        Self { bus: runtime.bus.clone(), cache: runtime.cache.clone(), origin, events, counts: runtime.metrics.get() }
    }

    /// The same actor, for work under `fence`.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self { origin: Origin { fence: Some(fence), ..self.origin.clone() }, ..self.clone() }
    }

    /// Carries `action` out, and returns once this process's cache shows it: no actor decides without its own writes.
    ///
    /// After a 5xx answer the action may have happened all the same. [`Cache::catch_up`] shows whether it did.
    pub async fn send(&self, action: Action, cause: Option<Revision>) -> Result<Answer, Status> {
        let answer = self.bus.ask(Command { origin: Origin { cause, ..self.origin.clone() }, action }).await;
        let code = answer.as_ref().map_or_else(|status| status.code, |_| 200);
        self.counts.0.get_or_create(&[("code", code)]).inc();
        let answer = answer?;
        self.cache.wait_for(answer.revision).await?;
        Ok(answer)
    }

    /// Records an Event, in the background. Events are a courtesy: in a flood or a long outage they are dropped.
    pub fn notify(&self, event: Event, cause: Option<Revision>) {
        if self.events.try_send((event, Timestamp::now(), cause)).is_err() {
            tracing::debug!("an Event was dropped: too many are waiting");
        }
    }
}

/// Runs until the last copy of the client is dropped.
async fn record(bus: Bus, author: SmolStr, mut correlator: Correlator, mut posted: mpsc::Receiver<Posted>) {
    let commands = stream::poll_fn(|context| posted.poll_recv(context)).filter_map(|(event, at, cause)| {
        let origin = Origin { author: author.clone(), impersonator: None, cause, fence: None };
        future::ready(correlator.record(event, at).map(|action| Command { origin, action }))
    });
    commands.for_each_concurrent(EVENTS_AT_ONCE, |command| deliver(&bus, command)).await;
}

async fn deliver(bus: &Bus, command: Command) {
    for attempt in 1..=EVENT_ATTEMPTS {
        match bus.ask(command.clone()).await {
            Err(Status { code: 429 | 503, .. }) => tokio::time::sleep(EVENT_BACKOFF.after(attempt)).await,
            Err(error) => return tracing::debug!(%error, "an Event was refused"),
            Ok(_) => return,
        }
    }
}
