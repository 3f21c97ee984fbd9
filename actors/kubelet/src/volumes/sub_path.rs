//! A part of a volume, which cannot lead out of it.
//!
//! The pod can put links in its volume and swap them at any moment. So the kernel resolves the path, confined to the
//! volume, and what is mounted is the file that was opened rather than its name.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::{Mode, fchmod, fstat, mkdirat};

use crate::error::{At, Error, Result};
use crate::host::mounts;

/// Mounts `sub_path` of `volume` at `target`. Directories that it lacks are made, with the mode of the volume.
pub fn bind_sub_path(volume: &Path, sub_path: &str, target: &Path) -> Result<()> {
    let opened = open_below(volume, &super::confined(sub_path)?).map_err(|errno| match errno {
        Errno::EXDEV => Error::refused(format!("subPath {sub_path:?} leads out of its volume")),
        errno => Error::refused(format!("failed to prepare subPath {sub_path:?}: {}", errno.desc())),
    })?;
    let source = mounts::path_of(&opened);
    mounts::remove_tree(target)?;
    fs::create_dir_all(if source.is_dir() { target } else { target.parent().unwrap_or(target) }).at(target)?;
    if !source.is_dir() {
        fs::write(target, "").at(target)?;
    }
    mounts::bind(&source, target)
}

fn open_below(volume: &Path, path: &Path) -> nix::Result<OwnedFd> {
    let root = open(volume, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    let mode = Mode::from_bits_truncate(fstat(&root)?.st_mode);
    let below = |path: &Path, flags: OFlag| {
        let confined = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        openat2(&root, path, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(confined))
    };
    let mut walked = PathBuf::from(".");
    let mut reached = below(&walked, OFlag::O_PATH)?;
    for name in path {
        walked.push(name);
        reached = match below(&walked, OFlag::O_PATH) {
            Err(Errno::ENOENT) => {
                mkdirat(&reached, name, mode)
                    .or_else(|errno| if errno == Errno::EEXIST { Ok(()) } else { Err(errno) })?;
                let made = below(&walked, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW)?;
                fchmod(&made, mode)?;
                made
            }
            found => found?,
        };
    }
    Ok(reached)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_only_inside_the_volume() {
        let outer = tempfile::tempdir().unwrap();
        let volume = outer.path().join("volume");
        fs::create_dir_all(volume.join("real")).unwrap();
        for (link, target) in [("inside", Path::new("real")), ("up", Path::new("..")), ("absolute", outer.path())] {
            symlink(target, volume.join(link)).unwrap();
        }
        let outcomes = ["inside/new", "up/new", "absolute/new"].map(|path| open_below(&volume, Path::new(path)).err());
        assert_eq!(outcomes, [None, Some(Errno::EXDEV), Some(Errno::EXDEV)]);
        assert!(volume.join("real/new").is_dir() && !outer.path().join("new").exists());
        assert!(super::super::confined("a/../../b").is_err());
    }
}
