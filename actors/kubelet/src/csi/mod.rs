//! Storage drivers that speak CSI: which are registered, and which of their volumes are on this node.
//!
//! A volume is staged once for the node, and published once for each pod. The record of both is written before the
//! driver is called, so whatever a crash interrupts is still undone when the pod ends.

mod announce;
mod order;
mod protocol;
mod registry;
mod tokens;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use serde::{Deserialize, Serialize};
use tonic::transport::Channel;
use troupe_model::meta::Uid;

pub use self::announce::announce;
pub use self::order::{of_inline, of_persistent};
use self::protocol::{
    Ability, Capabilities, NodeInfo, NodeStageRequest, PUBLISH, Publish, STAGE, UNPUBLISH, UNSTAGE, Undo,
};
pub use self::registry::watch;
use crate::error::{At, Error, Result};
use crate::grpc;
use crate::host::{self, Layout, mounts};
use crate::wakes::Wakes;

const DRIVER_TIMEOUT: Duration = Duration::from_secs(120);
/// Beside each mount point. Drivers read it to find their volumes again after a restart.
const DESCRIPTION: &str = "vol_data.json";

pub struct Csi {
    file: PathBuf,
    /// The Node shows the drivers, and the volumes in use.
    node_wakes: Wakes<()>,
    /// By name. `None` until the directory of plugins has been read, so that a restart withdraws no driver.
    drivers: Mutex<Option<BTreeMap<String, Arc<Driver>>>>,
    /// By the name that the Node's status has for them.
    volumes: Mutex<BTreeMap<String, Held>>,
}

struct Driver {
    name: String,
    channel: Channel,
    node: NodeInfo,
    capabilities: Capabilities,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Held {
    driver: String,
    handle: String,
    /// `None` for an inline volume.
    staging: Option<PathBuf>,
    /// Where it is published, and for which pod.
    targets: BTreeMap<PathBuf, Uid>,
    /// Whether this run of the kubelet has staged it. The lock makes one call for a volume at a time.
    #[serde(skip)]
    staged: Arc<tokio::sync::Mutex<bool>>,
}

/// All that it takes to give a pod one volume.
pub struct PublishOrder {
    driver: Arc<Driver>,
    staged: Arc<tokio::sync::Mutex<bool>>,
    stage: Option<NodeStageRequest>,
    publish: Publish,
    /// What [`DESCRIPTION`] holds.
    description: serde_json::Value,
    /// The driver leaves it to the kubelet to give the files to the pod's `fsGroup`.
    pub needs_sharing: bool,
    /// The driver wants the call repeated for as long as the pod runs, to refresh what is in the volume.
    pub requires_republish: bool,
}

impl Csi {
    pub fn load(layout: &Layout, node_wakes: Wakes<()>) -> Result<Self> {
        let file = layout.home.join("csi.json");
        Ok(Self { volumes: Mutex::new(host::read_record(&file)?), drivers: Mutex::default(), file, node_wakes })
    }

    /// The persistent volumes that must stay attached to this node.
    pub fn in_use(&self) -> Vec<String> {
        self.volumes.lock().iter().filter(|(_, held)| held.staging.is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// The pods that have a volume.
    pub fn pods(&self) -> Vec<Uid> {
        self.volumes.lock().values().flat_map(|held| held.targets.values().cloned()).collect()
    }

    fn target_of(&self, volume: &str, pod: &str) -> Option<PathBuf> {
        self.volumes.lock().get(volume)?.targets.iter().find(|(_, user)| *user == pod).map(|(target, _)| target.clone())
    }

    fn driver(&self, name: &str) -> Result<Arc<Driver>> {
        let found = self.drivers.lock().as_ref().and_then(|drivers| drivers.get(name).cloned());
        found.ok_or_else(|| {
            Error::refused(format!("driver name {name} not found in the list of registered CSI drivers"))
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut BTreeMap<String, Held>) -> T) -> Result<T> {
        let mut volumes = self.volumes.lock();
        let outcome = change(&mut volumes);
        host::write_record(&self.file, &*volumes).map(|()| outcome)
    }

    /// Unpublishes the pod's volumes, and unstages those that no other pod has. True if it had any.
    pub async fn release(&self, pod: &str) -> Result<bool> {
        let mut own = Vec::new();
        for (name, held) in self.volumes.lock().iter() {
            let targets = held.targets.iter().filter(|(_, user)| *user == pod);
            own.extend(targets.map(|(target, _)| (name.clone(), held.clone(), target.clone())));
        }
        for (name, held, target) in &own {
            let driver = self.driver(&held.driver)?;
            let mut staged = held.staged.lock().await;
            driver.undo(UNPUBLISH, &held.handle, target).await?;
            remove_mount_point(target, TARGET_DIRECTORIES)?;
            let is_last = self.volumes.lock().get(name).is_some_and(|held| held.targets.len() == 1);
            if let Some(staging) = held.staging.as_ref().filter(|_| is_last && driver.can(Ability::Stage)) {
                *staged = false;
                driver.undo(UNSTAGE, &held.handle, staging).await?;
                remove_mount_point(staging, STAGING_DIRECTORIES)?;
            }
            self.change(|volumes| {
                volumes.values_mut().for_each(|held| drop(held.targets.remove(target)));
                volumes.retain(|_, held| !held.targets.is_empty());
            })?;
        }
        Ok(!own.is_empty())
    }

    /// Unmounts every volume without its driver, which is gone with the pods.
    pub fn unmount_all(&self) -> Result<()> {
        self.volumes.lock().values().try_for_each(|held| {
            held.targets.keys().try_for_each(|target| remove_mount_point(target, TARGET_DIRECTORIES))?;
            held.staging.iter().try_for_each(|staging| remove_mount_point(staging, STAGING_DIRECTORIES))
        })
    }
}

/// How many directories above a mount point the kubelet made for it. See [`Layout::csi_target`] and [`Layout::csi_staging`].
const TARGET_DIRECTORIES: usize = 4;
const STAGING_DIRECTORIES: usize = 4;

/// Never deletes what is inside: files that are still there are the volume's.
fn remove_mount_point(point: &Path, directories: usize) -> Result<()> {
    mounts::unmount_below(point)?;
    host::unless_absent(if point.is_dir() { fs::remove_dir(point) } else { fs::remove_file(point) }).at(point)?;
    host::unless_absent(fs::remove_file(point.with_file_name(DESCRIPTION))).at(point)?;
    // A directory that another volume is in stays.
    point.ancestors().skip(1).take(directories).for_each(|directory| drop(fs::remove_dir(directory)));
    Ok(())
}

impl PublishOrder {
    pub fn target(&self) -> PathBuf {
        self.publish.target.clone().into()
    }

    pub fn is_read_only(&self) -> bool {
        self.publish.read_only
    }

    /// A driver takes a repeated call as done, so this is also how a volume is adopted after a restart.
    pub async fn carry_out(self) -> Result<()> {
        let target = self.target();
        let mut staged = self.staged.lock().await;
        let describe = |point: &Path| host::write_record(&point.with_file_name(DESCRIPTION), &self.description);
        if let Some(stage) = self.stage.filter(|_| !*staged) {
            fs::create_dir_all(&stage.staging).at(&stage.staging)?;
            describe(stage.staging.as_ref())?;
            ask::<_, ()>(&self.driver.channel, STAGE, stage).await?;
            *staged = true;
        }
        // The mount point itself is the driver's to make.
        target.parent().into_iter().try_for_each(|directory| fs::create_dir_all(directory).at(directory))?;
        describe(&target)?;
        ask(&self.driver.channel, PUBLISH, self.publish).await
    }
}

impl Driver {
    fn can(&self, ability: Ability) -> bool {
        self.capabilities.all.iter().flat_map(|it| &it.ability).any(|it| it.value == ability as i32)
    }

    async fn undo(&self, method: &'static str, handle: &str, path: &Path) -> Result<()> {
        let undo = Undo { handle: handle.into(), path: path.to_string_lossy().into() };
        match ask(&self.channel, method, undo).await {
            Err(Error::Runtime(status)) if status.code() == tonic::Code::NotFound => Ok(()),
            done => done,
        }
    }
}

async fn ask<Q, A>(channel: &Channel, method: &'static str, question: Q) -> Result<A>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    let name = method.rsplit('/').next().unwrap_or_default();
    match tokio::time::timeout(DRIVER_TIMEOUT, grpc::call(channel.clone(), method, question)).await {
        Ok(answer) => Ok(answer.map_err(|it| tonic::Status::new(it.code(), format!("{name}: {}", it.message())))?),
        Err(_) => Err(Error::refused(format!("{name}: the driver did not answer in {} s", DRIVER_TIMEOUT.as_secs()))),
    }
}
