//! Undoing changes: what the store is asked for that, and the report that `troupe rewind -o json` prints.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::history::{Difference, Subject};
use crate::object::Body;
use crate::request::Request;
use crate::store::StoreError;
use crate::{Key, Revision};

/// A member of each version in the history whose values have been erased.
pub const FORGOTTEN: &str = "forgotten";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Moment {
    Time(Timestamp),
    Revision(Revision),
}

/// Asks for a moment's revision, or gets [`StoreError::Compacted`] if the namespace's history begins later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolveMoment {
    pub namespace: SmolStr,
    pub moment: Moment,
}

/// Asks for the sealed text of the Secret that was written at a revision, if that is still kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadKeptSecret(pub Revision);

/// Erases the oldest of the past values that were written at `since` or later. It gets `None` if there are no more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forget {
    pub scope: ForgetScope,
    pub since: Revision,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ForgetScope {
    Object(Key),
    /// All that is or was in a namespace.
    Contents(SmolStr),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Forgotten {
    pub versions: i64,
    /// The last revision that was looked at.
    pub reached: Revision,
}

impl Request for ResolveMoment {
    const SUBJECT: &'static str = "troupe.store.moment";
    type Reply = Result<Revision, StoreError>;
}

impl Request for ReadKeptSecret {
    const SUBJECT: &'static str = "troupe.store.kept-secret";
    type Reply = Result<Option<Body>, StoreError>;
}

impl Request for Forget {
    const SUBJECT: &'static str = "troupe.store.forget";
    type Reply = Result<Option<Forgotten>, StoreError>;
}

/// The writes that put things back as they were. Fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rewind {
    /// The moment that it goes back to.
    pub revision: Revision,
    /// In the order in which they are made.
    pub changes: Vec<RewindChange>,
    /// What will not be as it was, as sentences.
    pub notes: Vec<String>,
    /// Stands for these very changes. The request to make them carries it.
    pub fingerprint: String,
    /// Once they have been made, the revision just before the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<Revision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RewindChange {
    pub verb: WriteVerb,
    pub object: Subject,
    /// For an update. A Secret's values are hidden.
    pub diff: Vec<Difference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WriteVerb {
    Create,
    Update,
    Delete,
}

impl WriteVerb {
    /// As RBAC calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}
