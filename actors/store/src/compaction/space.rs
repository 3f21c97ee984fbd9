//! Fits the log and the history to a small disk, and gets back the room that they have freed.

use std::time::Duration;

use sqlx::AssertSqlSafe;
use tokio::time::Instant;
use troupe_model::store::StoreError;

use crate::database::{Pool, answer};
use crate::{Disk, StoreLimits};

/// Enough for a write that is sent twice to be recognised.
const LOG_WHEN_FULL: i64 = 4 << 20;
const BETWEEN_REWRITES: Duration = Duration::from_secs(5);
/// A rewrite locks its table, so it has to give back at least this much.
const WORTH_A_REWRITE: i64 = 8 << 20;
/// Each with its large columns.
const TABLES: [(&str, &str); 4] = [
    ("troupe.changes", "coalesce(pg_column_size(body), 0) + coalesce(pg_column_size(previous_body), 0)"),
    ("troupe.history", "pg_column_size(body)"),
    ("troupe.bodies", "pg_column_size(body)"),
    ("troupe.objects", "pg_column_size(body)"),
];

/// In bytes, before compression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub log: i64,
    pub history: i64,
}

pub struct Space {
    limits: Sizes,
    pub bounds: Sizes,
    /// Bytes written since the last vacuum.
    unswept: i64,
    next_rewrite: Instant,
}

impl Space {
    pub fn new(limits: &StoreLimits) -> Self {
        let limits = Sizes { log: limits.log_size, history: limits.history_size };
        Self { limits, bounds: limits, unswept: 0, next_rewrite: Instant::now() }
    }

    /// The history only stops growing: someone else's files may fill a disk for a minute, and must not cost a week's past.
    pub fn fit(&mut self, disk: Disk, held: Sizes) {
        let share = disk.share(held.log + held.history);
        self.bounds = Sizes {
            log: self.limits.log.min(if disk.is_full() { LOG_WHEN_FULL } else { share }),
            history: self.limits.history.min(share.max(held.history.min(self.bounds.history))),
        };
    }

    /// Autovacuum comes once a minute, and a small disk can fill many times over in that.
    pub async fn sweep(&mut self, pool: &Pool, written: i64) -> Result<(), StoreError> {
        self.unswept += written;
        if self.bounds.log < self.limits.log && self.unswept > self.bounds.log / 4 {
            self.unswept = 0;
            run(pool, format!("VACUUM (SKIP_LOCKED) {}", TABLES.map(|(name, _)| name).join(", "))).await?;
        }
        Ok(())
    }

    /// A vacuum keeps free room inside its table. This hands it to the file system, and the WAL's with it.
    pub async fn give_back(&mut self, pool: &Pool, disk: Disk) -> Result<(), StoreError> {
        if Instant::now() < self.next_rewrite {
            return Ok(());
        }
        let began = Instant::now();
        run(pool, "CHECKPOINT".into()).await?;
        for (table, size) in TABLES {
            let query = format!(
                "SELECT pg_total_relation_size('{table}'), coalesce(sum({size} + 512), 0)::bigint FROM {table}"
            );
            let (taken, live): (i64, i64) = answer(sqlx::query_as(AssertSqlSafe(query)).fetch_one(pool)).await?;
            // The copy is written twice, once to the WAL.
            if taken - live > WORTH_A_REWRITE.max(live / 2) && 3 * live < disk.free {
                run(pool, format!("VACUUM (FULL, SKIP_LOCKED) {table}")).await?;
            }
        }
        self.next_rewrite = Instant::now() + BETWEEN_REWRITES.max(10 * began.elapsed());
        Ok(())
    }
}

async fn run(pool: &Pool, statement: String) -> Result<(), StoreError> {
    answer(sqlx::raw_sql(AssertSqlSafe(statement)).execute(pool)).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_fills_cuts_the_log_and_only_stops_the_history() {
        let mut space = Space::new(&StoreLimits::default());
        // What is free and what the history holds, and then the two bounds, all in MiB.
        for (free, history, expected) in [
            (50_000, 0, [1024, 1024]),
            (700, 100, [100, 100]),
            (300, 100, [50, 100]),
            (300, 108, [51, 100]),
            (0, 100, [4, 100]),
            (50_000, 100, [1024, 1024]),
        ] {
            space.fit(Disk { total: 100 << 30, free: free << 20 }, Sizes { log: 0, history: history << 20 });
            assert_eq!([space.bounds.log >> 20, space.bounds.history >> 20], expected, "{free} {history}");
        }
    }
}
