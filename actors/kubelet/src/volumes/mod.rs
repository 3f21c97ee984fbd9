//! A pod's volumes, as folders on the node.

mod atomic;
mod external;
mod projection;
mod sub_path;

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, ProjectedVolumeSource, Volume};
use troupe_model::Quantity;

pub use self::sub_path::bind_sub_path;
use crate::config::{Inputs, pod_limits};
use crate::error::{At, Error, Result};
use crate::host::{self, mounts};

#[derive(Default)]
pub struct Volumes(HashMap<String, Prepared>);

pub struct Prepared {
    pub path: PathBuf,
    pub read_only: bool,
    /// The kubelet made it, for this pod alone.
    pub is_own: bool,
    /// Of the files last written, for a volume that the kubelet fills.
    digest: Option<u64>,
}

impl Volumes {
    pub fn get(&self, name: &str) -> Option<&Prepared> {
        self.0.get(name)
    }

    /// Makes the volumes that containers mount, and rewrites those whose sources have changed. Gives those that failed.
    pub async fn prepare(&mut self, inputs: &mut Inputs<'_>) -> Vec<(String, Error)> {
        let (wanted, mut failures) = (inputs.wanted, Vec::new());
        for volume in wanted.spec.volumes.iter().flatten() {
            let mut mounts = wanted.members.iter().flat_map(|member| member.container.volume_mounts.iter().flatten());
            if mounts.any(|mount| mount.name == volume.name) {
                let folder = inputs.kubelet.layout.volumes(wanted.uid()).join(&volume.name);
                failures.extend(
                    self.prepare_one(inputs, volume, folder).await.err().map(|error| (volume.name.clone(), error)),
                );
            }
        }
        failures
    }

    async fn prepare_one(&mut self, inputs: &mut Inputs<'_>, volume: &Volume, folder: PathBuf) -> Result<()> {
        if let Some(projected) = projection::of(volume) {
            return self.project(inputs, volume, &projected, folder).await;
        }
        if !self.0.contains_key(&volume.name) {
            let prepared = match external::prepare(inputs, volume, &folder).await? {
                Some(prepared) => prepared,
                None => empty_dir(inputs, volume.empty_dir.clone().unwrap_or_default(), folder).await?,
            };
            self.0.insert(volume.name.clone(), prepared);
        }
        Ok(())
    }

    async fn project(
        &mut self,
        inputs: &mut Inputs<'_>,
        volume: &Volume,
        projected: &ProjectedVolumeSource,
        folder: PathBuf,
    ) -> Result<()> {
        let prepared = |digest| Prepared { path: folder.clone(), read_only: true, is_own: true, digest };
        // What an earlier run of the kubelet wrote will do until the sources can be read.
        if !self.0.contains_key(&volume.name) && atomic::is_written(&folder) {
            self.0.insert(volume.name.clone(), prepared(None));
        }
        let files = projection::files(inputs, projected).await?;
        let digest = Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(&files));
        if self.0.get(&volume.name).is_none_or(|written| written.digest != digest) {
            let (target, group, may_be_secret) = (folder.clone(), fs_group(inputs), volume.config_map.is_none());
            host::blocking(move || {
                fs::create_dir_all(&target).at(&target)?;
                if may_be_secret {
                    mounts::in_memory(&target, "tmpfs", "mode=755")?;
                }
                fs::set_permissions(&target, Permissions::from_mode(0o755)).at(&target)?;
                atomic::write(&target, &files, group)
            })
            .await?;
            self.0.insert(volume.name.clone(), prepared(digest));
        }
        Ok(())
    }
}

async fn empty_dir(inputs: &Inputs<'_>, source: EmptyDirVolumeSource, folder: PathBuf) -> Result<Prepared> {
    let medium = match source.medium.as_deref().unwrap_or_default() {
        "" => None,
        "Memory" => {
            let own = source.size_limit.as_ref().map(|limit| Quantity::of(limit).units()).filter(|bytes| *bytes > 0);
            let of_pod = pod_limits(inputs.wanted.spec, &inputs.kubelet.settings.tuning).memory;
            Some((
                "tmpfs",
                format!("size={}", own.into_iter().chain(of_pod).fold(inputs.kubelet.machine.memory, i64::min)),
            ))
        }
        "HugePages" => Some(("hugetlbfs", String::new())),
        other => match other.strip_prefix("HugePages-").and_then(|size| size.parse::<Quantity>().ok()) {
            Some(size) => Some(("hugetlbfs", format!("pagesize={}", size.units()))),
            None => return Err(Error::refused(format!("unknown storage medium {other:?}"))),
        },
    };
    let (path, group) = (folder.clone(), fs_group(inputs));
    host::blocking(move || {
        // The pod may have changed the mode of a folder that it has been using.
        let was_there = folder.exists() && (medium.is_none() || mounts::is_mounted(&folder)?);
        if was_there && !host::entries(&folder)?.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(&folder).at(&folder)?;
        medium.iter().try_for_each(|(kind, options)| mounts::in_memory(&folder, kind, options))?;
        chown(&folder, None, group).at(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(if group.is_some() { 0o2777 } else { 0o777 })).at(&folder)
    })
    .await?;
    Ok(Prepared { path, read_only: false, is_own: true, digest: None })
}

fn fs_group(inputs: &Inputs) -> Option<u32> {
    inputs.wanted.spec.security_context.as_ref()?.fs_group?.try_into().ok()
}

/// `path` without its `.` parts, if it stays below where it starts.
fn confined(path: &str) -> Result<PathBuf> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let parts = parts.map(|part| matches!(part, Component::Normal(_)).then_some(part));
    parts
        .collect::<Option<_>>()
        .ok_or_else(|| Error::refused(format!("the path {path:?} must be relative, with no '..'")))
}
