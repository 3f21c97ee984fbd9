//! Evicts pods: one at a time when the node runs low, and any that outgrows its own storage limits.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use troupe_model::pod::{self, EPHEMERAL_STORAGE, MEMORY, QosClass, amounts};
use troupe_model::quantity::Notation;
use troupe_model::{Object, Quantity};

use crate::error::Result;
use crate::host::{self, Disk, Group, Supply};
use crate::kubelet::Kubelet;
use crate::pod::{Shown, Why, statics};
use crate::runtime::label;

/// How the message of an eviction begins when it is not the pod's own fault.
pub const NODE_WAS_LOW: &str = "The node was low on resource";
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pressure {
    Memory,
    Disk,
    Pids,
}

pub struct Shortage {
    pub pressure: Pressure,
    resource: &'static str,
    threshold: i64,
    available: i64,
}

impl Pressure {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Disk, Self::Pids];

    pub fn condition(self) -> &'static str {
        match self {
            Self::Memory => "MemoryPressure",
            Self::Disk => "DiskPressure",
            Self::Pids => "PIDPressure",
        }
    }

    /// The reason and the message of its condition.
    pub fn wording(self, holds: bool) -> (&'static str, &'static str) {
        match (self, holds) {
            (Self::Memory, true) => ("KubeletHasInsufficientMemory", "kubelet has insufficient memory available"),
            (Self::Memory, false) => ("KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
            (Self::Disk, true) => ("KubeletHasDiskPressure", "kubelet has disk pressure"),
            (Self::Disk, false) => ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
            (Self::Pids, true) => ("KubeletHasInsufficientPID", "kubelet has insufficient PID available"),
            (Self::Pids, false) => ("KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        }
    }
}

pub fn is_critical(spec: &PodSpec) -> bool {
    spec.priority >= Some(CRITICAL_PRIORITY)
}

/// What is below its threshold now, the most urgent first.
pub fn running_low(kubelet: &Kubelet) -> Result<Vec<Shortage>> {
    let (tuning, disk, mut memory) =
        (&kubelet.settings.tuning, Disk::at(&kubelet.settings.data_dir)?, Supply::memory()?);
    let reserved = tuning.system_reserved.memory.of(memory.total);
    if reserved > 0 {
        let of_pods = kubelet.cgroups.usage(&Group::of_class(QosClass::Guaranteed)).working_set;
        memory.available = memory.available.min(memory.total - reserved - of_pods);
    }
    let watched = [
        (Pressure::Memory, MEMORY, memory, tuning.eviction.memory_available),
        (Pressure::Disk, EPHEMERAL_STORAGE, disk.bytes, tuning.eviction.disk_available),
        (Pressure::Disk, "inodes", disk.inodes, tuning.eviction.inodes_free),
        (Pressure::Pids, "pids", Supply::pids().unwrap_or_default(), tuning.eviction.pids_available),
    ];
    // Some file systems do not count inodes, and give a total of none.
    let shortages =
        watched.into_iter().filter(|(_, _, supply, _)| supply.total > 0).map(|(pressure, resource, supply, least)| {
            Shortage { pressure, resource, threshold: least.of(supply.total), available: supply.available }
        });
    Ok(shortages.filter(|shortage| shortage.available < shortage.threshold).collect())
}

/// The pods that hold something and may be evicted.
fn evictable(kubelet: &Kubelet) -> Vec<(Arc<Object>, Shown)> {
    let mut pods = kubelet.roster();
    pods.retain(|(object, shown)| {
        shown.claim.is_some()
            && !shown.stopping
            && !statics::is_static(object)
            && !spec_of(object).is_some_and(is_critical)
    });
    pods
}

fn spec_of(object: &Object) -> Option<&PodSpec> {
    object.decoded::<Pod>().ok()?.spec.as_ref()
}

/// Those that use more than they asked for go first, then those of low priority, then the furthest over.
fn rank(used: i64, requested: i64, priority: i32) -> impl Ord {
    (used <= requested, priority, Reverse(used.saturating_sub(requested)))
}

/// Evicts one pod if the node is low, unless the last one evicted has yet to give back what it held.
pub async fn relieve(kubelet: &Kubelet) -> Result<()> {
    let Some(shortage) = running_low(kubelet)?.into_iter().next() else { return Ok(()) };
    if kubelet.roster().iter().any(|(_, shown)| shown.verdict.is_some() && shown.claim.is_some()) {
        return Ok(());
    }
    let layers = if shortage.pressure == Pressure::Disk { writable_layers(kubelet).await? } else { HashMap::new() };
    let mut ranked = Vec::new();
    for (object, _) in evictable(kubelet) {
        let Some(spec) = spec_of(&object) else { continue };
        let usage = || kubelet.cgroups.usage(&Group::of_pod(&object.meta.uid, pod::qos_class(spec)));
        let used = match shortage.pressure {
            Pressure::Memory => usage().working_set,
            Pressure::Pids => usage().pids,
            Pressure::Disk => Storage::measure(kubelet, &object, spec, &layers).await?.total(),
        };
        let requested = pod::requests(spec).get(shortage.resource).map_or(0, |request| request.units());
        ranked.push((rank(used, requested, spec.priority.unwrap_or(0)), object.clone()));
    }
    if let Some((_, victim)) = ranked.into_iter().min_by(|one, other| one.0.cmp(&other.0)) {
        let [threshold, available] =
            [shortage.threshold, shortage.available].map(|it| Quantity::from_units(it, Notation::Binary));
        let message =
            format!("{NODE_WAS_LOW}: {}. Threshold quantity: {threshold}, available: {available}. ", shortage.resource);
        kubelet.condemn(&victim, Why::new("Evicted", message));
    }
    Ok(())
}

/// Only the pods that have a limit are measured.
pub async fn enforce_storage_limits(kubelet: &Kubelet) -> Result<()> {
    let mut layers = None;
    for (object, _) in evictable(kubelet) {
        let Some(spec) = spec_of(&object) else { continue };
        let has_limit = pod::limits(spec).contains_key(EPHEMERAL_STORAGE);
        if has_limit && layers.is_none() {
            layers = Some(writable_layers(kubelet).await?);
        }
        if has_limit || scratch_volumes(spec).any(|(_, limit)| limit.is_some()) {
            let storage = Storage::measure(kubelet, &object, spec, layers.as_ref().unwrap_or(&HashMap::new())).await?;
            storage.excess(spec).into_iter().for_each(|why| kubelet.condemn(&object, Why::new("Evicted", why)));
        }
    }
    Ok(())
}

/// The bytes that containers have written to their own file systems, by pod and container.
async fn writable_layers(kubelet: &Kubelet) -> Result<HashMap<(String, String), i64>> {
    let layers = kubelet.runtime.stats().await?.into_iter().filter_map(|stats| {
        let mut labels = stats.attributes?.labels;
        let owner = (labels.remove(label::POD_UID)?, labels.remove(label::CONTAINER_NAME)?);
        Some((owner, host::signed(stats.writable_layer?.used_bytes?.value)))
    });
    Ok(layers.collect())
}

/// The `emptyDir` volumes on disk, with their limits. The kernel enforces the size of one in memory.
fn scratch_volumes(spec: &PodSpec) -> impl Iterator<Item = (&str, Option<Quantity>)> {
    spec.volumes.iter().flatten().filter_map(|volume| {
        let source = volume.empty_dir.as_ref().filter(|source| source.medium.as_deref().is_none_or(str::is_empty))?;
        Some((volume.name.as_str(), source.size_limit.as_ref().map(Quantity::of).filter(|limit| !limit.is_zero())))
    })
}

/// Bytes on the node's disk, by name.
#[derive(Default)]
struct Storage {
    volumes: HashMap<String, i64>,
    /// Logs and writable layers.
    containers: HashMap<String, i64>,
}

impl Storage {
    async fn measure(
        kubelet: &Kubelet,
        pod: &Object,
        spec: &PodSpec,
        layers: &HashMap<(String, String), i64>,
    ) -> Result<Self> {
        let (volumes_dir, logs_dir) = (kubelet.layout.volumes(&pod.meta.uid), kubelet.layout.logs(pod));
        let layer = |name: &str| layers.get(&(pod.meta.uid.to_string(), name.into())).copied().unwrap_or(0);
        let mut storage = Self {
            volumes: scratch_volumes(spec).map(|(name, _)| (name.into(), 0)).collect(),
            containers: pod::containers(spec)
                .map(|container| (container.name.clone(), layer(&container.name)))
                .collect(),
        };
        host::blocking(move || {
            for (parent, sizes) in [(volumes_dir, &mut storage.volumes), (logs_dir, &mut storage.containers)] {
                sizes
                    .iter_mut()
                    .for_each(|(name, size)| *size = size.saturating_add(host::disk_usage(&parent.join(name))));
            }
            Ok(storage)
        })
        .await
    }

    fn total(&self) -> i64 {
        self.volumes.values().chain(self.containers.values()).copied().fold(0, i64::saturating_add)
    }

    fn excess(&self, spec: &PodSpec) -> Option<String> {
        let over =
            |used: Option<&i64>, limit: Option<Quantity>| limit.filter(|it| !it.is_zero() && used > Some(&it.units()));
        let of_volume = scratch_volumes(spec).find_map(|(name, limit)| {
            Some(format!(
                "Usage of EmptyDir volume {name:?} exceeds the limit \"{}\". ",
                over(self.volumes.get(name), limit)?
            ))
        });
        let of_pod = over(Some(&self.total()), pod::limits(spec).remove(EPHEMERAL_STORAGE))
            .map(|limit| format!("Pod ephemeral local storage usage exceeds the total limit of containers {limit}. "));
        let of_container = pod::containers(spec).find_map(|container| {
            let limit = amounts(container.resources.as_ref()?.limits.as_ref()).remove(EPHEMERAL_STORAGE);
            let limit = over(self.containers.get(&container.name), limit)?;
            Some(format!("Container {} exceeded its local ephemeral storage limit \"{limit}\". ", container.name))
        });
        of_volume.or(of_pod).or(of_container)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn use_over_request_counts_before_priority_and_priority_before_size() {
        let in_order = [rank(90, 10, 0), rank(20, 10, 0), rank(999, 10, 5), rank(10, 10, -1), rank(500, 900, 0)];
        assert!(in_order.is_sorted());
    }

    #[test]
    fn the_limit_that_was_passed_is_named() {
        let limited = |name: &str| json!({"name": name, "resources": {"limits": {"ephemeral-storage": "100"}}});
        let spec = json!({"containers": [limited("a"), limited("b")], "volumes": [{"name": "v", "emptyDir": {"sizeLimit": "50"}}]});
        let spec = serde_json::from_value(spec).unwrap();
        let excess = |volume: i64, a: i64, b: i64| {
            let storage = Storage {
                volumes: [("v".into(), volume)].into(),
                containers: [("a".into(), a), ("b".into(), b)].into(),
            };
            storage.excess(&spec).map(|why| why.split(' ').take(2).collect::<Vec<_>>().join(" ")).unwrap_or_default()
        };
        let found = [excess(50, 100, 50), excess(51, 0, 0), excess(50, 100, 51), excess(0, 0, 101)];
        assert_eq!(found, ["", "Usage of", "Pod ephemeral", "Container b"]);
    }
}
