//! Volumes whose content is not the kubelet's: paths on the host, NFS exports, drivers' volumes, and PVCs for any.

use std::fs::{self, FileType, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, NFSVolumeSource, PersistentVolume, PersistentVolumeClaim, Volume,
};
use serde_json::json;
use tokio::process::Command;
use troupe_model::{Json, Key, Object};

use super::sharing::share;
use super::{Prepared, directories};
use crate::csi::{self, Csi};
use crate::error::{At, Error, Result};
use crate::host::{self, mounts};
use crate::inputs::Inputs;

pub enum VolumeSource {
    /// An `emptyDir`, which is also what a volume with no source is.
    Scratch,
    Present(Prepared),
    /// It is there once some work is done that may take long.
    After(BoxFuture<'static, Result<()>>, Prepared),
}

/// `directory` is where an export is mounted.
pub async fn source(inputs: &mut Inputs<'_>, csi: &Csi, volume: &Volume, directory: &Path) -> Result<VolumeSource> {
    let (claimed, read_only) = match volume {
        Volume { host_path: Some(source), .. } => return Ok(VolumeSource::Present(at(host_path(source)?, false))),
        Volume { nfs: Some(source), .. } => return Ok(nfs(source, &[], at(directory.into(), false))),
        Volume { csi: Some(source), .. } => {
            let order = csi::of_inline(csi, inputs, &volume.name, source).await?;
            return Ok(of_driver(inputs, order, false));
        }
        Volume { persistent_volume_claim: Some(it), .. } => {
            (bound_volume(inputs, &it.claim_name, None).await?, it.read_only == Some(true))
        }
        Volume { ephemeral: Some(_), .. } => {
            let pod = inputs.desired.object;
            (bound_volume(inputs, &format!("{}-{}", pod.key.name, volume.name), Some(&pod.meta.uid)).await?, false)
        }
        _ => {
            return match json!(volume).entries().find(|(field, _)| !matches!(*field, "name" | "emptyDir")) {
                Some((kind, _)) => Err(Error::refused(format!("volumes of the type {kind} are not supported"))),
                None => Ok(VolumeSource::Scratch),
            };
        }
    };
    persistent(inputs, csi, &claimed, read_only, directory).await
}

async fn persistent(
    inputs: &mut Inputs<'_>,
    csi: &Csi,
    volume: &Arc<Object>,
    read_only: bool,
    directory: &Path,
) -> Result<VolumeSource> {
    let unsupported = || {
        Error::refused(format!("PersistentVolume {:?} is not of the type csi, hostPath, local or nfs", volume.key.name))
    };
    let spec = volume.decoded::<PersistentVolume>()?.spec.as_ref().ok_or_else(unsupported)?;
    let is_device = spec.volume_mode.as_deref() == Some("Block");
    let at = |path| Prepared { is_device, ..at(path, read_only) };
    let mut making = None;
    let own = if let Some(path) = directories::path(volume, &inputs.host.settings) {
        making = directories::make(inputs.host, inputs.api, volume, &path);
        if making.is_none() {
            directories::require(volume, &path)?;
        }
        path
    } else if let Some(source) = &spec.local {
        let kind = if is_device { "BlockDevice" } else { "Directory" };
        host_path(&HostPathVolumeSource { path: source.path.clone(), type_: Some(kind.into()) })?
    } else if let Some(source) = &spec.csi {
        let order = csi::of_persistent(csi, inputs, &volume.key.name, source, spec, read_only).await?;
        return Ok(of_driver(inputs, order, is_device));
    } else if let Some(source) = &spec.nfs {
        return Ok(nfs(source, spec.mount_options.as_deref().unwrap_or_default(), at(directory.into())));
    } else {
        return Ok(VolumeSource::Present(at(host_path(spec.host_path.as_ref().ok_or_else(unsupported)?)?)));
    };
    let sharing = share(inputs, &own).filter(|_| !read_only && !is_device);
    let prepared = Prepared { must_exist: true, ..at(own) };
    if making.is_none() && sharing.is_none() {
        return Ok(VolumeSource::Present(prepared));
    }
    let work = async move {
        OptionFuture::from(making).await.transpose()?;
        OptionFuture::from(sharing).await.unwrap_or(Ok(()))
    };
    Ok(VolumeSource::After(work.boxed(), prepared))
}

fn at(path: PathBuf, read_only: bool) -> Prepared {
    Prepared { path, read_only, ..Default::default() }
}

fn of_driver(inputs: &Inputs, order: csi::PublishOrder, is_device: bool) -> VolumeSource {
    let requires_republish = order.requires_republish;
    let prepared = Prepared { is_device, requires_republish, ..at(order.target(), order.is_read_only()) };
    let sharing = OptionFuture::from(share(inputs, &prepared.path).filter(|_| order.needs_sharing));
    let work = async move {
        order.carry_out().await?;
        sharing.await.unwrap_or(Ok(()))
    };
    VolumeSource::After(work.boxed(), prepared)
}

/// The volume that a PVC is bound to, and that is bound to it in return. `owner` must own the PVC.
async fn bound_volume(inputs: &mut Inputs<'_>, name: &str, owner: Option<&str>) -> Result<Arc<Object>> {
    let unbound = || Error::refused(format!("PersistentVolumeClaim {name:?} is not bound"));
    let pvc = inputs
        .fetch(Key::of::<PersistentVolumeClaim>(inputs.desired.namespace(), name), false)
        .await?
        .ok_or_else(unbound)?;
    if owner.is_some_and(|owner| pvc.meta.controller().is_none_or(|controller| controller.uid != owner)) {
        return Err(Error::refused(format!("PersistentVolumeClaim {name:?} was not created for this pod")));
    }
    let bound = pvc.field(&["spec", "volumeName"]);
    let bound = bound.as_str().filter(|name| !name.is_empty()).ok_or_else(unbound)?;
    let volume = inputs.fetch(Key::of::<PersistentVolume>("", bound), false).await?.ok_or_else(unbound)?;
    if volume.field(&["spec", "claimRef", "uid"]) == *pvc.meta.uid { Ok(volume) } else { Err(unbound()) }
}

fn host_path(source: &HostPathVolumeSource) -> Result<PathBuf> {
    let path = PathBuf::from(&source.path);
    let kind = source.type_.as_deref().unwrap_or_default();
    let create = |made: std::io::Result<()>, mode| {
        made.and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode))).at(&path)
    };
    match kind {
        "DirectoryOrCreate" if !path.exists() => create(fs::create_dir_all(&path), 0o755)?,
        "FileOrCreate" if !path.exists() => {
            create(fs::File::options().append(true).create(true).open(&path).map(drop), 0o644)?
        }
        _ => {}
    }
    let (is_right, noun): (fn(&FileType) -> bool, _) = match kind {
        "Directory" | "DirectoryOrCreate" => (FileType::is_dir, "directory"),
        "File" | "FileOrCreate" => (FileType::is_file, "file"),
        "Socket" => (FileType::is_socket, "socket file"),
        "CharDevice" => (FileType::is_char_device, "character device"),
        "BlockDevice" => (FileType::is_block_device, "block device"),
        _ => return Ok(path),
    };
    match fs::metadata(&path).is_ok_and(|found| is_right(&found.file_type())) {
        true => Ok(path),
        false => Err(Error::refused(format!("hostPath type check failed: {} is not a {noun}", source.path))),
    }
}

fn nfs(source: &NFSVolumeSource, options: &[String], prepared: Prepared) -> VolumeSource {
    let server = if source.server.contains(':') { format!("[{}]", source.server) } else { source.server.clone() };
    // The worker tries again by itself, and says why in between.
    let options = ["retry=0"].into_iter().chain(options.iter().map(String::as_str)).collect::<Vec<_>>().join(",");
    let export = format!("{server}:{}", source.path);
    let directory = prepared.path.clone();
    let work = async move {
        let point = directory.clone();
        if host::blocking(move || fs::create_dir_all(&point).at(&point).and_then(|()| mounts::is_mounted(&point)))
            .await?
        {
            return Ok(());
        }
        host::run(Command::new("mount").args(["-t", "nfs", "-o", &options, "--", &export]).arg(directory)).await
    };
    VolumeSource::After(
        work.boxed(),
        Prepared { read_only: prepared.read_only || source.read_only == Some(true), ..prepared },
    )
}
