//! Closes a local volume to the host's other users, where it lies straight in a directory that they can enter.
//!
//! Any user of a pod must be able to write in the volume, and the directory above is not Troupe's to change. So the volume
//! moves down into a private directory and leaves a link behind. Containers' mounts follow it.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use troupe_model::storage::PRIVATE_DIRECTORY;

use crate::host::{self, name_of, unless_absent};

const OTHERS_MAY_ENTER: u32 = 0o011;

/// Where the volume that was at `stated` is once it is closed.
pub fn closed(stated: &Path) -> PathBuf {
    stated.with_file_name(PRIVATE_DIRECTORY).join(name_of(stated))
}

/// Another user may have put something there first.
pub fn make_private(directory: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let found = fs::symlink_metadata(directory)?;
    if !found.is_dir() || found.uid() != nix::unistd::geteuid().as_raw() || found.mode() & OTHERS_MAY_ENTER != 0 {
        return Err(io::Error::other(format!("{} is not a directory of root's alone", directory.display())));
    }
    Ok(())
}

/// It does nothing to a volume that is closed, or not there.
pub fn close(volume: &Path) -> io::Result<()> {
    let Some(parent) = volume.parent().filter(|_| volume.is_dir() && !volume.is_symlink()) else { return Ok(()) };
    if name_of(parent) == PRIVATE_DIRECTORY || fs::metadata(parent)?.mode() & OTHERS_MAY_ENTER == 0 {
        return Ok(());
    }
    let private = parent.join(PRIVATE_DIRECTORY);
    make_private(&private)?;
    // The two change places at once. If the path were missing for a moment, the runtime would make it anew, empty.
    let place = closed(volume);
    if place.is_symlink() {
        unless_absent(fs::remove_file(&place))?;
    }
    symlink(Path::new(PRIVATE_DIRECTORY).join(name_of(volume)), &place)?;
    if let Err(errno) = renameat_with(CWD, volume, CWD, &place, RenameFlags::EXCHANGE) {
        return fs::remove_file(&place).and(Err(errno.into()));
    }
    host::sync(&private).and_then(|()| host::sync(parent))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn volume_in(parent: &Path, mode: u32) -> PathBuf {
        let volume = parent.join("pvc-1");
        fs::create_dir(&volume).unwrap();
        fs::write(volume.join("file"), "precious").unwrap();
        fs::set_permissions(parent, fs::Permissions::from_mode(mode)).unwrap();
        volume
    }

    #[test]
    fn only_a_volume_that_others_can_reach_moves_and_its_path_still_leads_to_it() {
        for (mode, moves) in [(0o755, true), (0o710, true), (0o700, false)] {
            let parent = tempfile::tempdir().unwrap();
            let volume = volume_in(parent.path(), mode);
            [&volume, &volume, &closed(&volume)].into_iter().try_for_each(|path| close(path)).unwrap();
            assert_eq!(fs::read_to_string(volume.join("file")).unwrap(), "precious");
            assert_eq!((volume.is_symlink(), closed(&volume).join("file").exists()), (moves, moves), "{mode:o}");
        }
    }

    #[test]
    fn a_volume_is_not_moved_through_a_link() {
        let parent = tempfile::tempdir().unwrap();
        let elsewhere = tempfile::tempdir().unwrap();
        let volume = volume_in(parent.path(), 0o777);
        symlink(elsewhere.path(), parent.path().join(PRIVATE_DIRECTORY)).unwrap();
        assert!(close(&volume).is_err() && !volume.is_symlink());
    }
}
