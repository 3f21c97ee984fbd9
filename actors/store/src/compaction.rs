//! Keeps the log short, in steps small enough that none can time out however large the backlog is.

use std::convert::Infallible;
use std::time::Duration;

use troupe_model::store::StoreError;

use crate::database::{Database, answer};

const STEP: i64 = 2000;
/// Under heavy load the window is shorter than its setting: no more changes than this are kept.
const MOST_KEPT: i64 = 500_000;

pub async fn run(database: &Database, window: Duration) -> Result<Infallible, StoreError> {
    let pause = (window / 4).clamp(Duration::from_millis(100), Duration::from_secs(30));
    loop {
        let step = sqlx::query_scalar("SELECT troupe.compact($1 * interval '1 s', $2, $3)");
        let removed: i64 =
            answer(step.bind(window.as_secs_f64()).bind(MOST_KEPT).bind(STEP).fetch_one(&database.reads)).await?;
        if removed < STEP {
            tokio::time::sleep(pause).await;
        }
    }
}
