//! The machine itself: its size, its cgroups, its mounts, and where the kubelet keeps things on it.

mod cgroup_usage;
mod cgroups;
mod directory_watch;
mod layout;
mod log_links;
mod machine;
pub mod mounts;
mod network;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::process::Command;

pub use self::cgroup_usage::{CgroupDetails, CgroupUsage};
pub use self::cgroups::{Cgroup, CgroupLimits, Cgroups};
pub use self::directory_watch::DirectoryWatch;
pub use self::layout::Layout;
pub use self::machine::{ARCHITECTURE, FileSystem, Machine, Supply};
pub use self::network::{Interface, Traffic};
use crate::Settings;
use crate::error::{At, Error, Result};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(1800);

/// The node, as far as nothing about it changes while the kubelet runs.
pub struct Host {
    pub settings: Settings,
    pub layout: Layout,
    pub machine: Machine,
    pub cgroups: Cgroups,
}

pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Runs a binary to its end. If it fails, the error is its last word.
pub async fn run(command: &mut Command) -> Result<()> {
    output(command).await.map(drop)
}

/// [`run`], for what the binary prints.
pub async fn output(command: &mut Command) -> Result<String> {
    let binary = PathBuf::from(command.as_std().get_program());
    let output = tokio::time::timeout(COMMAND_TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output());
    let output = output.await.at(&binary)?.at(&binary)?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let last = complaint.lines().next_back().map_or_else(|| output.status.to_string(), str::to_owned);
    Err(io::Error::other(last)).at(binary)
}

/// Does file work where it stalls no other task.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::refused)?
}

/// For an operation that has nothing to do if its file is not there.
pub fn unless_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

/// What is in `directory`, or nothing if there is no such directory.
pub fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    unless_absent(fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()))
        .at(directory)
}

pub fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Makes `file` hold `content`, such that no reader sees a part of it, even after a power cut.
pub fn replace_file(file: &Path, content: &[u8]) -> Result<()> {
    if fs::read(file).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let draft = file.with_extension("new");
    fs::write(&draft, content).and_then(|()| sync(&draft)).and_then(|()| fs::rename(&draft, file)).at(file)?;
    file.parent().map_or(Ok(()), sync).at(file)
}

/// Waits until a file, or a directory's list of names, is on disk.
pub fn sync(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

/// Whether this process has CAP_SYS_RESOURCE, with which it may lower OOM scores and use a disk's reserved blocks.
pub fn may_exceed_limits() -> bool {
    use rustix::thread::{CapabilitySet, capabilities};
    capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_RESOURCE))
}

/// What an earlier run of the kubelet left with [`write_record`].
pub fn read_record<T: Default + DeserializeOwned>(file: &Path) -> Result<T> {
    let text = unless_absent(fs::read(file)).at(file)?;
    if text.is_empty() { Ok(T::default()) } else { serde_json::from_slice(&text).at(file) }
}

pub fn write_record(file: &Path, record: &impl Serialize) -> Result<()> {
    replace_file(file, &serde_json::to_vec(record).at(file)?)
}

/// The bytes that the files below `directory` take on its own file system. Files come and go meanwhile, so it is an estimate.
pub fn disk_usage(directory: &Path) -> i64 {
    let Ok(top) = fs::symlink_metadata(directory) else { return 0 };
    let mut bytes = 0u64;
    let mut directories = vec![directory.to_owned()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let Some(file) = entry.metadata().ok().filter(|file| file.dev() == top.dev()) else { continue };
            bytes = bytes.saturating_add(file.blocks().saturating_mul(512));
            directories.extend(file.is_dir().then(|| entry.path()));
        }
    }
    signed(bytes)
}

pub fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

/// The number after `name` in a file of the kernel's, such as `meminfo` or `memory.stat`.
fn figure(table: &str, name: &str) -> Option<i64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|first| *first == name).and(words.next())?.parse().ok()
    })
}
