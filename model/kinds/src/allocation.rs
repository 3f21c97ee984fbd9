//! Values that only one object in the cluster may hold: ClusterIPs, node ports and pod CIDRs.
//!
//! What is free is read from the snapshot. The commit reserves it, so of two requests that choose alike, one is decided
//! again.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use serde_json::Value;
use troupe_model::{FieldError, Key, Snapshot};

pub struct Allocation {
    /// The store's names for the values that an object holds.
    pub reservations: fn(&Value) -> BTreeSet<String>,
    /// Fills in what the object leaves to the server, and refuses what it asks for and cannot have.
    pub allocate: fn(&Allocator, &mut Value) -> Result<(), AllocationError>,
}

/// The circumstances of one object's allocation.
pub struct Allocator<'a> {
    pub cluster: &'a Snapshot,
    pub key: &'a Key,
    /// `null` on a create.
    pub old: &'a Value,
    pub service_cidr: Ipv4Net,
    pub dry_run: bool,
    pub entropy: &'a dyn Fn() -> u32,
}

#[derive(Debug, thiserror::Error)]
pub enum AllocationError {
    #[error("{0}")]
    Invalid(FieldError),
    #[error("failed to allocate a {0}: range is full")]
    Full(&'static str),
}

/// A range of numbers, and which of them are taken.
pub(crate) struct NumberPool<'a> {
    pub range: RangeInclusive<u32>,
    /// How many at the low end are given out last.
    pub reserved: u32,
    /// By this request.
    pub taken: HashSet<u32>,
    pub is_anothers: Box<dyn Fn(u32) -> bool + 'a>,
}

impl NumberPool<'_> {
    /// Takes a number if it is free, whether or not it is in the range.
    pub fn take_if_free(&mut self, number: u32) -> bool {
        !(self.is_anothers)(number) && self.taken.insert(number)
    }

    pub fn take(&mut self, wanted: u32) -> Result<(), Unavailable> {
        match self.range.contains(&wanted) {
            false => Err(Unavailable::OutOfRange),
            true if self.take_if_free(wanted) => Ok(()),
            true => Err(Unavailable::Taken),
        }
    }

    /// Starts from a place that `entropy` chooses, so that concurrent requests seldom choose alike.
    pub fn take_any(&mut self, entropy: u32) -> Option<u32> {
        let first = *self.range.start();
        let last = *self.range.end();
        let open = (first + self.reserved).min(last);
        let start = open + entropy % (last - open + 1);
        (start..=last).chain(open..start).chain(first..open).find(|candidate| self.take_if_free(*candidate))
    }
}

pub(crate) enum Unavailable {
    OutOfRange,
    Taken,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_gives_each_number_once_and_the_reserved_ones_last() {
        let mut pool =
            NumberPool { is_anothers: Box::new(|_| false), range: 1..=6, reserved: 2, taken: HashSet::from([4]) };
        assert_eq!(std::iter::from_fn(|| pool.take_any(2)).collect::<Vec<_>>(), [5, 6, 3, 1, 2]);
    }
}
