//! Whether a user may. Nothing is allowed unless a rule says so.

mod graph;
mod node;
pub(crate) mod rbac;
mod token;

use k8s_openapi::api::core::v1::Namespace;
use troupe_model::pki::MASTERS;
use troupe_model::{Key, Snapshot, Status, User};

pub use self::graph::{NodeGraph, NodeNeeds, Reachable};
pub use self::token::{BadToken, CREDENTIAL_ID, POD_NAME, token_user};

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
    pub(crate) fn grant<'a>(&'a self, user: &'a User, access: Access) -> Option<Option<rbac::RoleGrant<'a>>> {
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
                let resource = format!("{}{slash}{subresource}", key.resource.plural);
                let group = &key.resource.group;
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
