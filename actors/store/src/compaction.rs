//! Copies the log to the history and keeps both within their bounds, in steps small enough that none can time out
//! however large the backlog is.

mod ledger;
mod space;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use troupe_model::Revision;
use troupe_model::request::Request;
use troupe_model::store::{ReadCompactionLag, StoreError};

use self::ledger::Ledger;
use self::space::{Sizes, Space};
use crate::Store;
use crate::database::answer;

/// The effort of one step: this many changes, or fewer if they are large. Commits share the disk with it, and wait.
pub const STEP: i64 = 500;
/// Under heavy load the window is shorter than its setting: no more changes than this are kept.
const MAX_KEPT: i64 = 500_000;
/// Old values of Secrets may take one part in so many of what the history may.
const SECRETS_PART: i64 = 16;
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// In a quiet cluster, which has no use for it until the next pause is over.
const CONNECTION_KEPT: Duration = Duration::from_millis(50);
const WHILE_FULL: Duration = Duration::from_secs(1);

// Each function reads a whole step before it decides, so it is called only if the oldest change may have to go.
// `compact` reads a later head, so "all that is here" must not be a count: that would cut a log that fits.
const COMPACT: &str = "
    SELECT CASE
        WHEN greatest(head.revision - $2, $3) > horizon.revision OR (
            SELECT at NOT BETWEEN now() - $1 * interval '1 s' AND clock_timestamp()
            FROM troupe.changes WHERE revision > horizon.revision ORDER BY revision LIMIT 1)
        THEN troupe.compact($1 * interval '1 s', least($2, head.revision - nullif($3, 0)), $4)
        ELSE 0
    END FROM troupe.head, troupe.horizon";
const PRUNE: &str = "
    SELECT CASE
        WHEN bytes > $2 OR (
            SELECT at < now() - $1 * interval '1 s'
            FROM troupe.history WHERE revision > marks.horizon ORDER BY revision LIMIT 1)
        THEN troupe.prune($1 * interval '1 s', $2, $3)
        ELSE 0
    END FROM troupe.history_marks marks";

/// Says that many bytes have been written, or that a write was refused for want of room.
#[derive(Serialize, Deserialize)]
pub struct LogGrew;

impl LogGrew {
    pub const EVERY_BYTES: usize = 2 << 20;
}

impl Request for LogGrew {
    const SUBJECT: &'static str = "troupe.store.log-grew";
    type Reply = ();
}

pub async fn lag((store, window): (Store, Duration), _: ReadCompactionLag) -> Result<f64, StoreError> {
    let query = sqlx::query_scalar(
        "SELECT greatest(0, extract(epoch FROM now() - (
             SELECT at FROM troupe.changes WHERE revision > log.revision ORDER BY revision LIMIT 1))::float8 - $1)
         FROM troupe.horizon log",
    );
    answer(query.bind(window.as_secs_f64()).fetch_one(&store.database.reads)).await
}

pub async fn run(store: &Store, window: Duration) -> Result<Infallible, StoreError> {
    let notified = Arc::new(Notify::new());
    let notification = notified.clone();
    tokio::select! {
        biased;
        Err(error) = store.runtime.bus.heed(move |LogGrew| notification.notify_one()) => Err(error.into()),
        ended = keep_bounded(store, window, &notified) => ended,
    }
}

async fn keep_bounded(store: &Store, window: Duration, notified: &Notify) -> Result<Infallible, StoreError> {
    let pool = &store.database.upkeep;
    let cache = &store.runtime.cache;
    let retention = store.limits.history_retention;
    let undo_window = store.undo_window.min(retention).as_secs_f64();
    let pause = (window.min(retention).min(store.undo_window) / 4).clamp(Duration::from_millis(100), MAX_PAUSE);
    let mut ledger = Ledger::default();
    let mut space = Space::new(&store.limits);
    let mut is_quiet = false;
    loop {
        let marks = sqlx::query_as("SELECT log.revision, bytes FROM troupe.horizon log, troupe.history_marks");
        let (horizon, history): (i64, i64) = answer(marks.fetch_one(pool)).await?;
        let written = ledger.count(pool).await?;
        ledger.forget_up_to(horizon);
        let disk = store.disk();
        if let Some(disk) = disk {
            space.fit(disk, Sizes { log: ledger.bytes(), history });
        }
        let steps = [
            sqlx::query_scalar("SELECT troupe.archive($1)"),
            (sqlx::query_scalar(COMPACT).bind(window.as_secs_f64()).bind(MAX_KEPT))
                .bind(ledger.horizon_for(space.bounds.log)),
            sqlx::query_scalar(PRUNE).bind(retention.as_secs_f64()).bind(space.bounds.history),
            (sqlx::query_scalar("SELECT troupe.prune_secrets($1 * interval '1 s', $2, $3)").bind(undo_window))
                .bind(space.bounds.history / SECRETS_PART),
        ];
        let mut behind = false;
        for step in steps {
            let spent: i64 = answer(step.bind(STEP).fetch_one(pool)).await?;
            behind |= spent >= STEP;
        }
        space.sweep(pool, written).await?;
        if behind {
            continue;
        }
        if let Some(disk) = disk.filter(|disk| disk.is_full()) {
            space.give_back(pool, disk).await?;
            sleep(WHILE_FULL).await;
            continue;
        }

        let next = sqlx::query_as(
            "SELECT marks.archived, extract(epoch FROM least(
                 (SELECT at FROM troupe.changes WHERE revision > log.revision ORDER BY revision LIMIT 1)
                     + $1 * interval '1 s',
                 (SELECT at FROM troupe.history WHERE revision > marks.horizon ORDER BY revision LIMIT 1)
                     + $2 * interval '1 s',
                 (SELECT min(replaced_at) FROM troupe.kept_secrets) + $3 * interval '1 s') - now())::float8
             FROM troupe.history_marks marks, troupe.horizon log",
        );
        let (archived, due_in): (i64, Option<f64>) =
            answer(next.bind(window.as_secs_f64()).bind(retention.as_secs_f64()).bind(undo_window).fetch_one(pool))
                .await?;
        let due_in = due_in.map_or(Duration::MAX, |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        // A whole step is taken at once. Less waits for more to join it, and nothing at all wakes nobody.
        let some_work = async {
            if is_quiet {
                sleep(CONNECTION_KEPT).await;
                pool.close_idle();
            }
            let _ = timeout(due_in, cache.reaches(Revision(archived + 1))).await;
            sleep(pause).await;
        };
        is_quiet = tokio::select! {
            _ = cache.reaches(Revision(archived + STEP)) => false,
            () = notified.notified() => false,
            () = some_work => pause == MAX_PAUSE,
        };
    }
}
