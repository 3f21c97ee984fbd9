//! One process's part of work that all live replicas divide among themselves, shard by shard.

use troupe_model::store::{Fence, LeaseGrant, LeasePool};

pub struct Share(Vec<Option<Fence>>);

impl Share {
    pub(crate) fn of(pool: &LeasePool, grants: &[LeaseGrant]) -> Self {
        let fence = |shard| {
            let lease = format!("{}/{shard}", pool.name);
            grants.iter().map(|grant| &grant.fence).find(|fence| fence.lease == lease).cloned()
        };
        Self((0..pool.shards).map(fence).collect())
    }

    /// The fence for work on `key`, if its shard is this process's.
    pub fn fence(&self, key: &str) -> Option<&Fence> {
        // FNV-1a. It must never change: processes of two releases have to agree.
        let hash = key.bytes().fold(0x811c_9dc5, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        self.0.get((hash as usize).checked_rem(self.0.len())?)?.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use troupe_model::Revision;

    use super::*;

    #[test]
    fn a_key_stays_in_its_shard() {
        let grant = |lease: &str| LeaseGrant { fence: Fence { lease: lease.into(), epoch: 1 }, since: Revision(0) };
        let share =
            Share::of(&LeasePool { name: "work".into(), shards: 16 }, &["work/5", "work/12", "other/8"].map(grant));
        let leases = ["", "a", "foobar"].map(|key| share.fence(key).map(|fence| fence.lease.as_str()));
        assert_eq!(leases, [Some("work/5"), Some("work/12"), None]);
    }
}
