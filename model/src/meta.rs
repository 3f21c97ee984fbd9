//! The part of an object's metadata that selectors, owners and deletion need. It is kept decoded for every object.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub type Uid = SmolStr;

/// Held by an owner whose dependents must go first.
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";
/// Held by an owner whose dependents must be let go of first.
pub const ORPHAN_FINALIZER: &str = "orphan";
/// Held by a CRD until its custom resources are gone.
pub const CRD_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

/// The annotation in which a client-side apply keeps what it applied.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub uid: Uid,
    pub generation: i64,
    pub created: Timestamp,
    /// `deletionTimestamp`: when the grace period ends.
    pub deleted: Option<Timestamp>,
    pub labels: Labels,
    pub owners: Box<[Owner]>,
    pub finalizers: Box<[SmolStr]>,
}

impl Meta {
    /// The one owner that manages this object.
    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller == Some(true))
    }

    pub fn is_deleting(&self) -> bool {
        self.deleted.is_some()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}

/// One of `ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: SmolStr,
    pub kind: SmolStr,
    pub name: SmolStr,
    pub uid: Uid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// Labels as a sorted slice: a tree would cost each object half a kilobyte.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<[(SmolStr, SmolStr)]>);

impl Labels {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find_map(|(candidate, value)| (candidate == name).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl<N: Into<SmolStr>, V: Into<SmolStr>> FromIterator<(N, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut pairs: Box<[_]> = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        pairs.sort();
        Self(pairs)
    }
}
