//! The short answer to "why" for an object that is well or gone: its state, and what has happened to it.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use troupe_model::history::{ChangeVerb, familiar};
use troupe_model::{Json, time};

use crate::inquiry::Seen;
use crate::summary::{condition, containers, counted, exit, readiness, summarize};

const MAX_EVENTS: usize = 4;

/// `deletion` is where its deletion was asked for, and `origin` the first cause of that. `events` are newest first.
pub fn about(latest: &Seen, deletion: Option<&Seen>, origin: Option<&Seen>, events: &[Seen]) -> Vec<String> {
    let object = &latest.after;
    let is_gone = latest.verb == ChangeVerb::Deleted;
    let mut findings = vec![format!("{} {}.", latest.subject(), state(latest))];
    findings.extend(deletion.map(|deletion| self::deletion(deletion, origin)));
    if latest.key.is::<Pod>() {
        findings.extend(pod(object, is_gone));
    }
    // The latest of each reason. Why a container was stopped is told only by a Killing event.
    let mut reasons = HashSet::from(["FailedScheduling"]);
    let telling = events.iter().filter(|event| {
        let stops_for_cause =
            event.after["reason"] == "Killing" && !event.after["message"].text().starts_with("Stopping");
        (event.after["type"] == "Warning" || stops_for_cause) && reasons.insert(event.after["reason"].text())
    });
    findings.extend(telling.take(MAX_EVENTS).map(|event| {
        format!("At {}, {} reported {}", time::seconds(event.at), familiar(&event.author), reason(&event.after))
    }));
    findings
}

/// Who asked for a deletion, and what led them to.
pub fn deletion(deletion: &Seen, origin: Option<&Seen>) -> String {
    let because = origin.map(|origin| {
        let who = familiar(&origin.author);
        let what = origin.subject();
        match origin.verb {
            _ if origin.begins_deletion() => format!(", because {who} deleted {what}"),
            ChangeVerb::Updated => format!(", because {who} changed {what}: {}", summarize(origin).text),
            verb => format!(", after {who} {} {what}", verb.name()),
        }
    });
    let who = familiar(&deletion.author);
    format!("{who} deleted it at {}{}.", time::seconds(deletion.at), because.unwrap_or_default())
}

fn state(latest: &Seen) -> String {
    let object = &latest.after;
    let status = &latest.after["status"];
    if latest.verb == ChangeVerb::Deleted {
        return "is gone".into();
    } else if latest.key.is::<Pod>() {
        let place = object["spec"]["nodeName"].as_str().map_or(", with no node".into(), |node| format!(" on {node}"));
        return match status["phase"].text() {
            "Running" if condition(object, "Ready")["status"] == "True" => format!("is running and ready{place}"),
            "Running" => format!("is running{place}, but is not ready"),
            ended @ ("Succeeded" | "Failed") => format!("has {}{place}", ended.to_lowercase()),
            _ => format!("is pending{place}"),
        };
    }
    match readiness(object) {
        Some(readiness) => format!("has {readiness}"),
        None => format!("was last changed by {} at {}", familiar(&latest.author), time::seconds(latest.at)),
    }
}

/// `Reason: message.`
fn reason(report: &Value) -> String {
    let parts = ["reason", "message"].into_iter().filter_map(|part| report[part].as_str());
    format!("{}.", parts.collect::<Vec<_>>().join(": ").trim_end().trim_end_matches('.'))
}

fn pod(pod: &Value, is_gone: bool) -> Vec<String> {
    let disruption = condition(pod, "DisruptionTarget");
    let scheduled = condition(pod, "PodScheduled");
    let reports = [
        (disruption["status"] == "True").then_some(disruption),
        (scheduled["status"] == "False" && !is_gone).then_some(scheduled),
        pod["status"]["reason"].is_string().then_some(&pod["status"]),
    ];
    let mut findings: Vec<_> = reports.into_iter().flatten().map(reason).collect();
    for container in containers(&pod["status"]) {
        let name = container["name"].text();
        let state = &container["state"];
        let last = &container["lastState"]["terminated"];
        let ended = |how: &Value| match how["finishedAt"].as_str() {
            Some(when) => format!("ended at {when} with {}", exit(how)),
            None => format!("ended with {}", exit(how)),
        };
        match container["restartCount"].integer() {
            _ if last.is_null() => {}
            0 => findings.push(format!("Container {name} {}.", ended(last))),
            restarts => findings.push(format!(
                "Container {name} was restarted {}. The run before {}.",
                counted(restarts, "time"),
                ended(last)
            )),
        }
        let has_failed = state["terminated"]["exitCode"].integer() != 0;
        if has_failed || (!state["terminated"].is_null() && pod["status"]["phase"] == "Succeeded") {
            findings.push(format!("Container {name} {}.", ended(&state["terminated"])));
        } else if !state["waiting"].is_null() && !is_gone {
            findings.push(format!("Container {name} waits: {}", reason(&state["waiting"])));
        }
    }
    findings
}
