//! Copies the log to the history and keeps both within their bounds, in steps small enough that none can time out
//! however large the backlog is.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use troupe_model::Revision;
use troupe_model::store::{ReadCompactionLag, StoreError};

use crate::Store;
use crate::database::answer;

/// The effort of one step: this many changes, or fewer if they are large. Commits share the disk with it, and wait.
pub const STEP: i64 = 500;
/// Under heavy load the window is shorter than its setting: no more changes than this are kept.
const MOST_KEPT: i64 = 500_000;

pub async fn lag((store, window): (Store, Duration), _: ReadCompactionLag) -> Result<f64, StoreError> {
    let query = sqlx::query_scalar(
        "SELECT greatest(0, extract(epoch FROM now() - (
             SELECT at FROM troupe.changes WHERE revision > log.revision ORDER BY revision LIMIT 1))::float8 - $1)
         FROM troupe.horizon log",
    );
    answer(query.bind(window.as_secs_f64()).fetch_one(&store.database.reads)).await
}

pub async fn run(store: &Store, window: Duration) -> Result<Infallible, StoreError> {
    let (pool, cache, retention) = (&store.database.reads, &store.stage.cache, store.limits.history_retention);
    let pause = (window.min(retention) / 4).clamp(Duration::from_millis(100), Duration::from_secs(30));
    loop {
        let steps = [
            sqlx::query_scalar("SELECT troupe.archive($1)"),
            (sqlx::query_scalar("SELECT troupe.compact($1 * interval '1 s', $2, $3)").bind(window.as_secs_f64()))
                .bind(MOST_KEPT),
            (sqlx::query_scalar("SELECT troupe.prune($1 * interval '1 s', $2, $3)").bind(retention.as_secs_f64()))
                .bind(store.limits.history_size),
        ];
        let mut behind = false;
        for step in steps {
            let spent: i64 = answer(step.bind(STEP).fetch_one(pool)).await?;
            behind |= spent >= STEP;
        }
        if behind {
            continue;
        }

        let next = sqlx::query_as(
            "SELECT marks.archived, extract(epoch FROM least(
                 (SELECT at FROM troupe.changes WHERE revision > log.revision ORDER BY revision LIMIT 1)
                     + $1 * interval '1 s',
                 (SELECT at FROM troupe.history WHERE revision > marks.horizon ORDER BY revision LIMIT 1)
                     + $2 * interval '1 s') - now())::float8
             FROM troupe.history_marks marks, troupe.horizon log",
        );
        let (archived, due_in): (i64, Option<f64>) =
            answer(next.bind(window.as_secs_f64()).bind(retention.as_secs_f64()).fetch_one(pool)).await?;
        let due_in = due_in.map_or(Duration::MAX, |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        // A whole step is taken at once. Less waits for more to join it, and nothing at all wakes nobody.
        let some_work = async {
            let _ = timeout(due_in, cache.reaches(Revision(archived + 1))).await;
            sleep(pause).await;
        };
        tokio::select! {
            _ = cache.reaches(Revision(archived + STEP)) => {}
            () = some_work => {}
        }
    }
}
