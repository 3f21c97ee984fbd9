//! Replaces all of a volume's files at once, in the layout that programs which watch such volumes expect.
//!
//! Each top-level name is a link into `..data`, which is a link to a directory of one generation and is swapped by a rename.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::error::{At, Error, Result};
use crate::host::{entries, name_of, unless_absent};

const CURRENT: &str = "..data";
const NEXT: &str = "..data_tmp";

#[derive(Debug, Hash, PartialEq)]
pub struct File {
    pub content: Vec<u8>,
    pub mode: u32,
}

pub type Files = BTreeMap<PathBuf, File>;

pub fn is_written(volume: &Path) -> bool {
    volume.join(CURRENT).exists()
}

/// `group`, if any, owns the files and may read them.
pub fn write(volume: &Path, files: &Files, group: Option<u32>) -> Result<()> {
    let names: BTreeSet<_> =
        files.keys().map(|path| path.iter().next().and_then(|name| name.to_str()).unwrap_or("..")).collect();
    if names.iter().any(|name| name.starts_with("..")) {
        return Err(Error::refused("a file's path must not be empty or start with '..'"));
    }
    let current = volume.join(CURRENT);
    if !holds(&current, files) {
        let generation = Timestamp::now().strftime("..%Y_%m_%d_%H_%M_%S.%9f").to_string();
        let next = volume.join(NEXT);
        let directory = volume.join(&generation);
        fill(&directory, files, group).at(&directory)?;
        unless_absent(fs::remove_file(&next)).and_then(|()| symlink(&generation, &next)).at(&next)?;
        fs::rename(&next, &current).at(&current)?;
    }
    // A `subPath` or a nested mount may have taken a name first. Removing it would undo that mount in the container.
    for link in names.iter().map(|name| volume.join(name)).filter(|link| link.symlink_metadata().is_err()) {
        symlink(Path::new(CURRENT).join(name_of(&link)), &link).at(&link)?;
    }
    let generation = fs::read_link(&current).at(&current)?;
    for entry in entries(volume)? {
        let name = name_of(&entry);
        if entry.is_symlink() && name != CURRENT && !names.contains(name) {
            fs::remove_file(&entry).at(&entry)?;
        } else if !entry.is_symlink() && name.starts_with("..") && Path::new(name) != generation {
            fs::remove_dir_all(&entry).at(&entry)?;
        }
    }
    Ok(())
}

/// Whether `generation` has exactly these files. A restarted kubelet must not make a program reload for nothing.
fn holds(generation: &Path, files: &Files) -> bool {
    let mut directories = vec![generation.to_owned()];
    let mut count = 0;
    while let Some(directory) = directories.pop() {
        let (more, plain): (Vec<_>, Vec<_>) =
            entries(&directory).unwrap_or_default().into_iter().partition(|it| it.is_dir());
        directories.extend(more);
        count += plain.len();
    }
    let is_same = |(path, file): (&PathBuf, &File)| fs::read(generation.join(path)).is_ok_and(|it| it == file.content);
    generation.exists() && count == files.len() && files.iter().all(is_same)
}

fn fill(generation: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let grant = |path: &Path, mode: u32| {
        chown(path, None, group)?;
        fs::set_permissions(path, Permissions::from_mode(if group.is_some() { mode | 0o440 } else { mode }))
    };
    let directories: BTreeSet<_> =
        files.keys().flat_map(|path| path.ancestors().skip(1)).chain([Path::new("")]).collect();
    for directory in directories.into_iter().map(|directory| generation.join(directory)) {
        fs::create_dir(&directory).and_then(|()| grant(&directory, 0o755))?;
    }
    files.iter().try_for_each(|(path, file)| {
        let path = generation.join(path);
        fs::write(&path, &file.content).and_then(|()| grant(&path, file.mode))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(texts: &[(&str, &str)]) -> Files {
        texts.iter().map(|(path, text)| (path.into(), File { content: text.as_bytes().into(), mode: 0o600 })).collect()
    }

    #[test]
    fn a_change_swaps_the_whole_set_and_no_change_touches_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let volume = directory.path();
        let generation = || fs::read_link(directory.path().join(CURRENT)).unwrap();
        write(volume, &files(&[("a", "1"), ("deep/er/b", "2")]), None).unwrap();
        let first = generation();
        write(volume, &files(&[("a", "1"), ("deep/er/b", "2")]), None).unwrap();
        assert_eq!((generation(), fs::read_to_string(volume.join("deep/er/b")).unwrap()), (first.clone(), "2".into()));

        write(volume, &files(&[("a", "1")]), None).unwrap();
        assert_ne!(generation(), first);
        assert_eq!(entries(volume).unwrap().len(), 3);
        assert_eq!(fs::metadata(volume.join("a")).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn the_layouts_own_names_are_refused() {
        let directory = tempfile::tempdir().unwrap();
        assert!(write(directory.path(), &files(&[("..data/x", "")]), None).is_err());
    }

    #[test]
    fn a_mount_point_with_a_keys_name_holds_up_no_other_key() {
        let directory = tempfile::tempdir().unwrap();
        let volume = directory.path();
        write(volume, &files(&[("old", "1")]), None).unwrap();
        fs::create_dir(volume.join("directory")).and_then(|()| fs::write(volume.join("file"), "")).unwrap();
        write(volume, &files(&[("directory", "2"), ("file", "2"), ("new", "2")]), None).unwrap();
        assert_eq!(fs::read_to_string(volume.join("new")).unwrap(), "2");
        assert!(volume.join("directory").is_dir() && !volume.join("old").is_symlink());
    }
}
