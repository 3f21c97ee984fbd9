//! A pod's volumes, as directories on the node.

mod atomic;
mod closing;
pub mod directories;
mod external;
pub mod kept;
mod projection;
mod sharing;
mod sub_path;
mod usage;

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, ProjectedVolumeSource, Volume};
use troupe_model::{Quantity, time};

use self::external::VolumeSource;
pub use self::sub_path::bind_sub_path;
use crate::csi::Csi;
use crate::desired::pod_limits;
use crate::error::{At, Error, Result};
use crate::host::{self, mounts};
use crate::inputs::Inputs;
use crate::task::Task;

/// Of housekeeping, which makes a minute by default.
const ROUNDS_BETWEEN_REPUBLISHING: i64 = 6;

#[derive(Default)]
pub struct Volumes {
    ready: HashMap<String, Prepared>,
    attempts: HashMap<String, MountAttempt>,
    republish_at: HashMap<String, Timestamp>,
}

/// A mount that may take long, and is made beside the worker.
struct MountAttempt {
    task: Task<Result<Prepared, String>>,
    /// Why the one before failed, which stays in the pod's status meanwhile.
    earlier: Option<String>,
}

#[derive(Clone, Default)]
pub struct Prepared {
    pub path: PathBuf,
    pub read_only: bool,
    /// The kubelet made it, for this pod alone.
    pub is_own: bool,
    /// It is a block device, and no directory.
    pub is_device: bool,
    /// It is looked for again before each start, since the runtime makes an empty directory for one that is missing.
    must_exist: bool,
    requires_republish: bool,
    /// Of the files last written, for a volume that the kubelet fills.
    digest: Option<u64>,
    measuring: Arc<tokio::sync::Mutex<()>>,
}

impl Volumes {
    /// Whether the kubelet writes the files at `path`, which containers then get read-only.
    pub fn fills(&self, path: &Path) -> bool {
        self.ready.values().any(|volume| volume.is_own && volume.read_only && volume.path == path)
    }

    pub fn get(&self, name: &str) -> Option<&Prepared> {
        self.ready.get(name)
    }

    /// Those that are ready, by name.
    pub fn all(&self) -> Arc<HashMap<String, Prepared>> {
        Arc::new(self.ready.clone())
    }

    /// When a driver is next to publish a volume again.
    pub fn next_republish(&self) -> Option<Timestamp> {
        self.republish_at.values().copied().min()
    }

    /// Gives up the mounts that are still being made.
    pub fn abandon(&mut self) {
        self.attempts.clear();
    }

    /// Makes the volumes that containers use, and rewrites those whose sources have changed. Gives those that failed.
    ///
    /// A slow mount that has failed is begun again only if `retry` is set.
    pub async fn prepare(&mut self, inputs: &mut Inputs<'_>, csi: &Csi, retry: bool) -> Vec<(String, Error)> {
        let desired = inputs.desired;
        let round = i64::from(inputs.host.settings.tuning.housekeeping_seconds.get());
        let republish_at = time::after(Timestamp::now(), round * ROUNDS_BETWEEN_REPUBLISHING);
        let mut failures = Vec::new();
        self.ready.retain(|_, prepared| !prepared.must_exist || prepared.path.exists());
        for volume in desired.spec.volumes.iter().flatten() {
            if !desired.containers.iter().any(|container_spec| container_spec.uses(&volume.name)) {
                continue;
            }
            let directory = inputs.host.layout.volumes(desired.uid()).join(&volume.name);
            if self.republish_at.get(&volume.name).is_some_and(|at| *at <= Timestamp::now()) {
                self.republish_at.remove(&volume.name);
            }
            let outcome = match projection::of(volume) {
                Some(projected) => self.project(inputs, volume, &projected, directory).await,
                None if self.is_current(&volume.name) => Ok(()),
                None => self.obtain(inputs, csi, volume, directory, retry).await.map(|prepared| {
                    self.attempts.remove(&volume.name);
                    self.republish_at.extend(prepared.requires_republish.then(|| (volume.name.clone(), republish_at)));
                    self.ready.insert(volume.name.clone(), prepared);
                }),
            };
            failures.extend(outcome.err().map(|error| (volume.name.clone(), error)));
        }
        failures
    }

    /// A volume that is due to be published again stays in use meanwhile, and also if that fails.
    fn is_current(&self, name: &str) -> bool {
        self.ready.get(name).is_some_and(|it| !it.requires_republish || self.republish_at.contains_key(name))
    }

    async fn obtain(
        &mut self,
        inputs: &mut Inputs<'_>,
        csi: &Csi,
        volume: &Volume,
        directory: PathBuf,
        retry: bool,
    ) -> Result<Prepared> {
        let unfinished =
            |earlier: Option<String>| earlier.map_or(Error::Underway("it is being mounted".into()), Error::Refused);
        let earlier = match self.attempts.get(&volume.name).map(|it| (it.task.outcome(), &it.earlier)) {
            None => None,
            Some((Some(Ok(prepared)), _)) => return Ok(prepared.clone()),
            Some((Some(Err(why)), _)) if retry => Some(why.clone()),
            Some((Some(Err(why)), _)) => return Err(Error::refused(why)),
            Some((None, earlier)) => return Err(unfinished(earlier.clone())),
        };
        match external::source(inputs, csi, volume, &directory).await? {
            VolumeSource::Scratch => empty_dir(inputs, volume.empty_dir.clone().unwrap_or_default(), directory).await,
            VolumeSource::Present(prepared) => Ok(prepared),
            VolumeSource::After(work, prepared) => {
                let work = async move { work.await.map(|()| prepared).map_err(|error| error.to_string()) };
                let task = Task::start(inputs.pod_wakes, inputs.desired.uid().into(), work);
                self.attempts.insert(volume.name.clone(), MountAttempt { task, earlier: earlier.clone() });
                Err(unfinished(earlier))
            }
        }
    }

    async fn project(
        &mut self,
        inputs: &mut Inputs<'_>,
        volume: &Volume,
        projected: &ProjectedVolumeSource,
        directory: PathBuf,
    ) -> Result<()> {
        let prepared =
            |digest| Prepared { path: directory.clone(), read_only: true, is_own: true, digest, ..Default::default() };
        // What an earlier run of the kubelet wrote will do until the sources can be read.
        if !self.ready.contains_key(&volume.name) && atomic::is_written(&directory) {
            self.ready.insert(volume.name.clone(), prepared(None));
        }
        let files = projection::files(inputs, projected).await?;
        let digest = Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(&files));
        if self.ready.get(&volume.name).is_none_or(|written| written.digest != digest) {
            let target = directory.clone();
            let group = inputs.desired.fs_group();
            let may_be_secret = volume.config_map.is_none();
            host::blocking(move || {
                fs::create_dir_all(&target).at(&target)?;
                if may_be_secret {
                    mounts::in_memory(&target, "tmpfs", "mode=755")?;
                }
                fs::set_permissions(&target, Permissions::from_mode(0o755)).at(&target)?;
                atomic::write(&target, &files, group)
            })
            .await?;
            self.ready.insert(volume.name.clone(), prepared(digest));
        }
        Ok(())
    }
}

async fn empty_dir(inputs: &Inputs<'_>, source: EmptyDirVolumeSource, directory: PathBuf) -> Result<Prepared> {
    let medium = match source.medium.as_deref().unwrap_or_default() {
        "" => None,
        "Memory" => {
            let own = source.size_limit.as_ref().map(|limit| Quantity::of(limit).units()).filter(|bytes| *bytes > 0);
            let of_pod = pod_limits(inputs.desired.spec, &inputs.host.settings.tuning).memory;
            Some((
                "tmpfs",
                format!("size={}", own.into_iter().chain(of_pod).fold(inputs.host.machine.memory, i64::min)),
            ))
        }
        "HugePages" => Some(("hugetlbfs", String::new())),
        other => match other.strip_prefix("HugePages-").and_then(|size| size.parse::<Quantity>().ok()) {
            Some(size) => Some(("hugetlbfs", format!("pagesize={}", size.units()))),
            None => return Err(Error::refused(format!("unknown storage medium {other:?}"))),
        },
    };
    let path = directory.clone();
    let group = inputs.desired.fs_group();
    host::blocking(move || {
        // The pod may have changed the mode of a directory that it has been using.
        let was_there = directory.exists() && (medium.is_none() || mounts::is_mounted(&directory)?);
        if was_there && !host::entries(&directory)?.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(&directory).at(&directory)?;
        medium.iter().try_for_each(|(kind, options)| mounts::in_memory(&directory, kind, options))?;
        chown(&directory, None, group).at(&directory)?;
        fs::set_permissions(&directory, Permissions::from_mode(if group.is_some() { 0o2777 } else { 0o777 }))
            .at(&directory)
    })
    .await?;
    Ok(Prepared { path, is_own: true, ..Default::default() })
}

/// `path` without its `.` parts, if it stays below where it starts.
pub fn confined(path: &str) -> Result<PathBuf> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let parts = parts.map(|part| matches!(part, Component::Normal(_)).then_some(part));
    parts
        .collect::<Option<_>>()
        .ok_or_else(|| Error::refused(format!("the path {path:?} must be relative, with no '..'")))
}
