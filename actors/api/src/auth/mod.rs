//! Who is asking, and whether they may. Nothing is allowed unless a rule says so.

pub mod authenticate;
pub mod graph;
pub mod impersonate;
pub mod node;
pub mod rbac;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use serde::Serialize;
use smol_str::SmolStr;
use troupe_model::pki::MASTERS;
use troupe_model::{Key, Snapshot, Status};

use self::graph::NodeGraph;

const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ANONYMOUS: &str = "system:anonymous";
pub const NODES: &str = "system:nodes";
pub const NODE_PREFIX: &str = "system:node:";
const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// It serializes as a `UserInfo`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct User {
    #[serde(rename = "username")]
    pub name: SmolStr,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub uid: SmolStr,
    pub groups: Vec<SmolStr>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// Someone who has proved who they are.
    pub fn new<G: Into<SmolStr>>(name: &str, groups: impl IntoIterator<Item = G>) -> Self {
        let mut user =
            Self { name: name.into(), groups: groups.into_iter().map(Into::into).collect(), ..Self::default() };
        if !user.is_in(AUTHENTICATED) && !user.is_in(UNAUTHENTICATED) {
            user.groups.push(SmolStr::new_static(if name == ANONYMOUS { UNAUTHENTICATED } else { AUTHENTICATED }));
        }
        user
    }

    pub fn anonymous() -> Self {
        Self::new(ANONYMOUS, [UNAUTHENTICATED])
    }

    pub fn service_account(namespace: &str, name: &str) -> Self {
        let groups = ["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
        Self::new(&format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}"), groups)
    }

    /// The author of a command. A node's actors have only the node's rights, even in the control plane's process.
    pub fn actor(author: &str) -> Self {
        Self::new(author, [if author.starts_with(NODE_PREFIX) { NODES } else { MASTERS }])
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|member_of| member_of == group)
    }

    /// The node that this user is.
    pub fn node(&self) -> Option<&str> {
        self.name.strip_prefix(NODE_PREFIX).filter(|_| self.is_in(NODES))
    }
}

/// The namespace and name of the service account that a user name stands for.
fn service_account_in(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')
}

/// Something that a user wants to do.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// An empty name or namespace in the key means all of them.
    Resource {
        verb: &'a str,
        key: &'a Key,
        subresource: &'a str,
        on_node: Option<&'a str>,
    },
    Path {
        verb: &'a str,
        path: &'a str,
    },
}

impl<'a> Access<'a> {
    pub fn to(verb: &'a str, key: &'a Key, subresource: &'a str) -> Self {
        Self::Resource { verb, key, subresource, on_node: None }
    }

    /// Whose RoleBindings count, or `""`. Those of a namespace also cover the Namespace object itself.
    fn namespace(self) -> &'a str {
        match self {
            Self::Resource { key, .. } if key.is::<Namespace>() => &key.name,
            Self::Resource { key, .. } => &key.namespace,
            Self::Path { .. } => "",
        }
    }
}

/// Decides by one snapshot.
#[derive(Clone, Copy)]
pub struct Authorizer<'a> {
    pub cluster: &'a Snapshot,
    pub graph: &'a NodeGraph,
}

impl Authorizer<'_> {
    /// Why `user` may, if they may.
    pub fn grant<'a>(&'a self, user: &'a User, access: Access) -> Option<Option<rbac::Grant<'a>>> {
        if user.is_in(MASTERS) || user.node().is_some_and(|node| node::allows(self, node, access)) {
            return Some(None);
        }
        rbac::grant(self.cluster, user, access).map(Some)
    }

    pub fn allows(&self, user: &User, access: Access) -> bool {
        self.grant(user, access).is_some()
    }

    pub fn require(&self, user: &User, access: Access) -> Result<(), Status> {
        if self.allows(user, access) {
            return Ok(());
        }
        let name = &user.name;
        let hint = rbac::missing_role(self.cluster, user, access).map(|why| format!(": {why}")).unwrap_or_default();
        Err(match access {
            Access::Path { verb, path } => {
                Status::new(403, "Forbidden", format_args!("forbidden: User {name:?} cannot {verb} path {path:?}"))
            }
            Access::Resource { verb, key, subresource, .. } => {
                let slash = if subresource.is_empty() { "" } else { "/" };
                let (resource, group) = (format!("{}{slash}{subresource}", key.resource.plural), &key.resource.group);
                let scope = match access.namespace() {
                    "" => "at the cluster scope".into(),
                    namespace => format!("in the namespace {namespace:?}"),
                };
                Status::forbidden(
                    key,
                    format_args!(
                        "User {name:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}{hint}"
                    ),
                )
            }
        })
    }
}

impl crate::api::Api {
    pub fn authorizer<'a>(&'a self, cluster: &'a Snapshot) -> Authorizer<'a> {
        Authorizer { cluster, graph: &self.node_graph }
    }
}
