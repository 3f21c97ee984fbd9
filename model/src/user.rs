//! Who a request is from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::pki::MASTERS;

const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ANONYMOUS: &str = "system:anonymous";
pub const NODES: &str = "system:nodes";
pub const NODE_PREFIX: &str = "system:node:";
/// Names that begin so are the cluster's own to give.
pub const SYSTEM_PREFIX: &str = "system:";
/// With a name after it, the ClusterRoleBinding that stands for a user of `troupe user add`. Their certificates name
/// its UID, and it owns their other bindings.
pub const USER_RECORD_PREFIX: &str = "troupe:user:";
const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// It serializes as a `UserInfo`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    #[serde(rename = "username")]
    pub name: SmolStr,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub uid: SmolStr,
    pub groups: Vec<SmolStr>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
    /// Who is acting as this user.
    #[serde(skip)]
    pub impersonator: Option<SmolStr>,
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
        Self::new(&service_account_name(namespace, name), groups)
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

pub fn service_account_name(namespace: &str, name: &str) -> String {
    format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}")
}

/// The namespace and name of the service account that a user name stands for.
pub fn service_account_in(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')
}
