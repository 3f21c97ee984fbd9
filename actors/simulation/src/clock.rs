//! Simulated time.

use std::time::{Duration, Instant};

use troupe_model::Timestamp;

#[derive(Clone, Copy)]
pub struct Clock {
    began_at: Timestamp,
    /// Work queues count in `Instant`s. Only differences from this one matter.
    origin: Instant,
    pub elapsed: Duration,
}

impl Clock {
    pub fn starting_at(began_at: Timestamp) -> Self {
        Self { began_at, origin: Instant::now(), elapsed: Duration::ZERO }
    }

    pub fn date(self) -> Timestamp {
        self.began_at + self.elapsed
    }

    pub(crate) fn instant(self) -> Instant {
        self.origin + self.elapsed
    }

    /// What `elapsed` will be at `instant`.
    pub(crate) fn elapsed_at(self, instant: Instant) -> Duration {
        instant - self.origin
    }
}
