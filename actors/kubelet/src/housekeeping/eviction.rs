//! Evicts pods, one at a time, when the node runs low.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::PodSpec;
use tokio::time::Instant;
use troupe_model::pod::Pod;
use troupe_model::pod::{self, EPHEMERAL_STORAGE, MEMORY, QosClass};
use troupe_model::quantity::Notation;
use troupe_model::{Object, Quantity};

use super::Housekeeper;
use super::Storage;
use crate::desired::is_critical;
use crate::error::Result;
use crate::findings::Pressure;
use crate::host::{Cgroup, FileSystem, Supply};
use crate::lifecycle::Why;
use crate::metrics::METRICS;
use crate::pod::WorkerStatus;
use crate::static_pods;

/// A pod that takes longer than this to leave is stuck, and the next one goes without it.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Shortage {
    pub pressure: Pressure,
    signal: &'static str,
    resource: &'static str,
    threshold: i64,
    available: i64,
}

/// What is below its threshold now, the most urgent first.
pub fn running_low(keeper: &Housekeeper) -> Result<Vec<Shortage>> {
    let tuning = &keeper.host.settings.tuning;
    let mut memory = Supply::memory()?;
    // Pods' files and images are on the same disk, unless one has been given its own.
    let disk = FileSystem::at(&keeper.host.layout.home)?;
    let images = FileSystem::at(&keeper.host.layout.images())?;
    let reserved = tuning.system_reserved.memory.of(memory.total);
    if reserved > 0 {
        let of_pods = keeper.host.cgroups.usage(&Cgroup::of_class(QosClass::Guaranteed)).working_set;
        memory.available = memory.available.min(memory.total - reserved - of_pods);
    }
    let watched = [
        (Pressure::Memory, "memory.available", MEMORY, memory, tuning.eviction.memory_available),
        (Pressure::Disk, "nodefs.available", EPHEMERAL_STORAGE, disk.bytes, tuning.eviction.disk_available),
        (Pressure::Disk, "nodefs.inodesFree", "inodes", disk.inodes, tuning.eviction.inodes_free),
        (Pressure::Disk, "imagefs.available", EPHEMERAL_STORAGE, images.bytes, tuning.eviction.disk_available),
        (Pressure::Disk, "imagefs.inodesFree", "inodes", images.inodes, tuning.eviction.inodes_free),
        (Pressure::Pids, "pid.available", "pids", Supply::pids().unwrap_or_default(), tuning.eviction.pids_available),
    ];
    // Some file systems do not count inodes, and give a total of none.
    let shortages = watched.into_iter().filter(|(.., supply, _)| supply.total > 0).map(
        |(pressure, signal, resource, supply, least)| Shortage {
            pressure,
            signal,
            resource,
            threshold: least.of(supply.total),
            available: supply.available,
        },
    );
    Ok(shortages.filter(|shortage| shortage.available < shortage.threshold).collect())
}

/// The pods that hold something and may be evicted.
pub fn evictable(keeper: &Housekeeper) -> Vec<(Arc<Object>, WorkerStatus)> {
    let mut pods = keeper.workers.roster();
    pods.retain(|(object, worker_status)| {
        worker_status.allocation.is_some()
            && !worker_status.stopping
            && worker_status.verdict.is_none()
            && !static_pods::is_static(object)
            && !spec_of(object).is_some_and(is_critical)
    });
    pods
}

pub fn spec_of(object: &Object) -> Option<&PodSpec> {
    object.decoded::<Pod>().ok()?.spec.as_deref()
}

/// Those that use more than they asked for go first, then those of low priority, then the furthest over.
fn rank(used: i64, requested: i64, priority: i32) -> impl Ord {
    (used <= requested, priority, Reverse(used.saturating_sub(requested)))
}

/// Evicts one pod if the node is low, unless the one that went `last` has yet to give back what it held.
pub async fn relieve(keeper: &Housekeeper, last: &mut Option<Instant>) -> Result<()> {
    let Some(shortage) = running_low(keeper)?.into_iter().next() else { return Ok(()) };
    let is_leaving = keeper
        .workers
        .roster()
        .iter()
        .any(|(_, worker_status)| worker_status.verdict.is_some() && worker_status.allocation.is_some());
    if is_leaving && last.is_some_and(|last| last.elapsed() < LEAVE_TIMEOUT) {
        return Ok(());
    }
    let layers =
        if shortage.pressure == Pressure::Disk { Storage::layers(&*keeper.runtime).await } else { HashMap::new() };
    let mut ranked = Vec::new();
    for (object, _) in evictable(keeper) {
        let Some(spec) = spec_of(&object) else { continue };
        let usage = || keeper.host.cgroups.usage(&Cgroup::of_pod(&object.meta.uid, pod::qos_class(spec)));
        let used = match shortage.pressure {
            Pressure::Memory => usage().working_set,
            Pressure::Pids => usage().pids,
            Pressure::Disk => Storage::measure(&keeper.host.layout, &object, spec, &layers).await?.total(),
        };
        let requested = pod::requests(spec).get(shortage.resource).map_or(0, |request| request.units());
        ranked.push((rank(used, requested, spec.priority.unwrap_or(0)), object.clone()));
    }
    if let Some((_, victim)) = ranked.into_iter().min_by(|one, other| one.0.cmp(&other.0)) {
        let [threshold, available] =
            [shortage.threshold, shortage.available].map(|it| Quantity::from_units(it, Notation::Binary));
        let message = format!(
            "The node was low on resource: {}. Threshold quantity: {threshold}, available: {available}. ",
            shortage.resource
        );
        keeper.workers.condemn(&victim, Why { is_disruption: true, ..Why::new("Evicted", message) });
        METRICS.evictions.get_or_create(&[("eviction_signal", shortage.signal)]).inc();
        *last = Some(Instant::now());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_over_request_counts_before_priority_and_priority_before_size() {
        let in_order = [rank(90, 10, 0), rank(20, 10, 0), rank(999, 10, 5), rank(10, 10, -1), rank(500, 900, 0)];
        assert!(in_order.is_sorted());
    }
}
