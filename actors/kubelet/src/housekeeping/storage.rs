//! What pods have on the node's disk, and the eviction of any that outgrows its own limits.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::PodSpec;
use troupe_model::pod::{self, EPHEMERAL_STORAGE, amounts};
use troupe_model::{Object, Quantity};

use super::Housekeeper;
use super::eviction::{evictable, spec_of};
use crate::error::Result;
use crate::host::{self, Layout};
use crate::lifecycle::Why;
use crate::runtime::{ContainerRuntime, label};

/// The runtime asks every container for its figures, and one that hangs must not stop what is measured without it.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(5);

/// The bytes that containers have written to their own file systems, by pod and container.
type Layers = HashMap<(String, String), i64>;

/// Only the pods that have a limit are measured.
pub async fn enforce_limits(keeper: &Housekeeper) -> Result<()> {
    let mut layers = None;
    for (object, _) in evictable(keeper) {
        let Some(spec) = spec_of(&object) else { continue };
        let has_limit = pod::limits(spec).contains_key(EPHEMERAL_STORAGE);
        if has_limit && layers.is_none() {
            layers = Some(Storage::layers(&*keeper.runtime).await);
        }
        if has_limit || scratch_volumes(spec).any(|(_, limit)| limit.is_some()) {
            let storage =
                Storage::measure(&keeper.host.layout, &object, spec, layers.as_ref().unwrap_or(&HashMap::new()))
                    .await?;
            storage.excess(spec).into_iter().for_each(|why| keeper.workers.condemn(&object, Why::new("Evicted", why)));
        }
    }
    Ok(())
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
pub struct Storage {
    volumes: HashMap<String, i64>,
    /// Logs and writable layers.
    containers: HashMap<String, i64>,
}

impl Storage {
    /// None at all, if the runtime does not say.
    pub async fn layers(runtime: &dyn ContainerRuntime) -> Layers {
        let Ok(Ok(all)) = tokio::time::timeout(RUNTIME_TIMEOUT, runtime.stats()).await else {
            tracing::warn!("the container runtime does not say how large the containers' file systems are");
            return Layers::new();
        };
        let layers = all.into_iter().filter_map(|stats| {
            let mut labels = stats.attributes?.labels;
            let owner = (labels.remove(label::POD_UID)?, labels.remove(label::CONTAINER_NAME)?);
            Some((owner, host::signed(stats.writable_layer?.used_bytes?.value)))
        });
        layers.collect()
    }

    pub async fn measure(layout: &Layout, pod: &Object, spec: &PodSpec, layers: &Layers) -> Result<Self> {
        let volumes_dir = layout.volumes(&pod.meta.uid);
        let logs_dir = layout.logs(pod);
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

    pub fn total(&self) -> i64 {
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
