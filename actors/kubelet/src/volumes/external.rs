//! Volumes whose content outlives the pod: paths on the host, NFS exports, and claims that are bound to either.

use std::fs::{self, FileType, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, NFSVolumeSource, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, Volume,
};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use serde_json::json;
use tokio::process::Command;
use troupe_model::{Json, Key};

use super::{Prepared, fs_group};
use crate::config::Inputs;
use crate::error::{At, Error, Result};
use crate::host::{self, mounts};

/// `None` for an `emptyDir`, which is also what a volume with no source is. `folder` is where a remote one is mounted.
pub async fn prepare(inputs: &mut Inputs<'_>, volume: &Volume, folder: &Path) -> Result<Option<Prepared>> {
    let (path, read_only) = match volume {
        Volume { host_path: Some(source), .. } => (host_path(source)?, false),
        Volume { nfs: Some(source), .. } => nfs(source, &[], folder).await?,
        Volume { persistent_volume_claim: Some(it), .. } => {
            claimed(inputs, &it.claim_name, None, it.read_only, folder).await?
        }
        Volume { ephemeral: Some(_), .. } => {
            let pod = inputs.wanted.object;
            claimed(inputs, &format!("{}-{}", pod.key.name, volume.name), Some(&pod.meta.uid), None, folder).await?
        }
        _ => {
            return match json!(volume).entries().find(|(field, _)| !matches!(*field, "name" | "emptyDir")) {
                Some((kind, _)) => Err(Error::refused(format!("volumes of the type {kind} are not supported"))),
                None => Ok(None),
            };
        }
    };
    Ok(Some(Prepared { path, read_only, is_own: false, digest: None }))
}

/// The path of the volume that a claim is bound to, and whether it is read-only. `owner` must own the claim.
async fn claimed(
    inputs: &mut Inputs<'_>,
    name: &str,
    owner: Option<&str>,
    read_only: Option<bool>,
    folder: &Path,
) -> Result<(PathBuf, bool)> {
    let unbound = || Error::refused(format!("PersistentVolumeClaim {name:?} is not bound"));
    let claim = inputs
        .fetch(Key::of::<PersistentVolumeClaim>(inputs.wanted.namespace(), name), false)
        .await?
        .ok_or_else(unbound)?;
    if owner.is_some_and(|owner| claim.meta.controller().is_none_or(|controller| controller.uid != owner)) {
        return Err(Error::refused(format!("PersistentVolumeClaim {name:?} was not created for this pod")));
    }
    let bound = claim.field(&["spec", "volumeName"]);
    let bound = bound.as_str().filter(|name| !name.is_empty()).ok_or_else(unbound)?;
    let volume = inputs.fetch(Key::of::<PersistentVolume>("", bound), false).await?.ok_or_else(unbound)?;
    let is_mutual = |spec: &&PersistentVolumeSpec| {
        spec.claim_ref.as_ref().and_then(|it| it.uid.as_deref()) == Some(&claim.meta.uid)
    };
    let spec = volume.decoded::<PersistentVolume>()?.spec.as_ref().filter(is_mutual).ok_or_else(unbound)?;
    let read_only = read_only == Some(true);
    let (path, always_read_only) = match spec {
        PersistentVolumeSpec { host_path: Some(source), .. } => (host_path(source)?, false),
        PersistentVolumeSpec { nfs: Some(source), .. } => {
            nfs(source, spec.mount_options.as_deref().unwrap_or_default(), folder).await?
        }
        PersistentVolumeSpec { local: Some(source), .. } => {
            let path = host_path(&HostPathVolumeSource { path: source.path.clone(), type_: Some("Directory".into()) })?;
            if let Some(group) = fs_group(inputs).filter(|_| !read_only) {
                let policy =
                    inputs.wanted.spec.security_context.as_ref().and_then(|it| it.fs_group_change_policy.as_deref());
                let (root, always) = (path.clone(), policy != Some("OnRootMismatch"));
                host::blocking(move || share_with(&root, group, always).at(&root)).await?;
            }
            (path, false)
        }
        _ => {
            return Err(Error::refused(format!(
                "PersistentVolume {bound:?} is not of the type hostPath, local or nfs"
            )));
        }
    };
    Ok((path, read_only || always_read_only))
}

fn host_path(source: &HostPathVolumeSource) -> Result<PathBuf> {
    let (path, kind) = (PathBuf::from(&source.path), source.type_.as_deref().unwrap_or_default());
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

async fn nfs(source: &NFSVolumeSource, options: &[String], folder: &Path) -> Result<(PathBuf, bool)> {
    fs::create_dir_all(folder).at(folder)?;
    if !mounts::is_mounted(folder)? {
        let server = if source.server.contains(':') { format!("[{}]", source.server) } else { source.server.clone() };
        // The worker tries again by itself, and cannot see a deletion while `mount` does.
        let options = ["retry=0"].into_iter().chain(options.iter().map(String::as_str)).collect::<Vec<_>>().join(",");
        let export = format!("{server}:{}", source.path);
        host::run(Command::new("mount").args(["-t", "nfs", "-o", &options, "--", &export]).arg(folder)).await?;
    }
    Ok((folder.into(), source.read_only == Some(true)))
}

/// Lets `group` read and write all below `root`. Pods may be writing there, so no link is ever followed.
fn share_with(root: &Path, group: u32, always: bool) -> std::io::Result<()> {
    let top = fs::File::open(root)?;
    if !always && top.metadata().is_ok_and(|it| it.gid() == group && it.mode() & 0o2770 == 0o2770) {
        return Ok(());
    }
    let how = OpenHow::new().resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    let mut paths = vec![PathBuf::from(".")];
    while let Some(path) = paths.pop() {
        let Ok(found) = openat2(&top, &path, how.flags(OFlag::O_PATH | OFlag::O_CLOEXEC)) else { continue };
        let opened = mounts::path_of(&found);
        let metadata = fs::metadata(&opened)?;
        std::os::unix::fs::chown(&opened, None, Some(group))?;
        let added = if metadata.is_dir() { 0o2770 } else { 0o660 };
        fs::set_permissions(&opened, Permissions::from_mode(metadata.mode() | added))?;
        if metadata.is_dir() {
            paths.extend(fs::read_dir(&opened)?.flatten().map(|entry| path.join(entry.file_name())));
        }
    }
    Ok(())
}
