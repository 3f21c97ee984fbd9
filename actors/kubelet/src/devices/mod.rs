//! Devices such as GPUs: what plugins offer, and which pod holds which.

mod headers;
mod protocol;
mod registry;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::Container;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tonic::transport::Channel;
use troupe_model::pod::{Amounts, amounts};

use self::protocol::{
    ALLOCATE, AllocateRequest, AllocateResponse, ContainerAllocation, DeviceChoice, Ids, PRE_START, PREFER,
    PluginOptions, PreferenceRequest, PreferenceResponse,
};
pub use self::registry::{SOCKET, serve};
use crate::desired::{ContainerRole, ContainerSpec, DesiredPod};
use crate::error::{Error, Result};
use crate::{grpc, host};

const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Devices {
    file: PathBuf,
    /// By resource.
    pools: Mutex<BTreeMap<String, DevicePool>>,
}

#[derive(Default, Serialize, Deserialize)]
struct DevicePool {
    /// Device ids by pod. They are on disk, because containers keep their devices while the kubelet restarts.
    held: BTreeMap<String, Vec<String>>,
    #[serde(skip)]
    plugin: Option<DevicePlugin>,
    /// Whether each device is healthy.
    #[serde(skip)]
    offered: BTreeMap<String, bool>,
}

#[derive(Clone)]
struct DevicePlugin {
    channel: Channel,
    options: PluginOptions,
}

impl DevicePool {
    fn free(&self) -> Vec<String> {
        let is_held = |id: &String| self.held.values().any(|ids| ids.contains(id));
        self.offered.iter().filter(|(id, healthy)| **healthy && !is_held(id)).map(|(id, _)| id.clone()).collect()
    }
}

impl Devices {
    pub fn load(file: PathBuf) -> Result<Self> {
        Ok(Self { pools: Mutex::new(host::read_record(&file)?), file })
    }

    /// How many devices there are of each resource, and how many of them are healthy.
    pub fn counts(&self) -> BTreeMap<String, (usize, usize)> {
        let counts =
            |pool: &DevicePool| (pool.offered.len(), pool.offered.values().filter(|healthy| **healthy).count());
        self.pools.lock().iter().map(|(resource, pool)| (resource.clone(), counts(pool))).collect()
    }

    pub fn release(&self, pod: &str) -> Result<()> {
        let mut pools = self.pools.lock();
        let released = pools.values_mut().filter_map(|pool| pool.held.remove(pod)).count();
        if released == 0 { Ok(()) } else { self.save(&pools) }
    }

    /// Which of the free devices the plugin would give a pod that has none yet, such as GPUs that share a link.
    async fn preferred(&self, resource: &str, pod: &str, count: usize) -> Option<Vec<String>> {
        let (channel, available) = {
            let pools = self.pools.lock();
            let pool = pools.get(resource).filter(|pool| !pool.held.contains_key(pod))?;
            (pool.plugin.as_ref().filter(|plugin| plugin.options.has_preferences)?.channel.clone(), pool.free())
        };
        let request = PreferenceRequest { containers: vec![DeviceChoice { available, count: count.try_into().ok()? }] };
        let answer =
            tokio::time::timeout(PLUGIN_TIMEOUT, grpc::call::<_, PreferenceResponse>(channel, PREFER, request));
        Some(answer.await.ok()?.ok()?.containers.pop()?.ids)
    }

    /// The pod's `count` devices, chosen now if it has none yet. `None` if no plugin has ever offered the resource.
    fn hold(
        &self,
        resource: &str,
        pod: &str,
        count: usize,
        preferred: &[String],
    ) -> Result<Option<(DevicePlugin, Vec<String>)>> {
        let mut pools = self.pools.lock();
        let Some(pool) = pools.get_mut(resource) else { return Ok(None) };
        let plugin =
            pool.plugin.clone().ok_or_else(|| Error::refused(format!("the plugin for {resource} is not running")))?;
        if let Some(ids) = pool.held.get(pod) {
            return Ok(Some((plugin, ids.clone())));
        }
        let mut ids = pool.free();
        ids.sort_by_key(|id| !preferred.contains(id));
        ids.truncate(count);
        if ids.len() < count {
            let figures = format!("Requested: {count}, Available: {}", ids.len());
            return Err(Error::refused(format!("requested number of devices unavailable for {resource}. {figures}")));
        }
        pool.held.insert(pod.into(), ids.clone());
        self.save(&pools)?;
        Ok(Some((plugin, ids)))
    }

    fn save(&self, pools: &BTreeMap<String, DevicePool>) -> Result<()> {
        host::write_record(&self.file, pools)
    }
}

/// What the plugins want added to `container_spec` for the devices that it asks for.
pub async fn allocate(
    devices: &Devices,
    desired: &DesiredPod<'_>,
    container_spec: &ContainerSpec<'_>,
) -> Result<ContainerAllocation> {
    let mut all = ContainerAllocation::default();
    for resource in limits(&container_spec.container).into_keys().filter(|name| name.contains('/')) {
        let (own, in_all) = share(desired, container_spec, &resource);
        if own.is_empty() {
            continue;
        }
        let preferred = devices.preferred(&resource, desired.uid(), in_all).await.unwrap_or_default();
        let Some((plugin, ids)) = devices.hold(&resource, desired.uid(), in_all, &preferred)? else { continue };
        let asked =
            tokio::time::timeout(PLUGIN_TIMEOUT, ask(plugin, Ids { ids: ids.get(own).unwrap_or_default().into() }));
        for more in asked.await.map_err(|_| Error::refused(format!("the plugin for {resource} does not answer")))?? {
            all.envs.extend(more.envs);
            all.mounts.extend(more.mounts);
            all.devices.extend(more.devices);
            all.annotations.extend(more.annotations);
            all.cdi_devices.extend(more.cdi_devices);
        }
    }
    Ok(all)
}

fn limits(container: &Container) -> Amounts {
    amounts(container.resources.as_ref().and_then(|it| it.limits.as_ref()))
}

/// Which of its pod's devices `container_spec` gets, and how many the pod needs.
///
/// Containers that run together get different devices. An init container's go on to those after it.
fn share(desired: &DesiredPod, container_spec: &ContainerSpec, resource: &str) -> (Range<usize>, usize) {
    let mut taken = 0usize;
    let mut in_all = 0;
    let mut own = 0..0;
    for other in &desired.containers {
        let count = limits(&other.container).get(resource).and_then(|count| count.units().try_into().ok());
        let range = taken..taken.saturating_add(count.unwrap_or(0));
        in_all = in_all.max(range.end);
        taken = if other.role == ContainerRole::Init { taken } else { range.end };
        own = if other.name() == container_spec.name() { range } else { own };
    }
    (own, in_all)
}

async fn ask(plugin: DevicePlugin, ids: Ids) -> Result<Vec<ContainerAllocation>> {
    let request = AllocateRequest { containers: vec![ids.clone()] };
    let answer: AllocateResponse = grpc::call(plugin.channel.clone(), ALLOCATE, request).await?;
    if plugin.options.pre_start_required {
        grpc::call::<_, ()>(plugin.channel, PRE_START, ids).await?;
    }
    Ok(answer.containers)
}

#[cfg(test)]
mod tests;
