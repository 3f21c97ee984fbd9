//! What `troupe plan` asks, and the report that `-o json` prints. Fields are only ever added.

use serde::{Deserialize, Serialize};

use crate::history::{Difference, NodeFinding};
use crate::request::Request;
use crate::rewind::WriteVerb;
use crate::{Object, Revision, Status, User};

/// Of a [`Proposal`] as JSON.
pub const MAX_PROPOSAL_BYTES: usize = 16 << 20;

/// What somebody has in mind. Its parts are tried in the order of the fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Proposal {
    /// For the objects that name none.
    pub namespace: String,
    /// Whether an object that names another namespace is an error, as with kubectl's `-n`.
    pub enforce_namespace: bool,
    pub manifests: Vec<Manifest>,
    /// Whether they are applied as by `kubectl apply --server-side`.
    pub server_side: bool,
    pub force_conflicts: bool,
    /// Each is `KIND/NAME`.
    pub delete: Vec<String>,
    pub lose: Vec<String>,
    pub drain: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// What errors call it.
    pub name: String,
    /// Any number of documents in YAML or JSON.
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MakePlan {
    pub user: User,
    pub proposal: Proposal,
}

impl Request for MakePlan {
    const SUBJECT: &'static str = "troupe.planner.plan";
    type Reply = Result<Plan, Status>;
}

/// The net effect of a proposal, once the cluster has settled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The state that it starts from.
    pub revision: Revision,
    pub changes: Vec<PlannedChange>,
    pub problems: Vec<PlannedProblem>,
    /// Warnings, and what cannot be foreseen, as sentences.
    pub notes: Vec<String>,
    /// How many more changes there are, to objects that the user may not get.
    pub hidden: usize,
}

/// An object that may not exist yet, and so has no UID.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub api_version: String,
}

impl Reference {
    pub fn to(object: &Object) -> Self {
        let (api_version, kind) = object.type_meta();
        let [namespace, name] = [&object.key.namespace, &object.key.name].map(ToString::to_string);
        Self { kind: kind.into(), namespace, name, api_version: api_version.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedChange {
    pub verb: WriteVerb,
    #[serde(flatten)]
    pub object: Reference,
    /// Where a pod lands, or was.
    pub node: Option<String>,
    /// Why a pod is taken away, if its owner did not ask for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption: Option<Disruption>,
    /// The last in its chain of controllers, such as a pod's Deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Reference>,
    /// Whether the proposal itself writes it.
    pub is_proposed: bool,
    /// For an update. A Secret's values are hidden.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<Difference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Disruption {
    Preempted,
    Evicted,
    Lost,
}

impl Disruption {
    pub fn name(self) -> &'static str {
        match self {
            Self::Preempted => "preempted",
            Self::Evicted => "evicted",
            Self::Lost => "lost",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedProblem {
    /// Empty but for the kind, if the user may not get the object.
    #[serde(flatten)]
    pub object: Reference,
    pub reason: ProblemReason,
    /// It reads after the object's name.
    pub message: String,
    /// The scheduler's verdicts, for the first pending pod of each owner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeFinding>,
}

/// The likelier causes of the others come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProblemReason {
    /// The plan reached one of its limits before the cluster settled.
    Unsettled,
    Refused,
    DataDeleted,
    DrainBlocked,
    Preempted,
    /// A pod that no controller will make again is taken away.
    NotReplaced,
    Pending,
    /// A workload stays short of pods, or a deletion never ends.
    Stalled,
    NoEndpoints,
    /// Anything else that `troupe why` would find.
    Unwell,
}
