//! The two ways that the API writes a moment.

use jiff::Timestamp;

/// `2024-05-06T07:08:09Z`, as in `creationTimestamp`.
pub fn seconds(moment: Timestamp) -> String {
    format!("{moment:.0}")
}

/// `2024-05-06T07:08:09.123456Z`, as in a Lease's `renewTime`.
pub fn microseconds(moment: Timestamp) -> String {
    format!("{moment:.6}")
}

/// `moment` plus `seconds`, stopping at the ends of time: the number often comes from a user.
pub fn after(moment: Timestamp, seconds: i64) -> Timestamp {
    let bound = if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
    moment.checked_add(jiff::SignedDuration::from_secs(seconds)).unwrap_or(bound)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_are_cut_and_sums_saturate() {
        let moment: Timestamp = "2024-05-06T07:08:09.9999999Z".parse().unwrap();
        assert_eq!(seconds(moment), "2024-05-06T07:08:09Z");
        assert_eq!(microseconds(moment), "2024-05-06T07:08:09.999999Z");
        assert_eq!(after(moment, i64::MAX), Timestamp::MAX);
    }
}
