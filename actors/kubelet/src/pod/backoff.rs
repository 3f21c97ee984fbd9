//! What a worker has tried and failed at, and when it tries again.

use std::time::Duration;

use jiff::Timestamp;
use troupe_bus::Backoff;
use troupe_model::Notice;

use super::worker::Pass;
use crate::lifecycle::Why;

const SETBACKS: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };

pub struct Setback {
    why: Why,
    failures: u32,
    retry_at: Timestamp,
}

impl Pass<'_> {
    /// Why `what` failed, if it is too soon to try it again.
    pub fn held_back(&mut self, what: &str) -> Option<Why> {
        let setback = self.memory.setbacks.get(what).filter(|setback| Timestamp::now() < setback.retry_at)?;
        let (why, retry_at) = (setback.why.clone(), setback.retry_at);
        self.again_at(retry_at);
        Some(why)
    }

    /// Notes that `what` failed, and tells users unless they have just been told the same.
    pub fn set_back(&mut self, what: &str, why: Why, notice: Notice) {
        if self.held_back(what).as_ref() == Some(&why) {
            return;
        }
        let failures = self.memory.setbacks.get(what).map_or(1, |setback| setback.failures.saturating_add(1));
        let retry_at = Timestamp::now().checked_add(SETBACKS.after(failures)).unwrap_or(Timestamp::MAX);
        self.memory.setbacks.insert(what.into(), Setback { why, failures, retry_at });
        self.again_at(retry_at);
        self.notify(notice);
    }

    pub fn overcome(&mut self, what: &str) {
        self.memory.setbacks.remove(what);
    }
}
