//! Chooses which waiting commits share the next transaction.

use std::collections::{HashSet, VecDeque};

use troupe_model::Key;
use troupe_model::store::Commit;

const MOST_COMMITS: usize = 512;
/// A batch is closed once its bodies reach this size. With one more of the largest, it still fits a NATS message.
const ENOUGH_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Touched<'a> {
    written: HashSet<&'a Key>,
    guarded: HashSet<&'a Key>,
    claims: HashSet<&'a str>,
}

impl<'a> Touched<'a> {
    /// Notes what `commit` touches, and says whether it is independent of all that came before.
    fn add(&mut self, commit: &'a Commit) -> bool {
        let written = || commit.writes.iter().map(|write| &write.over.key);
        let guarded = || commit.guards.iter().map(|guard| &guard.key);
        let claims = || commit.claims.iter().chain(&commit.releases).map(String::as_str);
        let clashes = written().any(|key| self.written.contains(key) || self.guarded.contains(key))
            || guarded().any(|key| self.written.contains(key))
            || claims().any(|claim| self.claims.contains(claim));
        self.written.extend(written());
        self.guarded.extend(guarded());
        self.claims.extend(claims());
        !clashes
    }
}

/// Takes from `waiting` commits that are independent of each other, the oldest always among them.
///
/// One that must wait also holds back those behind it that it clashes with, so none is overtaken for ever.
pub fn take<T>(waiting: &mut VecDeque<(Commit, T)>) -> Vec<(Commit, T)> {
    let (mut touched, mut bytes) = (Touched::default(), 0);
    let mut chosen = Vec::new();
    for (commit, _) in waiting.iter().take(MOST_COMMITS) {
        if bytes >= ENOUGH_BYTES {
            break;
        }
        let independent = touched.add(commit);
        if independent {
            bytes += commit.writes.iter().filter_map(|write| write.body.as_deref()).map(str::len).sum::<usize>();
        }
        chosen.push(independent);
    }
    let mut batch = Vec::with_capacity(chosen.len());
    let mut deferred = Vec::new();
    for (entry, chosen) in waiting.drain(..chosen.len()).zip(chosen) {
        if chosen { &mut batch } else { &mut deferred }.push(entry);
    }
    deferred.into_iter().rev().for_each(|entry| waiting.push_front(entry));
    batch
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use troupe_model::Resource;
    use troupe_model::store::{Guard, Origin, Write};

    use super::*;

    /// The key written, the key guarded, and the claim.
    type Shape = (u8, u8, Option<u8>);

    fn commit((written, guarded, claim): Shape) -> Commit {
        let guard = |name: u8| Guard { key: Resource::new("", "things").key("", &name.to_string()), revision: None };
        Commit {
            id: uuid::Uuid::nil(),
            origin: Origin::default(),
            writes: vec![Write { over: guard(written), body: Some("{}".into()) }],
            guards: vec![guard(guarded)],
            claims: claim.iter().map(u8::to_string).collect(),
            releases: Vec::new(),
        }
    }

    fn batches(shapes: &[Shape]) -> Vec<Vec<usize>> {
        let mut waiting = shapes.iter().map(|shape| commit(*shape)).zip(0..).collect();
        let next = || Some(take(&mut waiting).into_iter().map(|(_, index)| index).collect::<Vec<_>>());
        std::iter::from_fn(next).take_while(|batch| !batch.is_empty()).collect()
    }

    #[test]
    fn creates_that_guard_one_namespace_share_a_batch_until_it_is_written() {
        let shapes = [(1, 0, None), (2, 0, None), (0, 9, None), (3, 0, None), (4, 9, None)];
        assert_eq!(batches(&shapes), [vec![0, 1, 4], vec![2], vec![3]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn commits_that_clash_go_in_separate_batches_in_their_order(
            shapes in prop::collection::vec((0..12u8, 0..12u8, prop::option::of(0..4u8)), 0..40),
        ) {
            let batches = batches(&shapes);
            prop_assert_eq!(batches.concat().len(), shapes.len());
            let batch_of = |index| batches.iter().position(|batch| batch.contains(&index)).unwrap();
            for (later, b) in shapes.iter().enumerate() {
                for (earlier, a) in shapes[..later].iter().enumerate() {
                    let clash = a.0 == b.0 || a.0 == b.1 || a.1 == b.0 || (a.2.is_some() && a.2 == b.2);
                    prop_assert!(!clash || batch_of(earlier) < batch_of(later));
                }
            }
        }
    }
}
