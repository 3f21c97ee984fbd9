//! Where an object lives, and which version of it is meant.

use std::fmt;

use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::Typed;

/// A position in the cluster's one log of changes. Clients know it as `resourceVersion`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Revision(pub i64);

impl Revision {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Reads a `resourceVersion`, which is never negative.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().filter(|number| *number >= 0).map(Self)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A collection of objects, whatever API version they are read in. The core group is `""`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resource {
    pub group: SmolStr,
    pub plural: SmolStr,
}

impl Resource {
    pub const fn fixed(group: &'static str, plural: &'static str) -> Self {
        // An empty `&str` may point at no mapped page. Where glibc compares with AVX-512, that makes each comparison
        // take a slow path in the processor, and the core group is compared in every lookup.
        let group = if group.is_empty() { SmolStr::new_inline("") } else { SmolStr::new_static(group) };
        Self { group, plural: SmolStr::new_static(plural) }
    }

    pub fn new(group: &str, plural: &str) -> Self {
        Self { group: group.into(), plural: plural.into() }
    }

    pub fn is<K: Typed>(&self) -> bool {
        self.plural == K::URL_PATH_SEGMENT && self.group == K::GROUP
    }

    /// Whether writing it is a heartbeat. When those are late, healthy nodes and leaders are taken for dead.
    pub fn is_heartbeat(&self) -> bool {
        self.is::<Lease>()
    }

    /// The key of one object. The namespace of a cluster-scoped object is `""`.
    pub fn key(&self, namespace: &str, name: &str) -> Key {
        Key { resource: self.clone(), namespace: namespace.into(), name: name.into() }
    }
}

/// `pods`, `deployments.apps`.
impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => formatter.write_str(&self.plural),
            group => write!(formatter, "{}.{group}", self.plural),
        }
    }
}

/// The address of an object. Keys sort by their bytes, here and in Postgres.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub resource: Resource,
    /// Empty for a cluster-scoped object.
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl Key {
    pub fn of<K: Typed>(namespace: &str, name: &str) -> Self {
        K::RESOURCE.key(namespace, name)
    }

    pub fn is<K: Typed>(&self) -> bool {
        self.resource.is::<K>()
    }
}

/// `deployments.apps/default/web`, `nodes/node-1`.
impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(formatter, "{}/{}", self.resource, self.name),
            namespace => write!(formatter, "{}/{namespace}/{}", self.resource, self.name),
        }
    }
}
