//! Runs a user's query with the shared login, and so with its rights and its timeout, for an answer of bounded size.

use troupe_model::Status;
use troupe_model::logins::AdmitReader;
use troupe_model::query::{QueryResult, RunQuery};

use crate::console::{Cells, ConsoleQuery, QueryError};
use crate::{Store, reader};

/// Each takes one of the shared login's sessions.
pub const MAX_AT_ONCE: usize = 4;
const MAX_ROWS: usize = 1000;
const MAX_CELL_LENGTH: usize = 4000;
/// So that the answer fits a NATS message.
const MAX_BYTES: usize = 2 << 20;

pub async fn run(store: Store, RunQuery(text): RunQuery) -> Result<QueryResult, Status> {
    let url = reader::admit(store, AdmitReader::Shared { rotate: false }).await?;
    answer(&url, &text).await.map_err(Status::bad_request)
}

async fn answer(url: &str, text: &str) -> Result<QueryResult, QueryError> {
    let query = ConsoleQuery::prepare(url, text).await?;
    let mut result = QueryResult { columns: query.columns.clone(), ..QueryResult::default() };
    // EXPLAIN and SHOW cannot be subqueries.
    let query = ConsoleQuery::prepare(url, &bounded(text, result.columns.len())).await.unwrap_or(query);
    let mut bytes = 0;
    let take = |cells: Cells| {
        let cells = Cells::from_iter(cells.into_iter().map(|cell| cell.map(shortened)));
        bytes += cells.iter().map(|cell| 1 + cell.as_ref().map_or(0, String::len)).sum::<usize>();
        result.is_cut = result.rows.len() >= MAX_ROWS || bytes > MAX_BYTES;
        result.rows.extend((!result.is_cut).then_some(cells));
    };
    query.each_row(take).await?;
    Ok(result)
}

/// The same query, of which Postgres sends only enough to tell that there is more.
fn bounded(text: &str, columns: usize) -> String {
    let inner = text.trim_end_matches(|letter: char| letter == ';' || letter.is_whitespace());
    let names = Vec::from_iter((0..columns).map(|column| format!("c{column}")));
    let cells = Vec::from_iter(names.iter().map(|name| format!("left({name}::text, {})", MAX_CELL_LENGTH + 1)));
    format!("SELECT {} FROM ({inner}\n) AS asked ({}) LIMIT {}", cells.join(", "), names.join(", "), MAX_ROWS + 1)
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(MAX_CELL_LENGTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
