//! Mounting, and removing folders that may have something mounted below them.

use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::unless_absent;
use crate::error::{At, Result};

const MOUNT_TABLE: &str = "/proc/self/mountinfo";

/// Whether another file system is mounted at `folder`.
pub fn is_mounted(folder: &Path) -> Result<bool> {
    let device = |path: &Path| fs::metadata(path).map(|found| found.dev()).at(path);
    Ok(device(folder)? != device(&folder.join(".."))?)
}

/// Mounts a file system that lives in memory, unless it is there.
pub fn in_memory(folder: &Path, kind: &str, options: &str) -> Result<()> {
    if is_mounted(folder)? {
        return Ok(());
    }
    mount(Some(kind), folder, Some(kind), MsFlags::empty(), Some(options)).at(folder)
}

/// A path that leads to the open `file`, whatever has since become of its name.
pub fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>).at(target)
}

/// Removes `tree` and all below it. It unmounts first, so that what was mounted there loses nothing.
pub fn remove_tree(tree: &Path) -> Result<()> {
    if tree.is_symlink() {
        return fs::remove_file(tree).at(tree);
    }
    let Some(tree) = unless_absent(tree.canonicalize().map(Some)).at(tree)? else { return Ok(()) };
    // The table is not read in one piece, and others change it. Only a reading that finds nothing is trusted.
    loop {
        let mut points = mount_points(&fs::read(MOUNT_TABLE).at(MOUNT_TABLE)?);
        points.retain(|point| point.starts_with(&tree));
        if points.is_empty() {
            break;
        }
        let mut outcome: Result<(), Errno> = Err(Errno::EBUSY);
        for point in points.iter().rev() {
            outcome = outcome.or(umount2(point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW));
        }
        outcome.at(format!("unmounting below {}", tree.display()))?;
    }
    unless_absent(if tree.is_dir() { fs::remove_dir_all(&tree) } else { fs::remove_file(&tree) }).at(&tree)
}

fn mount_points(table: &[u8]) -> Vec<PathBuf> {
    table
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split(|byte| *byte == b' ').nth(4))
        .map(unescape)
        .collect()
}

/// The kernel writes a space as `\040`.
fn unescape(escaped: &[u8]) -> PathBuf {
    let mut pieces = escaped.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (octal, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(octal), 8));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_points_are_unescaped() {
        let table = b"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:5 / /my\\040data/a\\134b rw - tmpfs tmpfs rw\n";
        assert_eq!(mount_points(table), [Path::new("/"), Path::new("/my data/a\\b")]);
    }
}
