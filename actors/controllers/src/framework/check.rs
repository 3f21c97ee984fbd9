//! The one way that controllers are tested: a cluster goes in, and the plans come out as lines of words.
//!
//! A step reads `patch replicasets/web spec.replicas=3`: its verb, its target, and each leaf of its body. An expected
//! line lists only the words that matter, and `!prefix` says that no word starts so. No line may be missing or extra.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use troupe_kinds::fixture;
use troupe_model::aggregation::{AggregatedObjects, Listing};
use troupe_model::{Action, Event, Json, Resource, Snapshot, Status, Verb, time};

use super::{Aggregated, Context, Controller, Index, Learned, Plan, Question, Refusal};
use crate::Settings;

/// 2025-01-01T00:00:00Z.
pub const NOW: Timestamp = Timestamp::constant(1_735_689_600, 0);

/// What it shows, the cluster, and the expected lines.
pub type Case = (&'static str, Vec<Value>, &'static [&'static str]);

/// Starts `controller` on each case's cluster, and compares the plans for all the keys that wake.
#[track_caller]
pub fn check<const N: usize>(controller: &Controller, cases: [Case; N]) {
    check_after(controller, &Given::default(), cases);
}

/// What happened before a case.
#[derive(Default)]
pub struct Given {
    /// Objects that were written, each so many seconds ago.
    pub writes: Vec<(i64, Value)>,
    pub learned: Learned,
}

impl Given {
    /// The API has just refused a step that has this `reason`, with the message `quota`.
    pub fn refused(reason: &str) -> Self {
        let refusal = Some(Refusal::new(reason, Status::bad_request("quota")));
        Self { learned: Learned { refusal, ..Learned::default() }, ..Self::default() }
    }

    /// Each of `listings` has the [`goose`]s that their backend had, or `None` if it was down.
    pub fn aggregated<const N: usize>(local: &[Value], listings: [Option<&[Value]>; N]) -> Self {
        let listing = |geese: &[Value]| Listing {
            resource: Resource::new("farm.test", "geese"),
            api_version: "farm.test/v1".into(),
            kind: "Goose".into(),
            namespaced: true,
            objects: geese.iter().map(|goose| goose["metadata"].clone()).collect(),
        };
        let aggregated = listings.map(|geese| {
            let listed =
                AggregatedObjects { listings: Vec::from_iter(geese.map(listing)), is_complete: geese.is_some() };
            Aggregated::over(fixture::cluster(local.to_vec()), listed)
        });
        Self { learned: Learned { aggregated: aggregated.into(), ..Learned::default() }, ..Self::default() }
    }
}

/// An APIService with a backend.
pub fn api_service() -> Value {
    object("APIService", "v1.farm.test", json!({"spec": {"service": {"namespace": "default", "name": "farm"}}}))
}

/// An object of that backend's.
pub fn goose(name: &str) -> Value {
    json!({"metadata": {"namespace": "default", "name": name, "uid": format!("uid-{name}"), "resourceVersion": "7"}})
}

#[track_caller]
pub fn check_after<const N: usize>(controller: &Controller, past: &Given, cases: [Case; N]) {
    let settings = Settings {
        pod_cidr: "10.244.0.0/22".parse().unwrap(),
        event_lifetime: Duration::from_secs(3600),
        node_grace: Duration::from_secs(50),
    };
    for (name, objects, expected) in cases {
        let mut cluster = Snapshot::default();
        let mut index = Index::new(50);
        for (age, object) in past.writes.iter().cloned().chain(objects.into_iter().map(|object| (0, object))) {
            fixture::put(&mut cluster, object);
            index.advance(&cluster, time::after(NOW, -age));
        }
        let cluster = &cluster;
        let index = &index;
        let learned = &past.learned;
        let context = Context { cluster, index, now: NOW, entropy: 0, learned, settings: &settings };
        let deltas = cluster.changes_since(&Snapshot::default(), |resource| controller.watches(resource));
        let keys: BTreeSet<_> = deltas.iter().flat_map(|delta| controller.wakes(delta, cluster)).collect();
        let plans = keys.iter().map(|key| controller.plan(key, &context).unwrap());
        let lines: Vec<String> =
            plans.flat_map(|plan| describe(&plan, controller.reports, learned.refusal.is_some())).collect();
        let agree = lines.len() == expected.len() && lines.iter().zip(expected).all(|(line, words)| says(line, words));
        assert!(agree, "{name}\nexpected:\n  {}\nplanned:\n  {}", expected.join("\n  "), lines.join("\n  "));
    }
}

fn says(line: &str, expected: &str) -> bool {
    expected.split_whitespace().all(|wanted| match wanted.strip_prefix('!') {
        Some(prefix) => !line.split(' ').any(|word| word.starts_with(prefix)),
        None => line.split(' ').any(|word| word == wanted),
    })
}

/// What a reconcile would do with `plan`: its steps or, if there are none or one was `refused`, its status.
fn describe(plan: &Plan, reports: bool, refused: bool) -> Vec<String> {
    assert!(reports || plan.status.is_none(), "a controller with a status must be `reporting`");
    match &plan.question {
        Some(Question::Command(action)) => return vec![format!("ask {}", words(action))],
        Some(Question::Usage(request)) => return vec![format!("ask usage {}", request.namespace)],
        Some(Question::Metric(request)) => return vec![format!("ask metric {} {}", request.name, request.selector)],
        Some(Question::Aggregated(request)) => return vec![format!("ask aggregated {}", request.namespace)],
        Some(Question::Certificate(_)) => return vec!["ask certificate".into()],
        None => {}
    }
    let mut lines: Vec<String> = plan.events.iter().map(|event| format!("event {}", told(event))).collect();
    if plan.has_steps() && !refused {
        for (stage, steps) in plan.stages.iter().filter(|steps| !steps.is_empty()).enumerate() {
            lines.extend(steps.iter().map(|step| {
                let order = if stage > 0 { "then " } else { "" };
                let confirmed = if plan.needs_confirming { "confirmed " } else { "" };
                format!(
                    "{order}{confirmed}{} {}",
                    words(&step.action),
                    step.success.as_ref().map(told).unwrap_or_default()
                )
            }));
        }
    } else {
        let announced: Vec<_> = plan.announcements.iter().map(told).collect();
        lines.extend(plan.status.iter().map(|status| format!("{} {}", words(status), announced.join(" "))));
        lines.extend(plan.wake_at.map(|due| format!("wake {}s", due.as_second() - NOW.as_second())));
    }
    lines
}

fn told(event: &Event) -> String {
    format!("{} {}", event.reason, event.message)
}

fn words(action: &Action) -> String {
    let verb = match (&action.verb, action.subresource) {
        (Verb::Delete { grace_seconds: Some(0), .. }, _) => "delete at-once".into(),
        (Verb::Delete { propagation: Some(policy), .. }, _) => format!("delete {policy:?}"),
        (Verb::Delete { .. }, _) => "delete".into(),
        (_, Some(subresource)) => subresource.name().into(),
        (Verb::Create(_), _) => "create".into(),
        (Verb::Get, _) => "get".into(),
        _ => "patch".into(),
    };
    let mut words = vec![verb, action.target.resource.plural.to_string()];
    words.push(format!("{}/{}", action.target.resource.plural, action.target.name));
    leaves("", action.body(), &mut words);
    words.join(" ")
}

/// A leaf comes under each tail of its path, so `spec.replicas=3` may be expected as `replicas=3`.
/// The items of a list are named by their `type` if they have one, and by their place otherwise.
fn leaves(path: &str, value: &Value, words: &mut Vec<String>) {
    match value {
        Value::Object(members) => members.iter().for_each(|(name, it)| leaves(&format!("{path}.{name}"), it, words)),
        Value::Array(items) if !items.is_empty() => items.iter().enumerate().for_each(|(place, item)| {
            leaves(&format!("{path}.{}", item["type"].as_str().map_or(place.to_string(), str::to_owned)), item, words);
        }),
        _ => {
            let text = value.as_str().map_or(value.to_string(), str::to_owned);
            words.extend(path.match_indices('.').map(|(dot, _)| format!("{}={text}", &path[dot + 1..])));
        }
    }
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), ..Config::default() }
}

pub fn ago(seconds: i64) -> String {
    time::seconds(time::after(NOW, -seconds))
}

/// An object of a built-in kind, made ten minutes ago.
pub fn object(kind: &str, name: &str, fields: Value) -> Value {
    let row = troupe_kinds::BUILT_IN.iter().map(|it| it.names).find(|names| names.kind == kind).unwrap();
    let metadata = json!({"name": name, "generation": 1, "creationTimestamp": ago(600)});
    json!({"apiVersion": row.api_version, "kind": kind, "metadata": metadata}).with(fields)
}

/// A workload that picks and makes pods labelled `app: web`.
pub fn workload(kind: &str, name: &str, spec: Value) -> Value {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "new"}]}});
    let shared =
        json!({"metadata": {"labels": labels}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    object(kind, name, shared).with(json!({"spec": spec}))
}

/// A pod labelled `app: web` that has been ready on node `a` for a minute.
pub fn pod(name: &str) -> Value {
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": ago(60)});
    let status = json!({"phase": "Running", "conditions": [ready]});
    object("Pod", name, json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "a"}, "status": status}))
}

/// A node whose Ready condition has had this status for ten minutes.
pub fn node(name: &str, ready: &str) -> Value {
    let ready = json!({"type": "Ready", "status": ready, "lastTransitionTime": ago(600)});
    object("Node", name, json!({"spec": {}, "status": {"conditions": [ready]}}))
}

/// Small changes to the objects of a case.
pub trait Fixture: Sized {
    /// Applies a JSON merge patch.
    fn with(self, patch: Value) -> Value;

    fn owned_by(self, kind: &str, name: &str) -> Value {
        let api_version = object(kind, name, json!({})).remove("apiVersion");
        self.with(json!({"metadata": {"ownerReferences": [{
            "apiVersion": api_version, "kind": kind, "name": name, "uid": format!("uid-{name}"),
            "controller": true, "blockOwnerDeletion": true,
        }]}}))
    }

    fn labelled(self, name: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"labels": {name: value}}}))
    }

    fn annotated(self, name: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {name: value}}}))
    }

    fn held_by(self, finalizer: &str) -> Value {
        self.with(json!({"metadata": {"finalizers": [finalizer]}}))
    }

    fn deleting(self) -> Value {
        self.with(json!({"metadata": {"deletionTimestamp": ago(0)}}))
    }

    fn spec(self, spec: Value) -> Value {
        self.with(json!({"spec": spec}))
    }

    fn status(self, status: Value) -> Value {
        self.with(json!({"status": status}))
    }

    /// For a pod, which is then not ready.
    fn in_phase(self, phase: &str) -> Value {
        self.status(json!({"phase": phase, "conditions": null}))
    }
}

impl Fixture for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }
}
