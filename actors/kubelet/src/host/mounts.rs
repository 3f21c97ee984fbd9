//! The kernel's table of mounts, mounting, and removing directories that may have something mounted below them.

use std::ffi::{CString, OsString};
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rustix::fs::{AtFlags, Dir, Mode, OFlags, ResolveFlags, openat2, unlinkat};

use super::unless_absent;
use crate::error::{At, Result};

const MOUNT_TABLE: &str = "/proc/self/mountinfo";

/// Whether another file system is mounted at `directory`.
pub(crate) fn is_mounted(directory: &Path) -> Result<bool> {
    let device = |path: &Path| fs::metadata(path).map(|found| found.dev()).at(path);
    Ok(device(directory)? != device(&directory.join(".."))?)
}

/// Mounts a file system that lives in memory, unless it is there.
pub(crate) fn in_memory(directory: &Path, kind: &str, options: &str) -> Result<()> {
    if is_mounted(directory)? {
        return Ok(());
    }
    let mount_with = |options: &str| mount(Some(kind), directory, Some(kind), MsFlags::empty(), Some(options));
    // What is kept in memory must not reach the disk by way of swap. Linux has this option since 6.4, for tmpfs.
    match mount_with(&format!("noswap,{options}")) {
        Err(Errno::EINVAL) => mount_with(options),
        mounted => mounted,
    }
    .at(directory)
}

/// A path that leads to the open `file`, whatever has since become of its name.
pub(crate) fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(crate) fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>).at(target)
}

/// The mount points at and below `tree`, each after the one that it is in.
pub fn below(tree: &Path) -> Result<Vec<PathBuf>> {
    let Some(tree) = unless_absent(tree.canonicalize().map(Some)).at(tree)? else { return Ok(Vec::new()) };
    let mut points = mount_points(&fs::read(MOUNT_TABLE).at(MOUNT_TABLE)?);
    points.retain(|point| point.starts_with(&tree));
    Ok(points)
}

pub(crate) fn unmount_below(tree: &Path) -> Result<()> {
    // The table is not read in one piece, and others change it. Only a reading that finds nothing is trusted.
    loop {
        let points = below(tree)?;
        if points.is_empty() {
            return Ok(());
        }
        let mut outcome: Result<(), Errno> = Err(Errno::EBUSY);
        for point in points.iter().rev() {
            outcome = outcome.or(umount2(point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW));
        }
        outcome.at(format!("unmounting below {}", tree.display()))?;
    }
}

/// Removes `tree` and all below it. It unmounts first, so that what was mounted there loses nothing.
pub fn remove_tree(tree: &Path) -> Result<()> {
    if !tree.is_symlink() {
        unmount_below(tree)?;
    }
    unless_absent(remove_within_mount(tree)).at(tree)
}

/// Fails rather than enter a mount, which a driver or a pod can make at any moment. It follows no link.
fn remove_within_mount(tree: &Path) -> io::Result<()> {
    let (Some(parent), Some(name)) = (tree.parent(), tree.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let parent = fs::File::open(parent)?;
    // The directories that are being emptied, each with its name in the one before.
    let mut open: Vec<(Dir, CString)> = Vec::new();
    let mut next = Some(CString::new(name.as_encoded_bytes())?);
    loop {
        let emptied = if next.is_none() { open.pop() } else { None };
        let within = open.last().map_or(Ok(parent.as_fd()), |(directory, _)| directory.fd())?;
        if let Some((_, name)) = emptied {
            unlinkat(within, &name, AtFlags::REMOVEDIR)?;
        } else if let Some(name) = next {
            match unlinkat(within, &name, AtFlags::empty()) {
                Ok(()) | Err(rustix::io::Errno::NOENT) => {}
                Err(rustix::io::Errno::ISDIR) => {
                    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
                    let confined = ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS;
                    let directory = Dir::new(openat2(within, &name, flags, Mode::empty(), confined)?)?;
                    open.push((directory, name));
                }
                Err(error) => return Err(error.into()),
            }
        }
        let Some((directory, _)) = open.last_mut() else { return Ok(()) };
        let is_entry = |entry: &rustix::io::Result<rustix::fs::DirEntry>| {
            !entry.as_ref().is_ok_and(|it| [c".", c".."].contains(&it.file_name()))
        };
        next = directory.find(is_entry).transpose()?.map(|entry| entry.file_name().to_owned());
    }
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
    use nix::sched::{CloneFlags, unshare};

    use super::*;

    #[test]
    fn mount_points_are_unescaped() {
        let table = b"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:5 / /my\\040data/a\\134b rw - tmpfs tmpfs rw\n";
        assert_eq!(mount_points(table), [Path::new("/"), Path::new("/my data/a\\b")]);
    }

    #[test]
    fn removal_passes_through_neither_a_link_nor_a_mount_of_the_same_disk() {
        let scratch = tempfile::tempdir().unwrap();
        let [tree, kept, point] = ["tree", "kept", "tree/a/b"].map(|name| scratch.path().join(name));
        [&kept, &point].into_iter().for_each(|directory| fs::create_dir_all(directory).unwrap());
        [&kept, &tree].into_iter().for_each(|directory| fs::write(directory.join("file"), "").unwrap());
        std::os::unix::fs::symlink(&kept, tree.join("link")).unwrap();
        let with_a_mount = || {
            unshare(CloneFlags::CLONE_NEWNS).expect("making a mount namespace needs root");
            mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>).unwrap();
            bind(&kept, &point).unwrap();
            assert_eq!(remove_within_mount(&tree).unwrap_err().kind(), io::ErrorKind::CrossesDevices);
            umount2(&point, MntFlags::empty()).unwrap();
        };
        std::thread::scope(|scope| scope.spawn(with_a_mount).join()).unwrap();
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && kept.join("file").exists());
    }
}
