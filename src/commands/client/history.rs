//! `troupe history`: the changes to an object or in a namespace, oldest first, or an object as it was.

use http::Method;
use serde_json::Value;
use troupe_model::history::{AccessRecord, ChangeVerb, Difference, Edit, History, familiar};
use troupe_model::time;

use super::api::{ApiClient, QueryParameters};
use super::arguments::{self, Output};
use super::paint::{ADDED, AUTHOR, BOLD, Brush, DIM, PLAIN, REMOVED};
use crate::error::Result;
use crate::settings::Settings;
use crate::terminal::answer;

pub async fn history(settings: &Settings, asked: arguments::HistoryArguments) -> Result<()> {
    let client = ApiClient::new(settings, &asked.access, "read the history").await?;
    let mut query = client.naming(&asked.target)?;
    let moment = asked.at.map(|at| ("at", at.to_string())).or(asked.revision.map(|it| ("revision", it.to_string())));
    let text = match (moment, asked.output) {
        (Some(moment), Output::Text) => {
            query.extend([moment, ("format", "yaml".into())]);
            Ok(client.text(Method::GET, "manifest", &query).await?.trim_end().into())
        }
        (Some(moment), Output::Json) => {
            query.push(moment);
            serde_json::to_string_pretty(&client.call::<Value>(Method::GET, "manifest", &query).await?)
        }
        (None, output) => {
            let history = read(&client, query, asked.limit as usize).await?;
            match output {
                Output::Json => serde_json::to_string_pretty(&history),
                Output::Text => Ok(render(&history, asked.limit as usize, asked.all, Brush::new(asked.target.color))),
            }
        }
    };
    answer(text.map_err(|error| client.failed(error))?);
    Ok(())
}

/// The latest `limit` changes, oldest first.
async fn read(client: &ApiClient, query: QueryParameters, limit: usize) -> Result<History> {
    let page = async |before: Option<&Edit>, wanted: usize| {
        let mut query = query.clone();
        query.push(("limit", wanted.to_string()));
        query.extend(before.map(|edit| ("before", edit.revision.to_string())));
        client.call::<History>(Method::GET, "history", &query).await
    };
    let mut history = page(None, limit).await?;
    while history.changes.len() < limit {
        let mut older = page(history.changes.last(), limit - history.changes.len()).await?.changes;
        if older.is_empty() {
            break;
        }
        history.changes.append(&mut older);
    }
    history.changes.reverse();
    history.accesses.reverse();
    Ok(history)
}

fn render(history: &History, limit: usize, shows_reports: bool, brush: Brush) -> String {
    let History { changes, accesses, .. } = history;
    let mut paragraphs = Vec::new();
    if changes.len() >= limit {
        paragraphs.push(brush.paint(DIM, format!("These are the latest {limit} changes. --limit shows more.")));
    }
    let mut accesses = accesses.iter().peekable();
    let (folded, shown): (Vec<_>, Vec<_>) = changes.iter().partition(|edit| edit.is_report && !shows_reports);
    for Edit { object, revision, time, author, impersonator, cause, verb, diff, .. } in shown {
        while let Some(access) = accesses.next_if(|access| access.revision < *revision) {
            paragraphs.push(access_line(access, brush));
        }
        let really = impersonator.as_ref().map(|name| format!(", impersonated by {name}")).unwrap_or_default();
        let because = cause.map(|cause| format!(", because of {cause}")).unwrap_or_default();
        let mut lines = vec![format!(
            "{}  {}{} by {}  {}",
            brush.paint(BOLD, time::microseconds(*time)),
            object.as_ref().map(|object| brush.paint(BOLD, object) + " ").unwrap_or_default(),
            verb.name(),
            brush.paint(AUTHOR, familiar(author)),
            brush.paint(DIM, format!("(revision {revision}{because}{really})"))
        )];
        let is_secret = object.as_ref().unwrap_or(&history.object).kind == "Secret";
        let note = match diff {
            None => Some("its values are no longer kept"),
            Some(diff) if diff.is_empty() && *verb == ChangeVerb::Updated && is_secret => {
                Some("a Secret's values are not recorded")
            }
            Some(_) => None,
        };
        lines.extend(note.map(|note| brush.paint(DIM, format!("    {note}"))));
        // In a namespace's history, the whole of each new object would drown the changes.
        let diff = diff.iter().flatten().filter(|_| object.is_none() || *verb != ChangeVerb::Created);
        lines.extend(diff.flat_map(|difference| lines_of(difference, brush)));
        paragraphs.push(lines.join("\n"));
    }
    paragraphs.extend(accesses.map(|access| access_line(access, brush)));
    if !folded.is_empty() {
        paragraphs
            .push(brush.paint(DIM, format!("Changes of status are left out: {}. --all shows them.", folded.len())));
    } else if paragraphs.is_empty() {
        paragraphs.push(brush.paint(PLAIN, format!("Nobody has changed anything in {}.", history.object)));
    }
    paragraphs.join("\n\n")
}

fn access_line(AccessRecord { time, author, impersonator, verb, detail, .. }: &AccessRecord, brush: Brush) -> String {
    let really = impersonator.iter().map(|name| format!("impersonated by {name}"));
    let notes = Vec::from_iter([detail.clone()].into_iter().filter(|detail| !detail.is_empty()).chain(really));
    let notes = if notes.is_empty() { String::new() } else { brush.paint(DIM, format!("  ({})", notes.join(", "))) };
    let deed = match verb.as_str() {
        "exec" | "attach" | "proxy" => verb.clone(),
        "forget" => "past values erased".into(),
        "portforward" => "port-forward".into(),
        verb => format!("read ({verb})"),
    };
    format!(
        "{}  {deed} by {}{notes}",
        brush.paint(BOLD, time::microseconds(*time)),
        brush.paint(AUTHOR, familiar(author))
    )
}

pub fn lines_of(Difference { path, from, to }: &Difference, brush: Brush) -> Vec<String> {
    let [before, after] = [from, to].map(|side| side.as_str().unwrap_or_default().lines().collect::<Vec<_>>());
    if before.len().max(after.len()) <= 1
        || before == after
        || [from, to].iter().any(|it| !it.is_null() && !it.is_string())
    {
        let sides = [('-', REMOVED, from), ('+', ADDED, to)].into_iter().filter(|(_, _, value)| !value.is_null());
        return sides.map(|(sign, style, value)| brush.paint(style, format!("  {sign} {path}: {value}"))).collect();
    }
    // Of a file, only the lines between the first difference and the last.
    let same_start = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
    let [before, after] = [&before[same_start..], &after[same_start..]];
    let same_end = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
    let changed = [('-', REMOVED, before), ('+', ADDED, after)].into_iter().flat_map(|(sign, style, lines)| {
        lines[..lines.len() - same_end].iter().map(move |line| brush.paint(style, format!("  {sign}   {line}")))
    });
    std::iter::once(brush.paint(DIM, format!("    {path}, from line {}:", same_start + 1))).chain(changed).collect()
}

#[cfg(test)]
mod tests {
    use clap::ColorChoice;
    use serde_json::json;

    use super::*;

    fn shown(from: Value, to: Value, choice: ColorChoice) -> Vec<String> {
        lines_of(&Difference { path: "f".into(), from, to }, Brush::new(choice))
    }

    #[test]
    fn a_file_is_compared_by_lines_and_anything_else_as_a_whole() {
        let cases = [
            (json!(1), json!(2), vec!["  - f: 1", "  + f: 2"]),
            (Value::Null, json!("\u{1b}[2J"), vec![r#"  + f: "\u001b[2J""#]),
            (json!("a\nb\nc"), json!("a\nx\ny\nc"), vec!["    f, from line 2:", "  -   b", "  +   x", "  +   y"]),
            (json!("a\na"), json!("a\na\na"), vec!["    f, from line 3:", "  +   a"]),
            (json!("a\nb"), json!("a\nb\n"), vec![r#"  - f: "a\nb""#, r#"  + f: "a\nb\n""#]),
        ];
        for (from, to, expected) in cases {
            assert_eq!(shown(from, to, ColorChoice::Never), expected);
        }
    }

    #[test]
    fn what_went_is_red_and_what_came_is_green() {
        let expected = ["\u{1b}[31m  - f: 1\u{1b}[0m", "\u{1b}[32m  + f: 2\u{1b}[0m"];
        assert_eq!(shown(json!(1), json!(2), ColorChoice::Always), expected);
    }
}
