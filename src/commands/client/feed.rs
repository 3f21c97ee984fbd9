//! `troupe feed`: logins for subscribers, and a subscriber of its own.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use troupe_bus::feed::{self, FeedLoginResponse};
use troupe_bus::{Bus, Login};
use troupe_model::feed::CloudEvent;
use troupe_model::history::familiar;
use troupe_model::logins::Service;
use troupe_model::{Revision, time};

use super::api::ApiClient;
use super::arguments::{Feed, FeedCommand, Output, Tail};
use super::logins;
use crate::directory;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::terminal::{answer, note, plain, quoted};

const PAUSE: Duration = Duration::from_millis(500);
/// How far the clocks of the NATS server and the cluster may differ before a tail misses events.
const CLOCK_SLACK_SECONDS: i64 = 60;

pub async fn feed(settings: &Settings, Feed { command, access }: Feed) -> Result<()> {
    let client = ApiClient::new(settings, &access, "use the feed").await?;
    match command {
        FeedCommand::Tail(asked) => tail(&client, asked).await,
        FeedCommand::Credentials { login, into } => {
            std::fs::create_dir_all(&into).map_err(Error::file("make", &into))?;
            hand_over(&logins::issue(&client, Service::Feed, &login).await?, &login.name, &into)
        }
        FeedCommand::Logins(command) => logins::manage(&client, Service::Feed, command).await,
    }
}

fn hand_over(login: &Login, name: &str, into: &Path) -> Result<()> {
    let [credentials, ca] = [format!("{name}.creds"), format!("{name}-ca.pem")].map(|file| into.join(file));
    directory::write_private(&credentials, &login.credentials_file())?;
    directory::write_private(&ca, &login.ca)?;
    note(format_args!("Wrote {} and {}. The server is at:", quoted(&credentials), quoted(&ca)));
    answer(&login.url);
    Ok(())
}

/// Prints events until standard output is closed. Only the first connection may fail: later ones are tried for ever.
async fn tail(client: &ApiClient, asked: Tail) -> Result<()> {
    let filter = asked.filter.as_deref().unwrap_or_default();
    let subject = filter.starts_with("k8s.v1.").then_some(filter);
    let (kind, name) = if subject.is_some() { ("", "") } else { filter.split_once('/').unwrap_or((filter, "")) };
    if subject.is_some_and(|subject| !is_filter(subject)) {
        return Err(
            client.failed("a subject is k8s.v1.GROUP.KIND.NAMESPACE.NAME.VERB, or a beginning of that and then >")
        );
    } else if subject.is_some() && (asked.namespace.is_some() || asked.verb.is_some()) {
        return Err(client.failed("a subject has its own namespace and verb"));
    }
    let [namespace, verb] = [asked.namespace, asked.verb].map(Option::unwrap_or_default);
    let query = vec![("kind", kind.into()), ("name", name.into()), ("namespace", namespace), ("verb", verb)];

    let mut reached = None::<(Revision, Timestamp)>;
    let mut is_following = false;
    loop {
        let attempt = async {
            let (resolved, admission): (String, FeedLoginResponse) =
                client.call(Method::POST, "feed/tail", &query).await?;
            let subject = subject.unwrap_or(&resolved);
            let bus = Bus::connect_as(admission.login).await?;
            let (mut revision, at) = reached.unwrap_or((admission.revision, admission.time));
            let hear =
                |event: Option<CloudEvent>| match event.as_ref().and_then(|event| Some((event, event.position()?))) {
                    None if event.is_none() => {
                        note(format_args!("Following {subject} after revision {revision}"));
                        reached = Some((revision, at));
                        is_following = true;
                        true
                    }
                    Some((event, position)) if position.0 > revision => {
                        revision = position.0;
                        reached = Some(position);
                        writeln!(stdout(), "{}", line(event, asked.output)).is_ok()
                    }
                    _ => true,
                };
            let since = time::after(at, -CLOCK_SLACK_SECONDS);
            Ok::<_, Error>(bus.while_connected(feed::listen(&bus, subject, since, hear)).await??)
        };
        match attempt.await {
            Err(error) if reached.is_some() => {
                if std::mem::take(&mut is_following) {
                    note(format_args!("troupe: {error}; trying again"));
                }
                tokio::time::sleep(PAUSE).await;
            }
            ended => return ended,
        }
    }
}

/// Whether `subject` can match any event.
fn is_filter(subject: &str) -> bool {
    let tokens: Vec<&str> = subject.split('.').collect();
    let (last, rest) = tokens.split_last().unwrap_or((&"", &[]));
    let is_long_enough = tokens.len() == 7 || (tokens.len() < 7 && *last == ">");
    is_long_enough && !rest.contains(&">") && !tokens.contains(&"") && !subject.contains(char::is_whitespace)
}

fn line(event: &CloudEvent, output: Output) -> String {
    let CloudEvent { time, revision, subject, author, changed, .. } = event;
    let changed = changed.as_ref().map(|fields| format!(": {fields}")).unwrap_or_default();
    match output {
        Output::Json => serde_json::to_string(event).unwrap_or_default(),
        Output::Text => {
            plain(&format!("{time}  {revision}  {}  {subject}  by {}{changed}", event.verb(), familiar(author)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_that_could_match_nothing_is_no_filter() {
        assert!(["k8s.v1.>", "k8s.v1.apps.>", "k8s.v1.*.*.*.*.deleted"].into_iter().all(is_filter));
        assert!(
            !["k8s.v1.apps", "k8s.v1.>.>", "k8s.v1..>", "k8s.v1.a b.>", "k8s.v1.*.*.*.*.*.>"]
                .into_iter()
                .any(is_filter)
        );
    }
}
