//! The table behind the view `problems`.

use std::sync::Arc;

use troupe_model::problems::RecordProblems;
use troupe_model::store::StoreError;

use crate::database::{Database, answer};

pub async fn record(database: Arc<Database>, request: RecordProblems) -> Result<(), StoreError> {
    let text = serde_json::to_string(&request).map_err(|error| StoreError::Refused(error.to_string()))?;
    let query = sqlx::query(
        "WITH emptied AS (DELETE FROM troupe.problems)
         INSERT INTO troupe.problems
         SELECT coalesce(problem #>> '{object,namespace}', ''), problem,
             request -> 'namespace_uids' ->> (problem #>> '{object,namespace}')
         FROM troupe.to_jsonb($1) AS request, jsonb_array_elements(request -> 'problems') AS problem",
    );
    answer(query.bind(text).execute(&database.inquiries)).await.map(drop)
}
