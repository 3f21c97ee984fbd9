//! What a worker has tried and failed at, and when it tries again.

use std::time::Duration;

use jiff::Timestamp;
use troupe_bus::Backoff;
use troupe_model::Event;

use super::worker::SyncPass;
use crate::lifecycle::Why;

const BACKOFFS: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(30) };

pub struct BackoffEntry {
    why: Why,
    failures: u32,
    retry_at: Timestamp,
}

impl SyncPass<'_> {
    /// Why `what` failed, if it is too soon to try it again.
    pub fn held_back(&mut self, what: &str) -> Option<Why> {
        let backoff = self.memory.backoffs.get(what).filter(|backoff| Timestamp::now() < backoff.retry_at)?;
        let why = backoff.why.clone();
        let retry_at = backoff.retry_at;
        self.again_at(retry_at);
        Some(why)
    }

    /// Notes that `what` failed, and tells users unless they have just been told the same.
    pub fn back_off(&mut self, what: &str, why: Why, event: Event) {
        if self.held_back(what).as_ref() == Some(&why) {
            return;
        }
        let failures = self.memory.backoffs.get(what).map_or(1, |backoff| backoff.failures.saturating_add(1));
        let retry_at = Timestamp::now().checked_add(BACKOFFS.after(failures)).unwrap_or(Timestamp::MAX);
        self.memory.backoffs.insert(what.into(), BackoffEntry { why, failures, retry_at });
        self.again_at(retry_at);
        self.notify(event);
    }

    pub fn overcome(&mut self, what: &str) {
        self.memory.backoffs.remove(what);
    }
}
