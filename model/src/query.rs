//! A SQL query that the cluster runs for a user who cannot reach Postgres.

use serde::{Deserialize, Serialize};

use crate::Status;
use crate::request::Request;

pub const MAX_QUERY_BYTES: usize = 64 << 10;

/// One statement, to be run with the read-only login that administrators share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunQuery(pub String);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueryResult {
    pub columns: Vec<String>,
    /// Each value as text. A long one is cut, and ends in `…`.
    pub rows: Vec<Vec<Option<String>>>,
    /// Whether there were more rows than one answer holds.
    pub is_cut: bool,
}

impl Request for RunQuery {
    const SUBJECT: &'static str = "troupe.store.query";
    type Reply = Result<QueryResult, Status>;
}
