//! How many bytes the log holds, and where to cut it so that it holds fewer. Commits pay nothing for this count.

use std::collections::VecDeque;

use troupe_model::store::StoreError;

use crate::database::{Pool, answer};

const STRETCH_BYTES: i64 = 1 << 20;
const ROWS_AT_ONCE: i64 = 20_000;

/// The log as stretches, the oldest first: the last revision of each, and its size before compression.
#[derive(Default)]
pub struct Ledger {
    stretches: VecDeque<(i64, i64)>,
    counted_to: i64,
}

impl Ledger {
    /// Counts some of what has been written since the last time, and gives its size.
    pub async fn count(&mut self, pool: &Pool) -> Result<i64, StoreError> {
        let query = sqlx::query_as(
            "SELECT max(revision), sum(size)::bigint FROM (
                 SELECT *, (sum(size) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING))::bigint / $3 AS stretch FROM (
                     SELECT revision, troupe.size(body) + coalesce(octet_length(previous_body), 0) AS size
                     FROM troupe.changes WHERE revision > $1 ORDER BY revision LIMIT $2) next
             ) sized GROUP BY stretch ORDER BY stretch",
        );
        let new: Vec<(i64, i64)> =
            answer(query.bind(self.counted_to).bind(ROWS_AT_ONCE).bind(STRETCH_BYTES).fetch_all(pool)).await?;
        new.iter().for_each(|(revision, bytes)| self.add(*revision, *bytes));
        Ok(new.iter().map(|(_, bytes)| bytes).sum())
    }

    fn add(&mut self, revision: i64, bytes: i64) {
        match self.stretches.back_mut() {
            Some(last) if last.1 + bytes <= STRETCH_BYTES => *last = (revision, last.1 + bytes),
            _ => self.stretches.push_back((revision, bytes)),
        }
        self.counted_to = revision;
    }

    pub fn forget_up_to(&mut self, horizon: i64) {
        self.stretches.retain(|(revision, _)| *revision > horizon);
    }

    pub fn bytes(&self) -> i64 {
        self.stretches.iter().map(|(_, bytes)| bytes).sum()
    }

    /// The revision up to which the log must go in order to hold at most `bound`.
    pub fn horizon_for(&self, bound: i64) -> i64 {
        let mut kept = 0;
        let mut newest_first = self.stretches.iter().rev();
        let first_over = newest_first.find(|(_, bytes)| {
            kept += bytes;
            kept > bound
        });
        first_over.map_or(0, |(revision, _)| *revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_stretches_go_until_the_rest_fits() {
        let mut ledger = Ledger::default();
        (1..=8).for_each(|revision| ledger.add(revision, STRETCH_BYTES / 2));
        assert_eq!([4, 3, 1, 0].map(|stretches| ledger.horizon_for(stretches * STRETCH_BYTES)), [0, 2, 6, 8]);
        ledger.forget_up_to(5);
        assert_eq!(ledger.bytes(), 2 * STRETCH_BYTES);
    }
}
