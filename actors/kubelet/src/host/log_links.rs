//! `/var/log/containers`: a link to each container's log, whose name tells a log collector whose it is.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use troupe_model::Key;

use super::{entries, unless_absent};
use crate::error::{At, Result};

/// The longest name of a file, less `.log`.
const MAX_STEM_BYTES: usize = 251;

#[derive(Clone)]
pub struct LogLinks(pub(super) PathBuf);

impl LogLinks {
    pub fn add(&self, log: &Path, pod: &Key, container: &str, id: &str) -> Result<()> {
        let stem = format!("{}_{}_{container}-{id}", pod.name, pod.namespace);
        let link = self.0.join(format!("{}.log", &stem[..stem.floor_char_boundary(MAX_STEM_BYTES)]));
        match fs::create_dir_all(&self.0).and_then(|()| symlink(log, &link)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.at(link),
        }
    }

    /// Removes the links to a log, or to all in a directory.
    pub fn remove(&self, logs: &Path) -> Result<()> {
        let mut links = entries(&self.0)?;
        links.retain(|link| fs::read_link(link).is_ok_and(|log| log.starts_with(logs)));
        links.iter().try_for_each(|link| unless_absent(fs::remove_file(link)).at(link))
    }
}
