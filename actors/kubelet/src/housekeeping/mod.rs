//! What no event announces: memory, disk and process ids running low, logs growing, and images falling out of use.

mod eviction;
mod images;
mod qos;
mod storage;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior};

pub use self::eviction::spec_of;
pub use self::storage::Storage;
use crate::containerd;
use crate::error::{At, Result};
use crate::findings::{Pressure, SharedFindings};
use crate::host::{self, Host, Layout};
use crate::lifecycle::ContainerInstance;
use crate::logs;
use crate::pod::Workers;
use crate::runtime::ContainerRuntime;
use crate::volumes::kept;

const ROUNDS_BETWEEN_COLLECTIONS: u64 = 6;
const ROUNDS_BETWEEN_SHIM_CHECKS: u64 = 3;

pub struct Housekeeper {
    pub host: Arc<Host>,
    pub runtime: Arc<dyn ContainerRuntime>,
    pub findings: Arc<SharedFindings>,
    pub workers: Arc<Workers>,
}

/// One chore's failure does not keep the others from being done.
pub async fn run(keeper: Arc<Housekeeper>) -> Result<()> {
    let mut last_low = HashMap::<Pressure, Instant>::new();
    let mut collector = images::ImageCollector::new(&keeper.host.settings.tuning);
    let mut class_limits = [None; 3];
    let period = Duration::from_secs(keeper.host.settings.tuning.housekeeping_seconds.get().into());
    let mut rounds = tokio::time::interval(period);
    let mut last_eviction = None;
    let mut stray_shims = containerd::StrayShims::default();
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for round in 0u64.. {
        rounds.tick().await;
        // They go first, before the node counts as low.
        let host = keeper.host.clone();
        report("erasing kept volumes", host::blocking(move || kept::sweep(&host.settings, Timestamp::now())).await);
        let low = eviction::running_low(&keeper)?;
        last_low.extend(low.iter().map(|shortage| (shortage.pressure, Instant::now())));
        last_low.retain(|_, seen| {
            seen.elapsed() < period.max(Duration::from_secs(keeper.host.settings.tuning.eviction.hold_seconds))
        });
        keeper
            .findings
            .update(|it| it.pressures = Pressure::ALL.into_iter().filter(|it| last_low.contains_key(it)).collect());
        if keeper.findings.read().runtime.is_none() {
            continue;
        }
        report("setting the limits of the QoS classes", qos::limit_classes(&keeper, &mut class_limits).await);
        if containerd::is_private(&keeper.host.settings) && round % ROUNDS_BETWEEN_SHIM_CHECKS == 1 {
            report("ending stray shims", stray_shims.end(&keeper.host.settings, &*keeper.runtime).await);
        }
        let short_of_disk = low.iter().any(|shortage| shortage.pressure == Pressure::Disk);
        if short_of_disk || round % ROUNDS_BETWEEN_COLLECTIONS == 1 {
            report("collecting images", collector.collect(&keeper, short_of_disk).await);
        }
        report("evicting", eviction::relieve(&keeper, &mut last_eviction).await);
        report("enforcing storage limits", storage::enforce_limits(&keeper).await);
        for (object, worker_status) in keeper.workers.roster() {
            for instance in worker_status.observed.running() {
                report("rotating a log", rotate(&keeper, &object, instance).await);
            }
        }
    }
    Ok(())
}

fn report(chore: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(%error, "{chore} failed");
    }
}

async fn rotate(keeper: &Housekeeper, pod: &troupe_model::Object, instance: &ContainerInstance) -> Result<()> {
    let tuning = &keeper.host.settings.tuning;
    let log = keeper.host.layout.logs(pod).join(Layout::log_name(&instance.name, instance.attempt));
    // A log that is missing was set aside by a rotation that got no further.
    if let Ok(found) = std::fs::metadata(&log) {
        if host::signed(found.len()) < tuning.log_max_size.of(keeper.host.machine.disk) {
            return Ok(());
        }
        let aside = log.with_added_extension(Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string());
        tokio::fs::rename(&log, aside).await.at(&log)?;
    }
    keeper.runtime.reopen_log(&instance.id).await?;
    for old in logs::rotated(&log)?.iter().rev().skip(usize::from(tuning.log_max_files).saturating_sub(1)) {
        tokio::fs::remove_file(old).await.at(old)?;
    }
    Ok(())
}
