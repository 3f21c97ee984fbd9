//! `fsGroup` for volumes that come with files in them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use crate::error::{At, Result};
use crate::host::{self, mounts};
use crate::inputs::Inputs;

/// The work of giving `root` to the pod's group, if it has one.
pub fn share(inputs: &Inputs, root: &Path) -> Option<impl Future<Output = Result<()>> + Send + use<>> {
    let policy = inputs.desired.spec.security_context.as_ref()?.fs_group_change_policy.as_deref();
    let root = root.to_owned();
    let group = inputs.desired.fs_group()?;
    let always = policy != Some("OnRootMismatch");
    Some(host::blocking(move || share_with(&root, group, always).at(&root)))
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
