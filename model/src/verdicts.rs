//! What the scheduler answers when it is asked why a pod has no node.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::request::Request;
use crate::{Key, Revision, Status};

/// Asks how each node stands towards a pod that waits for one. Asking changes nothing.
///
/// The answer is 404 if the pod is gone, and 409 if it has a node or has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadVerdicts {
    pub pod: Key,
    /// The answer is about the cluster at this revision or later.
    pub at_least: Revision,
}

impl Request for ReadVerdicts {
    const SUBJECT: &'static str = "troupe.scheduler.verdicts";
    type Reply = Result<Verdicts, Status>;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdicts {
    /// What holds the pod back whichever the node: a gate, a missing PVC, or being another scheduler's.
    pub obstacles: Vec<String>,
    /// In order of name.
    pub nodes: Vec<NodeVerdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeVerdict {
    pub node: SmolStr,
    /// One for each rule that keeps the pod off this node. The pod fits if there is none.
    pub objections: Vec<Objection>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Objection {
    /// The plugin that objects, such as `NodeResourcesFit`.
    pub rule: SmolStr,
    /// Reads well after the node's name: `has 500m cpu free of 2, and the pod asks for 1`.
    pub detail: String,
    /// Whether removing other pods from the node could end the objection.
    pub preemption_could_help: bool,
}
