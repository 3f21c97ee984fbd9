//! `troupe status`: the folder's servers, and every process on the bus with its actors, leases and lag.

use std::process::ExitCode;
use std::time::Duration;

use troupe_bus::roll_call::{self, Report};
use troupe_model::store::{ReadHead, StoreError};

use crate::error::{Error, Result};
use crate::folder::DataFolder;
use crate::membership::Membership;
use crate::settings::Settings;
use crate::terminal::{answer, table};
use crate::{bus, servers};

const STORE_PATIENCE: Duration = Duration::from_secs(5);

/// Fails unless everything that it shows is running.
pub async fn status(settings: &Settings) -> Result<ExitCode> {
    let folder = DataFolder::in_use(&settings.data_dir)?;
    let not_running = || Error::NotRunning(folder.path().into());
    let holder = folder.holder()?;
    let servers = servers::recorded(&folder)?;
    let mut healthy = servers.iter().all(|(_, process)| process.is_some());
    if holder.is_some() || !servers.is_empty() {
        let programs = [("troupe".into(), holder.clone())].into_iter().chain(servers);
        let rows = programs.map(|(name, process)| [name, process.map_or("ended".into(), |found| found.id.to_string())]);
        answer(table(["PROGRAM", "PID"], rows));
    }

    if let Some(Membership { admission, server, .. }) = Membership::load(&folder)? {
        holder.ok_or_else(not_running)?;
        answer(format_args!("This is the node {} of the cluster at {server}.", admission.node.name));
        return Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let bus = match bus::connect(settings, &folder).await {
        Err(_) if holder.is_none() && settings.nats_url.is_none() => return Err(not_running()),
        connected => connected?,
    };
    // The head is read first, so that a cache which has kept up shows no lag.
    let head = tokio::time::timeout(STORE_PATIENCE, bus.ask::<_, _, StoreError>(ReadHead)).await;
    let head = head.unwrap_or_else(|_| Err(StoreError::Unavailable("no store answered".into())));
    let reports = roll_call::call(&bus).await?;
    if reports.is_empty() {
        return Err(not_running());
    }
    let lag = |report: &Report| Some(head.as_ref().ok()?.0.saturating_sub(report.revision?.0).max(0));
    let or_dash = |number: Option<i64>| number.map_or("-".into(), |number| number.to_string());
    let processes = reports.iter().map(|report| {
        [report.process.to_string(), or_dash(report.revision.map(|revision| revision.0)), or_dash(lag(report))]
    });
    answer(table(["PROCESS", "REVISION", "LAG"], processes));

    let actors = reports.iter().flat_map(|report| report.actors.iter().map(move |actor| (report, actor)));
    healthy &= actors.clone().all(|(_, (_, health))| health.failure.is_none());
    let actors = actors.map(|(report, (name, health))| {
        let state = health.failure.as_ref().map_or("running".into(), |failure| format!("failing: {failure}"));
        [name.clone(), report.process.to_string(), health.restarts.to_string(), state]
    });
    answer(table(["ACTOR", "PROCESS", "RESTARTS", "STATE"], actors));

    let leases = reports.iter().flat_map(|report| {
        report.leases.iter().map(|fence| [fence.lease.to_string(), report.process.to_string(), fence.epoch.to_string()])
    });
    answer(table(["LEASE", "PROCESS", "EPOCH"], leases).trim_end());
    head?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
