//! `troupe rewind` and `troupe forget`: each says what it would do, and asks.

use http::Method;
use serde_json::Value;
use troupe_model::rewind::{Rewind, RewindChange, WriteVerb};

use super::api::ApiClient;
use super::arguments::{ForgetArguments, ObjectArguments, Output, RewindArguments};
use super::history::lines_of;
use super::paint::{ADDED, BOLD, Brush, PLAIN, REMOVED};
use crate::error::Result;
use crate::settings::Settings;
use crate::terminal;

pub async fn rewind(settings: &Settings, arguments: RewindArguments) -> Result<()> {
    let RewindArguments { target, to, revision, dry_run, yes, output, access } = arguments;
    let client = ApiClient::new(settings, &access, "rewind it").await?;
    let brush = Brush::new(target.color);
    let mut question = client.naming(&target)?;
    question.extend(to.map(|time| ("at", time.to_string())));
    question.extend(revision.map(|revision| ("revision", revision.to_string())));
    let preview: Rewind = client.call(Method::GET, "rewind", &question).await?;
    let is_idle = preview.changes.is_empty();
    if dry_run || is_idle || output == Output::Text {
        client.print(output, &preview, |preview| render(preview, brush))?;
    } else if !yes {
        render(&preview, brush).lines().for_each(terminal::note);
    }
    if dry_run {
        return Ok(());
    } else if !yes && !is_idle {
        confirm(&client, "Rewind?")?;
    }

    // Even with no change left to make, this finishes a rewind that was cut off.
    let mut order = client.naming(&target)?;
    order.extend([("revision", preview.revision.to_string()), ("fingerprint", preview.fingerprint)]);
    let done: Rewind = client.call(Method::POST, "rewind", &order).await?;
    if is_idle {
        return Ok(());
    }
    client.print(output, &done, |done| {
        let undo =
            done.undo.map(|revision| format!(" To undo it: troupe rewind {} --revision {revision}", named(&target)));
        brush.paint(PLAIN, format!("Rewound.{}", undo.unwrap_or_default()))
    })
}

pub async fn forget(settings: &Settings, arguments: ForgetArguments) -> Result<()> {
    let ForgetArguments { target, yes, output, access } = arguments;
    let client = ApiClient::new(settings, &access, "forget it").await?;
    let question = client.naming(&target)?;
    if !yes {
        confirm(&client, &format!("Erase the past values of {} for good?", named(&target)))?;
    }
    let done: Value = client.call(Method::POST, "forget", &question).await?;
    client.print(output, &done, |done| format!("Past versions and volumes erased: {}.", done["erased"]))
}

fn confirm(client: &ApiClient, question: &str) -> Result<()> {
    match terminal::confirm(question)? {
        Some(true) => Ok(()),
        Some(false) => Err(client.failed("nothing was changed")),
        None => Err(client.failed("nothing was changed, since there is no terminal to ask on: add --yes")),
    }
}

/// As the user named it.
fn named(ObjectArguments { object, name, namespace, .. }: &ObjectArguments) -> String {
    let namespace = namespace.as_ref().map(|namespace| format!("-n {namespace}"));
    Vec::from_iter([object, name, &namespace].into_iter().flatten().map(String::as_str)).join(" ")
}

fn render(Rewind { revision, changes, notes, .. }: &Rewind, brush: Brush) -> String {
    let heading = match changes.is_empty() {
        true => format!("There is nothing to change since revision {revision}."),
        false => format!("Back to revision {revision}:"),
    };
    let mut lines = vec![brush.paint(BOLD, heading)];
    for RewindChange { verb, object, diff } in changes {
        lines.push(match verb {
            WriteVerb::Create => brush.paint(ADDED, format!("+ {object} is restored")),
            WriteVerb::Update => brush.paint(PLAIN, format!("~ {object} is changed back")),
            WriteVerb::Delete => brush.paint(REMOVED, format!("- {object} is deleted")),
        });
        lines.extend(diff.iter().flat_map(|difference| lines_of(difference, brush)));
    }
    lines.extend(notes.iter().map(|note| brush.paint(BOLD, format!("! {note}"))));
    lines.join("\n")
}
