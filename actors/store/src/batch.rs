//! Chooses which waiting commits share the next transaction.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use troupe_model::Key;
use troupe_model::store::Commit;

const MAX_COMMITS: usize = 512;
/// A batch is closed once its bodies reach this size. With one more of the largest, it still fits a NATS message.
const ENOUGH_BYTES: usize = 1 << 20;
/// Among more commits than this, a heartbeat would wait longer than a transaction of its own takes.
const CROWD: usize = 8;
/// A heartbeat waits for the batch that is under way, so for [`CALM_AFTER`] after each, a batch has only as many
/// commits as should take this long. On a slow disk that is never fewer than [`MIN_AMONG_HEARTBEATS`].
const BATCH_TIME_AMONG_HEARTBEATS: Duration = Duration::from_millis(25);
const MIN_AMONG_HEARTBEATS: usize = 32;
const CALM_AFTER: Duration = Duration::from_millis(100);

/// Keeps the writes of Leases from waiting behind the rest: when they are late, healthy nodes are taken for dead.
#[derive(Default)]
pub struct Batcher {
    last_heartbeat: Option<Instant>,
    /// At the pace of the last batch that was not small.
    fits_among_heartbeats: usize,
}

impl Batcher {
    /// Learns how long a batch of so many commits took.
    pub fn observe(&mut self, commits: usize, took: Duration) {
        if commits >= MIN_AMONG_HEARTBEATS {
            self.fits_among_heartbeats = (commits as f64 * BATCH_TIME_AMONG_HEARTBEATS.div_duration_f64(took)) as usize;
        }
    }

    /// The next batches, in order. The oldest commit is always in one, so heartbeats cannot crowd the rest out.
    pub fn take_round<T>(&mut self, waiting: &mut VecDeque<(Commit, T)>, now: Instant) -> VecDeque<Vec<(Commit, T)>> {
        let is_heartbeat = |(commit, _): &(Commit, T)| commit.is_heartbeat();
        let heartbeats = waiting.iter().filter(|entry| is_heartbeat(entry)).count();
        if heartbeats > 0 {
            self.last_heartbeat = Some(now);
        }
        if waiting.len() - heartbeats <= CROWD || self.last_heartbeat.is_none_or(|last| now > last + CALM_AFTER) {
            return [take(waiting, MAX_COMMITS)].into();
        }
        let (mut heartbeats, mut others): (VecDeque<_>, _) = waiting.drain(..).partition(is_heartbeat);
        let most = self.fits_among_heartbeats.clamp(MIN_AMONG_HEARTBEATS, MAX_COMMITS);
        let round = [take(&mut heartbeats, MAX_COMMITS), take(&mut others, most)];
        waiting.extend(heartbeats.into_iter().chain(others));
        round.into_iter().filter(|batch| !batch.is_empty()).collect()
    }
}

#[derive(Default)]
struct Touched<'a> {
    written: HashSet<&'a Key>,
    guarded: HashSet<&'a Key>,
    reservations: HashSet<&'a str>,
}

impl<'a> Touched<'a> {
    /// Notes what `commit` touches, and says whether it is independent of all that came before.
    fn add(&mut self, commit: &'a Commit) -> bool {
        let written = || commit.writes.iter().map(|write| &write.over.key);
        let guarded = || commit.guards.iter().map(|guard| &guard.key);
        let reservations = || commit.reservations.iter().chain(&commit.releases).map(String::as_str);
        let clashes = written().any(|key| self.written.contains(key) || self.guarded.contains(key))
            || guarded().any(|key| self.written.contains(key))
            || reservations().any(|reservation| self.reservations.contains(reservation));
        self.written.extend(written());
        self.guarded.extend(guarded());
        self.reservations.extend(reservations());
        !clashes
    }
}

/// Takes from `waiting` commits that are independent of each other, the oldest always among them.
///
/// One that must wait also holds back those behind it that it clashes with, so none is overtaken for ever.
fn take<T>(waiting: &mut VecDeque<(Commit, T)>, most: usize) -> Vec<(Commit, T)> {
    let mut touched = Touched::default();
    let mut bytes = 0;
    let mut chosen = Vec::new();
    for (commit, _) in waiting.iter().take(most) {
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

    const LEASES: Resource = Resource::fixed("coordination.k8s.io", "leases");

    /// The key written, the key guarded, and the reservation.
    type Shape = (u8, u8, Option<u8>);

    fn commit((written, guarded, reservation): Shape) -> Commit {
        let guard = |name: u8| Guard { key: Resource::new("", "things").key("", &name.to_string()), revision: None };
        Commit {
            id: uuid::Uuid::nil(),
            origin: Origin::default(),
            writes: vec![Write { over: guard(written), body: Some("{}".into()) }],
            guards: vec![guard(guarded)],
            reservations: reservation.iter().map(u8::to_string).collect(),
            releases: Vec::new(),
        }
    }

    fn batches(shapes: &[Shape]) -> Vec<Vec<usize>> {
        let mut waiting = shapes.iter().map(|shape| commit(*shape)).zip(0..).collect();
        let next = || Some(take(&mut waiting, MAX_COMMITS).into_iter().map(|(_, index)| index).collect::<Vec<_>>());
        std::iter::from_fn(next).take_while(|batch| !batch.is_empty()).collect()
    }

    #[test]
    fn creates_that_guard_one_namespace_share_a_batch_until_it_is_written() {
        let shapes = [(1, 0, None), (2, 0, None), (0, 9, None), (3, 0, None), (4, 9, None)];
        assert_eq!(batches(&shapes), [vec![0, 1, 4], vec![2], vec![3]]);
    }

    #[test]
    fn heartbeats_go_ahead_of_a_crowd_and_keep_its_batches_small_for_a_while() {
        let mut batcher = Batcher::default();
        let began = Instant::now();
        let mut round = |milliseconds, others: u8, leases: &[&str]| {
            let renewal = |name: &&str| {
                let mut renewal = commit((0, 0, None));
                renewal.writes[0].over.key = LEASES.key("kube-node-lease", name);
                (renewal, 'h')
            };
            let others = (1..=others).map(|key| (commit((key, 0, None)), 'o'));
            let mut waiting = others.chain(leases.iter().map(renewal)).collect();
            let round = batcher.take_round(&mut waiting, began + Duration::from_millis(milliseconds));
            (Vec::from_iter(round.iter().map(|batch| (batch[0].1, batch.len()))), waiting.len())
        };
        assert_eq!(round(0, 100, &[]), (vec![('o', 100)], 0));
        assert_eq!(round(0, 8, &["a", "b"]), (vec![('o', 10)], 0), "a few share their batch");
        assert_eq!(round(0, 100, &["a", "b"]), (vec![('h', 2), ('o', 32)], 68));
        assert_eq!(round(0, 9, &["a", "a"]), (vec![('h', 1), ('o', 9)], 1), "two writes of one Lease clash");
        assert_eq!(round(100, 100, &[]), (vec![('o', 32)], 68));
        assert_eq!(round(101, 100, &[]), (vec![('o', 100)], 0));
    }

    #[test]
    fn among_heartbeats_a_batch_is_as_large_as_the_disk_is_quick() {
        // How long 100 commits took, and how many the next batch then has.
        for (milliseconds, expected) in [(1, 200), (25, 100), (50, 50), (5000, 32)] {
            let now = Instant::now();
            let mut batcher = Batcher { last_heartbeat: Some(now), ..Batcher::default() };
            batcher.observe(100, Duration::from_millis(milliseconds));
            let mut waiting = (1..=200).map(|key| (commit((key, 0, None)), ())).collect();
            assert_eq!(batcher.take_round(&mut waiting, now)[0].len(), expected);
        }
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
