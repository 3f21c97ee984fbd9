//! Runs a person's own query, as whatever role the URL names. It is a client of Postgres, and needs no store.

use futures::TryStreamExt;
use serde_json::Value;
use sqlx::postgres::{PgConnectOptions, PgDatabaseError};
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Executor, PgConnection, Row, SqlSafeStr, Statement};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct QueryError(String);

impl From<sqlx::Error> for QueryError {
    fn from(error: sqlx::Error) -> Self {
        Self(match error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) {
            Some(error) => [Some(error.message()), error.hint()].into_iter().flatten().collect::<Vec<_>>().join(". "),
            None => error.to_string(),
        })
    }
}

/// Each value as Postgres prints it.
pub type Cells = Vec<Option<String>>;

/// One statement that Postgres has accepted, and has yet to run.
pub struct ConsoleQuery {
    connection: PgConnection,
    text: String,
    pub columns: Vec<String>,
}

impl ConsoleQuery {
    pub async fn prepare(url: &str, text: &str) -> Result<Self, QueryError> {
        let options = url.parse::<PgConnectOptions>()?.application_name("troupe sql").disable_statement_logging();
        let mut connection = options.connect().await?;
        let statement = connection.prepare(AssertSqlSafe(text).into_sql_str()).await?;
        let columns = statement.columns().iter().map(|column| column.name().into()).collect();
        Ok(Self { connection, text: text.into(), columns })
    }

    pub async fn each_row(mut self, mut take: impl FnMut(Cells)) -> Result<(), QueryError> {
        // The simple protocol answers in text, whatever the types.
        let mut rows = sqlx::raw_sql(AssertSqlSafe(self.text)).fetch(&mut self.connection);
        while let Some(row) = rows.try_next().await? {
            take((0..row.len()).map(|column| row.try_get_unchecked(column)).collect::<Result<_, _>>()?);
        }
        Ok(())
    }

    /// Gives each row as the text of a JSON object, in which numbers, arrays and jsonb keep their types.
    pub async fn each_object(mut self, mut take: impl FnMut(String)) -> Result<(), QueryError> {
        let inner = self.text.trim_end_matches(|letter: char| letter == ';' || letter.is_whitespace());
        let wrapped = format!("SELECT row_to_json(troupe_row.*) FROM ({inner}\n) AS troupe_row");
        if self.connection.prepare(AssertSqlSafe(wrapped.as_str()).into_sql_str()).await.is_ok() {
            self.text = wrapped;
            return self.each_row(|cells| take(cells.into_iter().flatten().collect())).await;
        }
        // EXPLAIN and SHOW cannot be subqueries, and answer in text.
        let columns = self.columns.clone();
        self.each_row(|cells| take(Value::from_iter(columns.iter().zip(cells)).to_string())).await
    }
}
