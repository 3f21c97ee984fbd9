//! The cluster's past: what the store is asked about it, and the reports that the API makes of it.
//!
//! The reports are public: `troupe why -o json` and `troupe history -o json` print them. Fields are only ever added.

use std::fmt;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use crate::object::Body;
use crate::problems::Problem;
use crate::request::Request;
use crate::store::StoreError;
use crate::user::NODE_PREFIX;
use crate::{Json, Key, Object, Revision};

const ACTOR_PREFIX: &str = "system:troupe:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeVerb {
    Created,
    Updated,
    Deleted,
}

impl ChangeVerb {
    pub const ALL: [Self; 3] = [Self::Created, Self::Updated, Self::Deleted];

    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
        }
    }
}

/// One change as the history keeps it. A Secret has no values here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub revision: Revision,
    pub key: Key,
    pub verb: ChangeVerb,
    pub author: SmolStr,
    pub impersonator: Option<SmolStr>,
    pub at: Timestamp,
    pub cause: Option<Revision>,
    /// For a deletion, the object's last state.
    pub body: Body,
    /// What an update replaced, unless that is no longer kept.
    pub previous: Option<Body>,
}

/// Asks for entries, newest first. The answer covers every write that was answered before the question.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadEntries {
    pub wanted: EntryFilter,
    /// Only those before this revision.
    pub before: Option<Revision>,
    pub limit: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EntryFilter {
    /// One object's changes, up to a moment.
    Of(Key, Option<Timestamp>),
    /// The changes of the objects that are named like this key's name and then a dot, as an object's Events are.
    NamedAfter(Key),
    /// The changes that created an object of this key.
    CreationOf(Key),
    Revisions(Vec<Revision>),
    /// The changes in a namespace that the cluster did not make itself, less Events and Leases.
    AskedIn(SmolStr),
    /// The same in the whole cluster.
    Asked,
    /// Of each object in a namespace that has changed since a revision, the last change up to then. Not of Events.
    AsOf(SmolStr, Revision),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EntryPage {
    pub entries: Vec<Entry>,
    /// Whether they were so large that the page may have ended before the limit.
    pub more: bool,
    /// Changes before this moment may be gone.
    pub kept_since: Option<Timestamp>,
}

/// Follows causes, and answers with the revisions that it reaches, the nearest first. Events are passed over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowCauses {
    pub towards: Towards,
    pub limit: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Towards {
    /// What led to this change, back to a request or to the end of what is kept.
    OriginOf(Revision),
    /// What these changes led to, through at most `depth` links, with at most `breadth` effects for any one change.
    EffectsOf { causes: Vec<Revision>, depth: u32, breadth: u32 },
}

/// Something that was done with an object and did not change it: a read of a Secret, or a way into a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AccessRecord {
    /// The latest at the time. The store fills it in.
    pub revision: Revision,
    pub time: Timestamp,
    pub author: String,
    /// Who acted as the author.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonator: Option<String>,
    /// The request's verb, or the subresource.
    pub verb: String,
    /// Such as the container and the command, or a list's selectors.
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordAccess {
    /// An empty name or namespace means all of them.
    pub key: Key,
    pub access: AccessRecord,
}

/// Asks for the accesses to one object, and to collections while it was in them, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadAccesses {
    pub key: Key,
    pub limit: u32,
}

impl Request for ReadEntries {
    const SUBJECT: &'static str = "troupe.store.history";
    type Reply = Result<EntryPage, StoreError>;
}

impl Request for FollowCauses {
    const SUBJECT: &'static str = "troupe.store.causes";
    type Reply = Result<Vec<Revision>, StoreError>;
}

impl Request for RecordAccess {
    const SUBJECT: &'static str = "troupe.store.record-access";
    type Reply = Result<(), StoreError>;
}

impl Request for ReadAccesses {
    const SUBJECT: &'static str = "troupe.store.accesses";
    type Reply = Result<Vec<AccessRecord>, StoreError>;
}

/// An object, as a report names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Subject {
    pub fn of(object: &Object) -> Self {
        let (api_version, kind) = object.type_meta();
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: object.key.namespace.to_string(),
            name: object.key.name.to_string(),
            uid: object.meta.uid.to_string(),
        }
    }

    pub fn named_in(object: &Value) -> Self {
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| object["metadata"][field].text().into());
        Self {
            api_version: object["apiVersion"].text().into(),
            kind: object["kind"].text().into(),
            namespace,
            name,
            uid,
        }
    }
}

/// `Deployment web`.
impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.name)
    }
}

/// One page of the changes to one object, or of those that were asked for in a namespace. The newest comes first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub object: Subject,
    pub changes: Vec<Edit>,
    /// The latest ones, on the first page alone.
    #[serde(default)]
    pub accesses: Vec<AccessRecord>,
    /// Changes before this moment may be gone.
    pub kept_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    /// In a namespace's history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Subject>,
    pub revision: Revision,
    pub time: Timestamp,
    pub author: String,
    /// Who acted as the author.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonator: Option<String>,
    pub cause: Option<Revision>,
    pub verb: ChangeVerb,
    /// `None` if the version before it is no longer kept.
    pub diff: Option<Vec<Difference>>,
    /// Whether it changed only the status, or other fields that the cluster writes.
    #[serde(default)]
    pub is_report: bool,
}

/// One field that differs. A side on which it is absent is `null`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// Such as `spec.containers[web].image`.
    pub path: String,
    pub from: Value,
    pub to: Value,
}

/// How an object came to be as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub object: Subject,
    /// What is wrong with it now, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// The change that most likely brought the problem about, if the user could undo it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub culprit: Option<Culprit>,
    /// Its state, and what ended it or holds it up, as sentences.
    pub findings: Vec<String>,
    /// If the cause is a pod that waits for a node.
    pub nodes: Vec<NodeFinding>,
    /// In the order in which they happened.
    pub steps: Vec<CausalStep>,
    /// Whether there were more changes than one answer holds.
    pub abridged: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    pub object: Subject,
    /// A rewind of the object to the revision before this one undoes it.
    pub revision: Revision,
    /// The finding that names it.
    pub blame: String,
    /// The finding that says how to undo it.
    pub remedy: String,
}

/// Whether NetworkPolicies let one pod connect to another, or to the pods behind a Service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reachability {
    /// Whether there is a destination, and every one is allowed.
    pub allowed: bool,
    pub summary: String,
    pub destinations: Vec<Destination>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    /// Such as `pod shop/web-0:8080/tcp`.
    pub target: String,
    pub allowed: bool,
    /// What the caller's policies say, and then the callee's, as sentences.
    pub egress: String,
    pub ingress: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeFinding {
    pub node: String,
    /// Each reads well after the node's name. None means that the pod fits.
    pub objections: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CausalStep {
    pub revision: Revision,
    pub time: Timestamp,
    pub author: String,
    /// Who acted as the author.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonator: Option<String>,
    pub verb: ChangeVerb,
    pub object: Subject,
    pub summary: String,
    /// The nearest step that led to this one. Changes between them, such as a count in a status, are left out.
    pub cause: Option<Revision>,
    pub milliseconds_after_cause: Option<f64>,
}

/// Stands for a past value that the user may not see.
pub const HIDDEN: &str = "(hidden)";

/// Whether the author is one of the cluster's own actors, rather than a person or somebody's program.
pub fn is_actor(author: &str) -> bool {
    author.starts_with(ACTOR_PREFIX) || author.starts_with(NODE_PREFIX)
}

/// An author as people know it: `deployment-controller`, `kubelet on node-1`, or a user's name as it is.
pub fn familiar(author: &str) -> String {
    match author.strip_prefix(NODE_PREFIX) {
        Some(node) => format!("kubelet on {node}"),
        None => author.strip_prefix(ACTOR_PREFIX).unwrap_or(author).into(),
    }
}

/// Reads a length of time such as `90s`, `1h 30m` or `7d`. A day has 24 hours.
pub fn duration(text: &str) -> Option<Duration> {
    text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}
