//! Which keys need work, and when. It reads no clock, so tests choose the time.
//!
//! Requests for a key merge, so memory is bounded by the number of keys, and a key never runs twice at once.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;
use troupe_model::Revision;

use crate::Backoff;

/// A key's place among the timers. The number keeps two equal instants apart.
type Timer = (Instant, u64);

pub struct WorkQueue<K> {
    backoff: Backoff,
    entries: HashMap<K, QueueEntry>,
    ready: VecDeque<K>,
    timers: BTreeMap<Timer, K>,
    timers_set: u64,
}

#[derive(Default)]
struct QueueEntry {
    /// Among the ready keys, or to join them when its run ends.
    dirty: bool,
    running: bool,
    cause: Option<Revision>,
    failures: u32,
    timer: Option<Timer>,
}

#[derive(Debug, PartialEq)]
pub struct Job<K> {
    pub key: K,
    pub cause: Option<Revision>,
    pub failures: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Done { again_after: Option<Duration> },
    Failed,
}

impl<K: Clone + Eq + Hash> WorkQueue<K> {
    pub fn new(backoff: Backoff) -> Self {
        Self { backoff, entries: HashMap::new(), ready: VecDeque::new(), timers: BTreeMap::new(), timers_set: 0 }
    }

    /// Asks for a run of `key` as soon as may be, even if it is backing off: something has changed.
    pub fn mark(&mut self, key: K, cause: Option<Revision>) {
        let entry = self.entries.entry(key.clone()).or_default();
        entry.cause = entry.cause.max(cause);
        if let Some(timer) = entry.timer.take() {
            self.timers.remove(&timer);
        }
        if !std::mem::replace(&mut entry.dirty, true) && !entry.running {
            self.ready.push_back(key);
        }
    }

    /// Takes the key that has waited longest.
    pub fn start(&mut self, now: Instant) -> Option<Job<K>> {
        while let Some(due) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let key = due.remove();
            self.mark(key, None);
        }
        let key = self.ready.pop_front()?;
        let entry = self.entries.get_mut(&key)?;
        entry.dirty = false;
        entry.running = true;
        Some(Job { key, cause: entry.cause, failures: entry.failures })
    }

    pub fn finish(&mut self, key: K, ending: Ending, now: Instant) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        entry.running = false;
        let wait;
        (entry.failures, wait) = match ending {
            Ending::Done { again_after } => (0, again_after),
            Ending::Failed => {
                (entry.failures.saturating_add(1), Some(self.backoff.after(entry.failures.saturating_add(1))))
            }
        };
        if entry.dirty {
            self.ready.push_back(key);
        } else if let Some(due) = wait.and_then(|wait| now.checked_add(wait)) {
            self.timers_set += 1;
            entry.timer = Some((due, self.timers_set));
            self.timers.insert((due, self.timers_set), key);
        } else {
            self.entries.remove(&key);
        }
    }

    /// How many keys are ready.
    pub fn depth(&self) -> usize {
        self.ready.len()
    }

    /// When the next timer falls due.
    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|((due, _), _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const DONE: Ending = Ending::Done { again_after: None };

    fn queue() -> WorkQueue<u8> {
        WorkQueue::new(Backoff { first: SECOND, max: SECOND * 60 })
    }

    #[test]
    fn marks_merge_and_keep_the_latest_cause() {
        let mut queue = queue();
        let now = Instant::now();
        queue.mark(1, Some(Revision(7)));
        queue.mark(1, Some(Revision(5)));
        assert_eq!(queue.start(now), Some(Job { key: 1, cause: Some(Revision(7)), failures: 0 }));
        assert_eq!(queue.start(now), None);
    }

    #[test]
    fn failures_back_off_until_something_changes_or_a_run_succeeds() {
        let mut queue = queue();
        let mut now = Instant::now();
        queue.mark(1, None);
        for (failures, wait) in [(0, 1), (1, 2), (2, 4)] {
            assert_eq!(queue.start(now).unwrap().failures, failures);
            queue.finish(1, Ending::Failed, now);
            assert_eq!((queue.start(now), queue.next_due()), (None, Some(now + SECOND * wait)));
            now += SECOND * wait;
        }
        queue.mark(1, None);
        assert_eq!((queue.next_due(), queue.start(now - SECOND).unwrap().failures), (None, 3));
        queue.finish(1, Ending::Done { again_after: Some(SECOND) }, now);
        assert_eq!(queue.start(now + SECOND).unwrap().failures, 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn no_mark_is_lost_and_no_key_runs_twice_at_once(steps in prop::collection::vec((0..4u8, 0..5u8), 0..200)) {
            let mut queue = queue();
            let mut now = Instant::now();
            let mut owed = HashSet::new();
            let mut running = HashSet::new();
            let drain = (0..12).flat_map(|_| (0..5).flat_map(|key| [(1, key), (2, key)]));
            for (step, key) in steps.into_iter().chain(drain) {
                now += SECOND * 10;
                match step {
                    0 => {
                        queue.mark(key, None);
                        owed.insert(key);
                    }
                    1 => if let Some(job) = queue.start(now) {
                        prop_assert!(running.insert(job.key) && owed.remove(&job.key));
                    },
                    2 if running.remove(&key) => queue.finish(key, DONE, now),
                    3 if running.remove(&key) => {
                        queue.finish(key, Ending::Failed, now);
                        owed.insert(key);
                    }
                    _ => {}
                }
            }
            prop_assert!(owed.is_empty() && queue.entries.is_empty() && queue.timers.is_empty());
        }
    }
}
