//! What the store is asked, and what it answers. It knows keys and text, and no kind.

use jiff::Timestamp;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use uuid::Uuid;

use crate::object::Body;
use crate::request::Request;
use crate::{Key, Resource, Revision, Status};

/// The JetStream stream that carries every change, and its one subject.
pub const CHANGES_STREAM: &str = "CHANGES";
pub const CHANGES_SUBJECT: &str = "troupe.changes";

/// The store could not answer. This is never the same as "no such object".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum StoreError {
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Postgres will not take this request, however often it is sent.
    #[error("the database refused the request: {0}")]
    Refused(String),
    #[error("too many requests are waiting for the database")]
    Overloaded,
    #[error("disk full: {0}")]
    DiskFull(String),
    #[error("too old resource version: {asked} ({oldest})")]
    Compacted { asked: Revision, oldest: Revision },
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => Self::unavailable(error),
            StoreError::Refused(_) => Self::internal(error),
            StoreError::Overloaded => Self::too_many_requests(error),
            StoreError::DiskFull(_) => Self::new(507, "InsufficientStorage", error),
            StoreError::Compacted { .. } => Self::expired(error),
        }
    }
}

macro_rules! requests {
    (repeatable: $repeatable:literal; $($request:ty: $subject:literal => $reply:ty,)*) => {$(
        impl Request for $request {
            const SUBJECT: &'static str = $subject;
            const REPEATABLE: bool = $repeatable;
            type Reply = Result<$reply, StoreError>;
        }
    )*};
}

requests! {
    // One copy could be refused, and another committed after the writer had been told so.
    repeatable: false;
    Commit: "troupe.store.commit" => Outcome,
    UpdateKeys: "troupe.store.update-keys" => BTreeMap<String, String>,
}

requests! {
    repeatable: true;
    ReadHead: "troupe.store.head" => Revision,
    ReadObjects: "troupe.store.objects" => ObjectPage,
    ReadChanges: "troupe.store.changes" => ChangePage,
    ReadCompactionLag: "troupe.store.compaction-lag" => f64,
    RenewLeases: "troupe.store.leases" => Vec<LeaseGrant>,
}

/// Proof of holding a lease. The store refuses a commit whose lease has since gone to someone else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub lease: SmolStr,
    pub epoch: i64,
}

/// Who makes a change, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// A user name, or an actor's.
    pub author: SmolStr,
    /// Who acted as the author.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonator: Option<SmolStr>,
    /// The change that led to this one. A user's own request has none.
    pub cause: Option<Revision>,
    pub fence: Option<Fence>,
}

/// Writes that all happen, at consecutive revisions, or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    /// Makes sending it again harmless: a commit that already happened gives its first answer.
    pub id: Uuid,
    pub origin: Origin,
    /// At most one for each key.
    pub writes: Vec<Write>,
    /// Other keys that must be as the writer saw them.
    pub guards: Vec<Guard>,
    /// Cluster-wide unique values, such as a ClusterIP, that must be free and become taken.
    #[serde(rename = "claims")]
    pub reservations: Vec<String>,
    pub releases: Vec<String>,
}

impl Commit {
    /// Whether all that it writes [is a heartbeat](Resource::is_heartbeat).
    pub fn is_heartbeat(&self) -> bool {
        self.writes.iter().all(|write| write.over.key.resource.is_heartbeat())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub key: Key,
    /// `None`: the key must be absent.
    pub revision: Option<Revision>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    /// What this replaces.
    pub over: Guard,
    /// `None` deletes.
    pub body: Option<Body>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Durable. The revision is that of the first write.
    Committed(Revision),
    /// A key was not as assumed, or a reservation is taken. A snapshot at `head` shows which.
    Conflict { head: Revision },
    /// The sender's lease has gone to someone else.
    Fenced,
}

/// One entry of the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub revision: Revision,
    pub key: Key,
    /// `None`: the object was deleted.
    pub body: Option<Body>,
    pub author: SmolStr,
    pub at: Timestamp,
    pub cause: Option<Revision>,
    /// What this replaced. Filled only where [`ReadChanges::of`] names a resource.
    pub previous: Option<(Revision, Body)>,
}

/// Asks for the latest revision. The answer covers every write that was answered before the question.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadHead;

/// Asks for how many seconds the oldest change in the log has been due for compaction.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadCompactionLag;

/// Asks for the next page of all objects, in key order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadObjects {
    pub after: Key,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObjectPage {
    /// Empty after the last page.
    pub objects: Vec<(Key, Revision, Body)>,
    /// The revision at which this page was read.
    pub head: Revision,
}

/// Asks for the next page of the log, or gets [`StoreError::Compacted`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadChanges {
    pub after: Revision,
    /// Only this resource's changes, with their previous values.
    pub of: Option<Resource>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChangePage {
    /// Empty if nothing wanted has happened up to `head`.
    pub changes: Vec<Change>,
    pub head: Revision,
    /// The last of the changes that `troupe forget` has taken a value from. A later one, up to `head`, replaces it.
    pub forgotten: Option<Revision>,
}

impl ChangePage {
    /// For a reader who shows each change: one that is forgotten is as good as compacted.
    pub fn whole(self, asked: Revision) -> Result<Self, StoreError> {
        match self.forgotten {
            Some(oldest) => Err(StoreError::Compacted { asked, oldest }),
            None => Ok(self),
        }
    }
}

/// Takes or keeps every lease that one process wants, and gives up those it no longer does.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RenewLeases {
    pub holder: SmolStr,
    pub wanted: Vec<SmolStr>,
    /// The process also wants its even share of each of these.
    pub pools: Vec<LeasePool>,
    /// Fences under which work has ended. Their leases get new epochs, so that none of its writes can still land.
    pub spent: Vec<Fence>,
    pub for_milliseconds: u32,
}

/// The leases `NAME/0`, `NAME/1` and so on, which the live processes that want them divide among themselves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeasePool {
    pub name: SmolStr,
    pub shards: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseGrant {
    pub fence: Fence,
    /// No earlier holder wrote anything after this revision.
    pub since: Revision,
}

/// Adds and removes sealed keys, in one transaction, and answers with all that there then are, by name.
/// One whose name is taken is not added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UpdateKeys {
    pub add: BTreeMap<String, String>,
    pub remove: Vec<String>,
}
