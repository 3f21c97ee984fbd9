//! What one change did, in a few words.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::Value;
use troupe_model::Json;
use troupe_model::history::{ChangeVerb, Difference, HIDDEN};

use crate::inquiry::Seen;
use troupe_model::diff::differences;

const MAX_PHRASES: usize = 3;
const MAX_VALUE_LENGTH: usize = 48;
/// Parts of the paths of fields that only follow others.
const ECHOES: [&str; 12] = [
    "metadata.generation",
    "metadata.deletion",
    "observedGeneration",
    "fullyLabeledReplicas",
    "uncountedTerminatedPods",
    "deployment.kubernetes.io/",
    "endpoints.kubernetes.io/",
    "].last",
    "].message",
    "].reason",
    "spec.nodeName",
    "status.images",
];

#[derive(Debug, PartialEq)]
pub struct Summary {
    /// Empty if nothing happened that is worth a line.
    pub text: String,
    /// Whether the change only reports on what others did, as a count of ready pods does.
    pub is_report: bool,
}

pub fn summarize(seen: &Seen) -> Summary {
    let Seen { key, verb, before, after, .. } = seen;
    let mut phrases = Vec::new();
    let mut is_report = false;
    match verb {
        ChangeVerb::Deleted => phrases.push("deleted".into()),
        ChangeVerb::Created if key.is::<EndpointSlice>() => {
            phrases.extend(["created".into()].into_iter().chain(endpoints(before, after)));
        }
        ChangeVerb::Created => phrases.push(match after["spec"]["replicas"].as_i64() {
            Some(replicas) => format!("created with {}", counted(replicas, "replica")),
            None => "created".into(),
        }),
        ChangeVerb::Updated if seen.is_partial() => phrases.push("updated".into()),
        ChangeVerb::Updated if key.is::<EndpointSlice>() => phrases = endpoints(before, after),
        ChangeVerb::Updated => {
            phrases.extend(seen.begins_deletion().then(|| "marked for deletion".into()));
            let told = seen
                .as_shown(differences(before, after))
                .into_iter()
                .filter(|it| !ECHOES.iter().any(|echo| it.path.contains(echo)));
            let (status, rest): (Vec<_>, Vec<_>) = told.partition(|it| it.path.starts_with("status."));
            phrases.extend(rest.iter().map(field));
            if key.is::<Pod>() {
                phrases.extend(pod(before, after));
            } else if phrases.is_empty() {
                is_report = true;
                phrases = report(after, &status);
            }
        }
    }
    Summary { text: joined(phrases), is_report }
}

/// `spec.replicas 1 → 3, spec.paused = true`.
pub fn phrases(differences: &[Difference]) -> String {
    joined(differences.iter().map(field).collect())
}

fn joined(mut phrases: Vec<String>) -> String {
    if phrases.len() > MAX_PHRASES + 1 {
        let rest = phrases.split_off(MAX_PHRASES).len();
        phrases.push(format!("and {rest} more"));
    }
    phrases.join(", ")
}

/// `2 of 3 replicas ready`, for a kind whose controller counts them.
pub fn readiness(object: &Value) -> Option<String> {
    let wanted = object["spec"]["replicas"].as_i64().filter(|_| !object["status"]["observedGeneration"].is_null())?;
    Some(format!("{} of {} ready", object["status"]["readyReplicas"].integer(), counted(wanted, "replica")))
}

/// What is worth telling of the changes to a status.
fn report(object: &Value, changed: &[Difference]) -> Vec<String> {
    let (conditions, counts): (Vec<_>, Vec<_>) = changed.iter().partition(|it| it.path.contains(".conditions["));
    let Some(readiness) = readiness(object) else { return counts.into_iter().chain(conditions).map(field).collect() };
    // Its other counts and conditions follow from this one, unless they tell of a failure.
    let is_failure = |it: &&Difference| {
        it.path.contains("[ReplicaFailure].status") || (it.path.contains("[Progressing]") && it.to == "False")
    };
    let readiness = counts.iter().any(|it| it.path == "status.readyReplicas").then_some(readiness);
    readiness.into_iter().chain(conditions.into_iter().filter(is_failure).map(field)).collect()
}

pub fn counted(number: i64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

fn field(Difference { path, from, to }: &Difference) -> String {
    let short = |value: &Value| {
        let text = value.as_str().filter(|text| !text.is_empty()).map_or_else(|| value.to_string(), String::from);
        let end = text.floor_char_boundary(MAX_VALUE_LENGTH);
        format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
    };
    match (from, to) {
        _ if to == HIDDEN => format!("{path} changed"),
        (_, Value::Null) if from.is_number() => format!("{path} {from} → 0"),
        (_, Value::Null) => format!("{path} removed"),
        (Value::Null, _) => format!("{path} = {}", short(to)),
        _ => format!("{path} {} → {}", short(from), short(to)),
    }
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    troupe_model::condition::find(&object["status"], kind)
}

/// The containers' entries in a pod's status.
pub fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| status[list].items())
}

/// `exit code 137 (OOMKilled)`, from a container's `terminated` state.
pub fn exit(ended: &Value) -> String {
    let reason = ended["reason"].as_str().map(|reason| format!(" ({reason})"));
    format!("exit code {}{}", ended["exitCode"].integer(), reason.unwrap_or_default())
}

fn pod(before: &Value, after: &Value) -> Vec<String> {
    let news = |pointer| after.pointer(pointer).filter(|now| before.pointer(pointer) != Some(now)).map(Json::text);
    let turned =
        |kind, status| condition(after, kind)["status"] == status && condition(before, kind)["status"] != status;
    let mut phrases = Vec::from_iter(news("/spec/nodeName").map(|node| format!("assigned to {node}")));
    phrases.extend(turned("PodScheduled", "False").then(|| "cannot be scheduled".into()));
    phrases.extend(news("/status/nominatedNodeName").map(|node| format!("promised room on {node}")));
    let disruption = condition(after, "DisruptionTarget")["reason"].text();
    phrases.extend(turned("DisruptionTarget", "True").then(|| format!("disrupted ({disruption})")));
    phrases.extend(news("/status/podIP").map(|address| format!("has the address {address}")));
    for now in containers(&after["status"]) {
        let name = now["name"].text();
        let state = &now["state"];
        let was = containers(&before["status"]).find(|was| was["name"] == name).unwrap_or(&Value::Null);
        let known = [&was["state"]["terminated"], &was["lastState"]["terminated"]];
        let ends = [&now["lastState"]["terminated"], &state["terminated"]];
        let ends = ends.into_iter().filter(|ended| !ended.is_null() && !known.contains(ended));
        phrases.extend(ends.map(|ended| format!("container {name} ended with {}", exit(ended))));
        let restarted = now["restartCount"].integer() > was["restartCount"].integer();
        match state["waiting"]["reason"].as_str() {
            Some("ContainerCreating" | "PodInitializing") => {}
            Some(reason) if was["state"]["waiting"]["reason"] != reason => {
                phrases.push(format!("container {name} waits ({reason})"));
            }
            _ if state["running"].is_null() => {}
            _ if restarted => phrases.push(format!("container {name} restarted")),
            _ => phrases.extend(was["state"]["running"].is_null().then(|| format!("container {name} started"))),
        }
    }
    let was_ready = condition(before, "Ready")["status"] == "True";
    phrases.extend(turned("Ready", "True").then(|| "ready".into()));
    phrases.extend((was_ready && turned("Ready", "False")).then(|| "no longer ready".into()));
    phrases
        .extend(news("/status/phase").filter(|phase| ["Succeeded", "Failed"].contains(phase)).map(str::to_lowercase));
    if phrases.is_empty() && news("/status/startTime").is_some() {
        phrases.push("admitted by its node".into());
    }
    phrases
}

/// The state of each address in a slice.
pub fn addresses(slice: &Value) -> BTreeMap<&str, &'static str> {
    let endpoints = slice["endpoints"].items().iter().map(|endpoint| {
        let state = match &endpoint["conditions"] {
            conditions if conditions["terminating"] == true => "is terminating",
            conditions if conditions["ready"] == false => "is not ready",
            _ => "gets traffic",
        };
        (endpoint["addresses"][0].text(), state)
    });
    endpoints.collect()
}

fn endpoints(before: &Value, after: &Value) -> Vec<String> {
    let before = addresses(before);
    let after = addresses(after);
    let changed = after.iter().filter(|(address, state)| before.get(*address) != Some(state));
    let removed = before.keys().filter(|address| !after.contains_key(*address)).map(|address| (address, &"is removed"));
    changed.chain(removed).map(|(address, state)| format!("{address} {state}")).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::Deployment;
    use serde_json::json;
    use troupe_model::{Key, Revision, Timestamp, Typed};

    use super::*;

    fn said<K: Typed>(before: Value, after: Value) -> (String, bool) {
        let key = Key::of::<K>("default", "web");
        let at = Timestamp::UNIX_EPOCH;
        let author = String::new();
        let seen = Seen {
            revision: Revision(2),
            key,
            verb: ChangeVerb::Updated,
            impersonator: None,
            shows_values: true,
            author,
            at,
            cause: None,
            before,
            after,
        };
        let Summary { text, is_report } = summarize(&seen);
        (text, is_report)
    }

    #[test]
    fn a_pods_changes_are_told_as_its_life() {
        let with = |restarts, state, last| json!({"status": {"containerStatuses": [{"name": "a", "restartCount": restarts, "state": state, "lastState": last}]}});
        let running = json!({"running": {}});
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        let backing_off = with(0, json!({"waiting": {"reason": "CrashLoopBackOff"}}), killed.clone());
        let cases = [
            (json!({"spec": {}}), json!({"spec": {"nodeName": "n1"}}), "assigned to n1"),
            (json!({}), with(0, running.clone(), json!({})), "container a started"),
            (
                with(0, running.clone(), json!({})),
                with(1, running.clone(), killed.clone()),
                "container a ended with exit code 137 (OOMKilled), container a restarted",
            ),
            (with(0, killed.clone(), json!({})), backing_off.clone(), "container a waits (CrashLoopBackOff)"),
            (backing_off, with(1, running, killed), "container a restarted"),
            (json!({"metadata": {}}), json!({"metadata": {"deletionTimestamp": "t"}}), "marked for deletion"),
            (json!({"status": {"hostIP": "a"}}), json!({"status": {"hostIP": "b"}}), ""),
        ];
        for (before, after, expected) in cases {
            assert_eq!(said::<Pod>(before, after), (expected.into(), false));
        }
    }

    #[test]
    fn a_request_is_told_before_a_report() {
        let with = |wanted, ready| json!({"spec": {"replicas": wanted}, "status": {"readyReplicas": ready, "observedGeneration": 1}});
        assert_eq!(said::<Deployment>(with(1, 1), with(3, 2)), ("spec.replicas 1 → 3".into(), false));
        assert_eq!(said::<Deployment>(with(3, 1), with(3, 2)), ("2 of 3 replicas ready".into(), true));
    }

    #[test]
    fn a_slice_is_told_by_its_addresses() {
        let endpoint = |address, ready| json!({"addresses": [address], "conditions": {"ready": ready}});
        let before = json!({"endpoints": [endpoint("a", false), endpoint("b", true), endpoint("c", true)]});
        let after = json!({"endpoints": [endpoint("c", true), endpoint("a", true)]});
        assert_eq!(said::<EndpointSlice>(before, after).0, "a gets traffic, b is removed");
    }
}
