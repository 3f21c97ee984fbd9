//! What a long-running process asks of the kernel for itself. Its servers inherit both, and containers the first.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// No more than this, since some programs close or allocate for every descriptor that they might have.
const OPEN_FILES: u64 = 1 << 20;
/// The last before those that are never killed, and ahead of any pod's.
const OOM_SCORE: &str = "-999";

/// Takes as much as the host allows.
pub fn raise() {
    let set = |files| setrlimit(Resource::RLIMIT_NOFILE, files, files);
    if let Err(error) = set(OPEN_FILES).or_else(|_| set(getrlimit(Resource::RLIMIT_NOFILE)?.1)) {
        tracing::warn!(%error, "the limit of open files stays as it was");
    }
    if let Err(error) = std::fs::write("/proc/self/oom_score_adj", OOM_SCORE) {
        tracing::debug!(%error, "this process may be killed before pods when memory runs out");
    }
}

/// How many files another process may open.
pub fn open_files_of(process: u32) -> Option<u64> {
    let limits = std::fs::read_to_string(format!("/proc/{process}/limits")).ok()?;
    limits.lines().find_map(|line| line.strip_prefix("Max open files"))?.split_whitespace().next()?.parse().ok()
}
