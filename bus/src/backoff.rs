//! Waits that double after each failure.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// For a server that is starting or restarting, and should be noticed soon after it is back.
    pub const RECONNECT: Self = Self { first: Duration::from_millis(5), max: Duration::from_secs(1) };

    /// How long to wait after `failures` failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest() {
        let waits = [1, 2, 3, 9, u32::MAX].map(|failures| Backoff::RECONNECT.after(failures).as_millis());
        assert_eq!(waits, [5, 10, 20, 1000, 1000]);
    }
}
