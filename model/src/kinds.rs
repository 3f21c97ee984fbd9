//! What a kind is called, where it lives and what can be done to it. `troupe-kinds` declares the built-in ones.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::Resource;

pub const CRDS: Resource = Resource::fixed("apiextensions.k8s.io", "customresourcedefinitions");

pub const ALL_VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];

/// One resource in one API version. Custom resources get rows of the same type.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    pub resource: Resource,
    pub version: SmolStr,
    /// `v1`, `apps/v1`.
    pub api_version: SmolStr,
    /// `Deployment`.
    pub name: SmolStr,
    pub list_name: SmolStr,
    pub singular: SmolStr,
    pub namespaced: bool,
    pub verbs: &'static [&'static str],
    pub short_names: Vec<SmolStr>,
    pub categories: Vec<SmolStr>,
    pub subresources: Vec<Subresource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subresource {
    Approval,
    Attach,
    Binding,
    EphemeralContainers,
    Eviction,
    Exec,
    Finalize,
    Log,
    PortForward,
    Proxy,
    Resize,
    Scale,
    Status,
    Token,
}

impl Subresource {
    /// Its segment in a path.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Attach => "attach",
            Self::Binding => "binding",
            Self::EphemeralContainers => "ephemeralcontainers",
            Self::Eviction => "eviction",
            Self::Exec => "exec",
            Self::Finalize => "finalize",
            Self::Log => "log",
            Self::PortForward => "portforward",
            Self::Proxy => "proxy",
            Self::Resize => "resize",
            Self::Scale => "scale",
            Self::Status => "status",
            Self::Token => "token",
        }
    }

    pub fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Approval | Self::EphemeralContainers | Self::Resize | Self::Scale | Self::Status => {
                &["get", "patch", "update"]
            }
            Self::Attach | Self::Exec | Self::PortForward => &["create", "get"],
            Self::Binding | Self::Eviction | Self::Token => &["create"],
            Self::Finalize => &["update"],
            Self::Log => &["get"],
            Self::Proxy => &["create", "delete", "get", "patch", "update"],
        }
    }

    /// The `apiVersion` and `kind` of its body, where that is not the object itself.
    pub fn body(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Binding => Some(("v1", "Binding")),
            Self::Eviction => Some(("policy/v1", "Eviction")),
            Self::Scale => Some(("autoscaling/v1", "Scale")),
            Self::Token => Some(("authentication.k8s.io/v1", "TokenRequest")),
            _ => None,
        }
    }
}

impl Kind {
    pub fn new(api_version: &str, name: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            resource: Resource::new(group_of(api_version), plural),
            version: api_version.rsplit('/').next().unwrap_or_default().into(),
            api_version: api_version.into(),
            name: name.into(),
            list_name: format!("{name}List").into(),
            singular: name.to_lowercase().into(),
            namespaced,
            verbs: ALL_VERBS,
            short_names: Vec::new(),
            categories: Vec::new(),
            subresources: Vec::new(),
        }
    }

    pub fn has(&self, subresource: Subresource) -> bool {
        self.subresources.contains(&subresource)
    }

    /// Whether objects of this kind are kept. Reviews and bindings are only answered.
    pub fn is_stored(&self) -> bool {
        self.verbs.contains(&"watch")
    }
}

/// The group of an `apiVersion`: `""` for `v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
