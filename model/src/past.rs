//! What the store is asked in order to show the cluster at another moment, and to mark the moments that matter.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::history::{ChangeVerb, Subject};
use crate::object::Body;
use crate::request::Request;
use crate::store::StoreError;
use crate::{Key, Revision};

/// Asks how the objects that have changed since `revision` were then. Written over the present, they give that moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadVersions {
    /// `None` for all. The empty name stands for the objects that have no namespace.
    pub namespace: Option<SmolStr>,
    pub revision: Revision,
    /// Where the page begins: `revision` at first, and then [`VersionPage::next`].
    pub after: Revision,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VersionPage {
    /// An object that did not exist then has no version. A Secret has no values here.
    pub versions: Vec<(Key, Option<(Revision, Body)>)>,
    pub next: Option<Revision>,
    /// The namespaces whose history has been cut, and no longer reaches that revision.
    pub cut: Vec<SmolStr>,
}

/// Asks when people changed things and when things failed, from a moment until now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadMarks {
    /// `None` for the whole cluster.
    pub namespace: Option<SmolStr>,
    pub from: Timestamp,
    /// The time is cut into so many slots. In each, one mark stands for all of a resource in a namespace.
    pub slots: u32,
    pub limit: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkPage {
    /// Where the history begins.
    pub begins: Timestamp,
    /// With the key of what was written, which for a failure is an Event. The newest comes first.
    pub marks: Vec<(Key, Mark)>,
}

/// The last of `count` changes or failures that came close together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub revision: Revision,
    pub time: Timestamp,
    pub count: i64,
    pub author: String,
    pub verb: ChangeVerb,
    /// What was changed, or what failed. It has no UID.
    pub object: Subject,
    /// The reason of a Warning Event.
    pub failure: Option<String>,
}

impl Request for ReadVersions {
    const SUBJECT: &'static str = "troupe.store.versions";
    type Reply = Result<VersionPage, StoreError>;
}

impl Request for ReadMarks {
    const SUBJECT: &'static str = "troupe.store.marks";
    type Reply = Result<MarkPage, StoreError>;
}
