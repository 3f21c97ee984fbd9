//! Asks every process what it runs and holds, for `troupe status`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use troupe_model::Revision;
use troupe_model::store::Fence;

pub use crate::supervisor::Health;
use crate::{Bus, BusError, Runtime, envelope};

const SUBJECT: &str = "troupe.roll-call";
/// Nobody knows how many processes there are, so the call ends after this much silence.
const SILENCE: Duration = Duration::from_millis(300);
const FIRST_ANSWER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessStatus {
    pub process: SmolStr,
    pub actors: BTreeMap<String, Health>,
    pub leases: Vec<Fence>,
    /// How far its cache has come, once loaded.
    pub revision: Option<Revision>,
}

/// The report of every process that answers, by name.
pub async fn call(bus: &Bus) -> Result<Vec<ProcessStatus>, BusError> {
    let inbox = bus.nats.new_inbox();
    let mut answers = bus.nats.subscribe(inbox.clone()).await.map_err(BusError::unavailable)?;
    bus.nats.publish_with_reply(SUBJECT, inbox, envelope::encode(&())?).await.map_err(BusError::unavailable)?;
    let mut reports: Vec<ProcessStatus> = Vec::new();
    while let Ok(Some(answer)) =
        tokio::time::timeout(if reports.is_empty() { FIRST_ANSWER } else { SILENCE }, answers.next()).await
        && answer.status.is_none()
    {
        reports.push(envelope::decode::<Result<ProcessStatus, BusError>>(&answer.payload)??);
    }
    reports.sort_by(|left, right| left.process.cmp(&right.process));
    Ok(reports)
}

pub(crate) async fn answer(runtime: Runtime) -> Result<Infallible, BusError> {
    let mut calls = runtime.bus.nats.subscribe(SUBJECT).await.map_err(BusError::unavailable)?;
    while let Some(call) = calls.next().await {
        let report = ProcessStatus {
            process: runtime.process.clone(),
            actors: runtime.foundation.health().into_iter().chain(runtime.supervisor.health()).collect(),
            leases: runtime.leases.held(),
            revision: runtime.cache.revision(),
        };
        runtime.bus.reply(call.reply, Ok(report)).await;
    }
    Err(BusError::unavailable("the subscription ended"))
}
