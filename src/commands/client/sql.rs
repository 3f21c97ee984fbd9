//! `troupe sql`: the API hands out the read-only login, and the query goes straight to Postgres with it.

use std::io::{read_to_string, stdin};

use http::Method;
use serde_json::Value;
use troupe_model::Json;
use troupe_model::logins::Service;
use troupe_store::console::{Cells, ConsoleQuery};

use super::api::ApiClient;
use super::arguments::{Rows, Sql, SqlCommand};
use super::logins;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::terminal::{answer, columns};

pub async fn sql(settings: &Settings, asked: Sql) -> Result<()> {
    let client = ApiClient::new(settings, &asked.access, "get the SQL login").await?;
    match asked.command {
        Some(SqlCommand::Logins(command)) => return logins::manage(&client, Service::Sql, command).await,
        Some(SqlCommand::Credentials(login)) => {
            answer(logins::issue::<Value>(&client, Service::Sql, &login).await?["url"].text());
            return Ok(());
        }
        None => {}
    }
    let login: Value = client.call(Method::POST, "sql/login", &vec![("rotate", asked.rotate.to_string())]).await?;
    let text = match asked.query {
        None => {
            answer(login["url"].text());
            return Ok(());
        }
        Some(dash) if dash == "-" => read_to_string(stdin()).map_err(Error::system("read the query"))?,
        Some(text) => text,
    };
    let run = async {
        let query = ConsoleQuery::prepare(login["url"].text(), &text).await?;
        match asked.output {
            Rows::Table => {
                let mut rows = vec![query.columns.iter().map(|name| name.to_uppercase()).collect()];
                query.each_row(|cells| rows.push(cells.into_iter().map(Option::unwrap_or_default).collect())).await?;
                answer(columns(rows).trim_end());
            }
            Rows::Csv => {
                answer(csv(query.columns.iter().cloned().map(Some).collect()));
                query.each_row(|cells| answer(csv(cells))).await?;
            }
            Rows::Json => {
                let mut objects = Vec::new();
                query.each_object(|object| objects.push(format!("\n  {object}"))).await?;
                answer(format_args!("[{}\n]", objects.join(",")));
            }
        }
        Ok::<_, troupe_store::console::QueryError>(())
    };
    run.await.map_err(Error::system("run the query"))
}

/// As Postgres's COPY writes it: NULL is nothing, and an empty string is `""`.
fn csv(cells: Cells) -> String {
    let field = |text: String| match text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text,
    };
    cells.into_iter().map(|cell| cell.map(inert).map(field).unwrap_or_default()).collect::<Vec<_>>().join(",")
}

/// Keeps a spreadsheet from running a user's text as a formula, and a terminal from obeying it.
fn inert(text: String) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && !text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_command = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');
    let letters = text.chars().map(|it| if is_command(it) { it.escape_unicode().to_string() } else { it.to_string() });
    is_formula.then(|| "'".to_owned()).into_iter().chain(letters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_holds_no_formula_and_no_command_to_a_terminal() {
        let cells = ["=1+1", " @x", "-1.5", "-1+1", "a=b", "\x1b[2J\r"].map(|cell| Some(cell.into()));
        assert_eq!(csv(cells.into()), r"'=1+1,' @x,-1.5,'-1+1,a=b,\u{1b}[2J\u{d}");
    }

    #[test]
    fn csv_tells_null_from_empty_and_quotes_what_it_must() {
        let cells = [Some("a"), None, Some(""), Some("b,\"c\"\n")].map(|cell| cell.map(String::from));
        assert_eq!(csv(cells.into()), "a,,\"\",\"b,\"\"c\"\"\n\"");
    }
}
