//! The table behind the view `problems`.

use std::sync::Arc;

use troupe_model::problems::RecordProblems;
use troupe_model::store::StoreError;

use crate::database::{Database, answer};

pub async fn record(database: Arc<Database>, RecordProblems(problems): RecordProblems) -> Result<(), StoreError> {
    let text = serde_json::to_string(&problems).map_err(|error| StoreError::Refused(error.to_string()))?;
    let query = sqlx::query(
        "WITH emptied AS (DELETE FROM troupe.problems)
         INSERT INTO troupe.problems
         SELECT coalesce(problem #>> '{object,namespace}', ''), problem
         FROM jsonb_array_elements(troupe.to_jsonb($1)) AS problem",
    );
    answer(query.bind(text).execute(&database.inquiries)).await.map(drop)
}
