//! The disk below Troupe's own Postgres. Postgres stops when that is full, so writes are refused well before.

use std::io;
use std::path::Path;

use troupe_model::store::{Commit, StoreError, Write};
use troupe_model::{Object, Revision};

const MAX_RESERVE: i64 = 256 << 20;
/// The log, the history and Postgres's WAL each take at most one part in this many of the room that there is.
const PARTS: i64 = 8;

/// In bytes. The blocks that a file system keeps for root do not count as free.
#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub total: i64,
    pub free: i64,
}

impl Disk {
    pub fn at(path: &Path) -> io::Result<Self> {
        let found = nix::sys::statvfs::statvfs(path)?;
        let bytes = |blocks: u64| blocks.saturating_mul(found.fragment_size()).try_into().unwrap_or(i64::MAX);
        Ok(Self { total: bytes(found.blocks()), free: bytes(found.blocks_available()) })
    }

    /// What is kept free for the writes that cannot wait.
    pub fn reserve(self) -> i64 {
        (self.total / PARTS).min(MAX_RESERVE)
    }

    pub fn is_full(self) -> bool {
        self.free < self.reserve()
    }

    /// How large one of the growing parts may be, when they take `used` together.
    pub fn share(self, used: i64) -> i64 {
        self.free.saturating_add(used) / PARTS
    }

    /// Lets a full disk take only what frees room, or keeps running pods as they are.
    pub(crate) fn admit(self, commit: &Commit) -> Result<(), StoreError> {
        if !self.is_full() || commit.is_heartbeat() {
            return Ok(());
        }
        let is_actor = troupe_model::history::is_actor(&commit.origin.author);
        let is_essential = |Write { over, body }: &Write| {
            body.as_ref().is_none_or(|body| {
                let is_deleting =
                    || Object::new(over.key.clone(), Revision::default(), body.clone()).meta.is_deleting();
                over.revision.is_some() && (is_actor || is_deleting())
            })
        };
        if commit.writes.iter().all(is_essential) {
            return Ok(());
        }
        let free = self.free >> 20;
        let reserve = self.reserve() >> 20;
        Err(StoreError::DiskFull(format!(
            "the control plane has {free} MiB free, and keeps {reserve} MiB in reserve. Reads and deletions still work"
        )))
    }
}

#[cfg(test)]
mod tests {
    use troupe_model::Resource;
    use troupe_model::store::{Guard, Origin};

    use super::*;

    #[test]
    fn a_full_disk_takes_only_what_cannot_wait() {
        const PLAIN: Option<&str> = Some(r#"{"metadata":{"uid":"u"}}"#);
        const DELETING: Option<&str> = Some(r#"{"metadata":{"uid":"u","deletionTimestamp":"2030-01-01T00:00:00Z"}}"#);
        let pods = Resource::new("", "pods");
        let leases = Resource::new("coordination.k8s.io", "leases");
        for (author, resource, exists, body, is_taken) in [
            ("alice", &pods, false, PLAIN, false),
            ("alice", &pods, true, PLAIN, false),
            ("alice", &pods, true, DELETING, true),
            ("alice", &pods, true, None, true),
            ("alice", &leases, false, PLAIN, true),
            ("system:node:a", &pods, true, PLAIN, true),
            ("system:troupe:job-controller", &pods, false, PLAIN, false),
        ] {
            let over = Guard { key: resource.key("default", "a"), revision: exists.then_some(Revision(1)) };
            let commit = Commit {
                id: uuid::Uuid::nil(),
                origin: Origin { author: author.into(), ..Origin::default() },
                writes: vec![Write { over, body: body.map(Into::into) }],
                guards: Vec::new(),
                reservations: Vec::new(),
                releases: Vec::new(),
            };
            let admits = |free| Disk { total: 800, free }.admit(&commit).is_ok();
            assert_eq!([admits(99), admits(100)], [is_taken, true], "{commit:?}");
        }
    }
}
