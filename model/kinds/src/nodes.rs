//! What a node may see and do without any role. The node authorizer and the nodes' views both follow this.
//!
//! What a node *needs* is what can be reached from it along [`Edge`]s. Each object brings some edges, which depend on
//! that object alone, so the graph can be kept up change by change.

use serde_json::{Value, json};
use smol_str::SmolStr;
use troupe_model::kinds::Subresource;
use troupe_model::{Key, Object};

pub const READ: &[&str] = &["get", "list", "watch"];
pub(crate) const CHANGE: &[&str] = &["patch", "update"];
pub(crate) const WRITE: &[&str] = &["create", "patch", "update"];

pub struct NodeAccess {
    /// Which objects are in a node's view. It may also read those.
    pub view: Visible,
    /// If any are named, only changes to these fields are sent to all nodes at once. The rest go with the next page.
    pub urgent: &'static [&'static [&'static str]],
    /// What else a node may do. The NodeRestriction plugin, which sees the objects, confines its writes further.
    pub grants: &'static [Grant],
    pub edges: Option<fn(&Object) -> Vec<Edge>>,
    /// The little that a node which enforces NetworkPolicies is told of an object that it does not otherwise need.
    pub outline: Option<fn(&Object) -> Option<Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visible {
    None,
    Needed,
    All,
}

impl NodeAccess {
    pub(crate) const NONE: Self = Self { view: Visible::None, urgent: &[], grants: &[], edges: None, outline: None };
    pub(crate) const NEEDED: Self = Self { view: Visible::Needed, ..Self::NONE };
    pub(crate) const ALL: Self = Self { view: Visible::All, ..Self::NONE };

    pub(crate) const fn granting(self, grants: &'static [Grant]) -> Self {
        Self { grants, ..self }
    }

    pub(crate) const fn leading_to(self, edges: fn(&Object) -> Vec<Edge>) -> Self {
        Self { edges: Some(edges), ..self }
    }

    pub(crate) const fn outlined_by(self, outline: fn(&Object) -> Option<Value>) -> Self {
        Self { outline: Some(outline), ..self }
    }

    /// Its grants, and the right to read what is in the view.
    pub fn all_grants(&self) -> impl Iterator<Item = Grant> {
        let viewing = match self.view {
            Visible::None => None,
            Visible::Needed => Some(Grant::new(READ, Scope::Needed)),
            Visible::All => Some(Grant::any(READ)),
        };
        viewing.into_iter().chain(self.grants.iter().copied())
    }
}

#[derive(Clone, Copy)]
pub struct Grant {
    pub verbs: &'static [&'static str],
    pub subresource: Option<Subresource>,
    pub scope: Scope,
}

/// Which objects a [`Grant`] is for.
#[derive(Clone, Copy)]
pub enum Scope {
    Any,
    Needed,
    /// The one that has the node's name.
    Own,
    /// The same, in this namespace only.
    OwnIn(&'static str),
    /// Those that a field selector confines to the node.
    Selected,
    /// Those for which this holds, given the node's name.
    Where(fn(&Object, &str) -> bool),
}

impl Grant {
    pub(crate) const fn new(verbs: &'static [&'static str], scope: Scope) -> Self {
        Self { verbs, subresource: None, scope }
    }

    pub(crate) const fn any(verbs: &'static [&'static str]) -> Self {
        Self::new(verbs, Scope::Any)
    }

    pub(crate) const fn on(self, subresource: Subresource) -> Self {
        Self { subresource: Some(subresource), ..self }
    }
}

/// Who needs things.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Root {
    EveryNode,
    Node(SmolStr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Vertex {
    Root(Root),
    /// It need not exist.
    Object(Key),
    /// The way between two objects that must each name the other: the first brings the edge in, the second the edge out.
    Link(Box<[Key; 2]>),
    /// What holds for every pod in the namespace of this name.
    Namespace(SmolStr),
}

impl Vertex {
    pub(crate) const EVERY_NODE: Self = Self::Root(Root::EveryNode);

    pub(crate) fn node(name: &str) -> Self {
        Self::Root(Root::Node(name.into()))
    }

    pub(crate) fn link(from: Key, to: Key) -> Self {
        Self::Link(Box::new([from, to]))
    }
}

impl From<Key> for Vertex {
    fn from(key: Key) -> Self {
        Self::Object(key)
    }
}

/// Whoever needs `from` needs `to`. Edges must form no circle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: Vertex,
    pub to: Vertex,
}

impl Edge {
    pub(crate) fn new(from: impl Into<Vertex>, to: impl Into<Vertex>) -> Self {
        Self { from: from.into(), to: to.into() }
    }

    /// For an object that the node of the same name needs.
    pub(crate) fn from_namesake(object: &Object) -> Vec<Self> {
        vec![Self::new(Vertex::node(&object.key.name), object.key.clone())]
    }
}

/// The part of an object's metadata that every outline has.
pub(crate) fn outline_of(object: &Object, kind: &str) -> Value {
    let labels: Value = object.meta.labels.iter().collect();
    let metadata = json!({
        "name": object.key.name, "namespace": object.key.namespace, "uid": object.meta.uid, "labels": labels,
    });
    json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})
}
