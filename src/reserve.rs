//! A file that holds some of Postgres's disk back, and is deleted when something else has filled all the rest.
//!
//! The store refuses writes long before that, but it cannot keep containers or other programs from the disk.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};
use troupe_store::Disk;

use crate::directory::DataDirectory;
use crate::servers::postgres;

const MAX_BYTES: i64 = 64 << 20;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub fn file(directory: &DataDirectory) -> PathBuf {
    directory.join(postgres::HOME).join("reserve")
}

/// Gives the room up if it is needed, and takes it again once there is plenty.
pub fn adjust(file: &Path) -> io::Result<()> {
    let disk = Disk::at(file.parent().unwrap_or(file))?;
    let size = (disk.reserve() / 2).min(MAX_BYTES);
    let is_held = file.exists();
    if is_held && disk.free < size / 2 {
        tracing::warn!("the disk is full, so the room that was held back goes to Postgres");
        fs::remove_file(file)?;
    } else if !is_held && disk.free > 2 * disk.reserve() + size {
        let created = File::options().write(true).create_new(true).mode(0o600).open(file)?;
        // A file system that cannot hold room back, such as ZFS, keeps the empty file and is not asked again.
        fallocate(created, FallocateFlags::empty(), 0, size.unsigned_abs())?;
    }
    Ok(())
}

pub async fn keep(file: PathBuf) -> io::Result<Infallible> {
    loop {
        if let Err(error) = adjust(&file) {
            tracing::debug!(%error, "no room is held back on the disk");
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
