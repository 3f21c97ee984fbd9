//! What a snapshot can find objects by, beside their keys: the things that a request would otherwise scan for.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleBinding};
use serde_json::Value;
use smol_str::SmolStr;

use crate::meta::Uid;
use crate::user::service_account_name;
use crate::{Json, Object};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    Owner(Uid),
    /// A RoleBinding's subject, or with no namespace a ClusterRoleBinding's. A service account is a user here.
    User {
        namespace: SmolStr,
        name: SmolStr,
    },
    Group {
        namespace: SmolStr,
        name: SmolStr,
    },
    ClusterIp(Ipv4Addr),
    NodePort(u32),
}

impl Term {
    pub(crate) fn all_of(object: &Object) -> BTreeSet<Self> {
        let key = &object.key;
        let mut terms = BTreeSet::from_iter(object.meta.owners.iter().map(|owner| Self::Owner(owner.uid.clone())));
        if key.is::<Service>() {
            let spec = object.field(&["spec"]);
            terms.extend(spec["clusterIP"].text().parse().ok().map(Self::ClusterIp));
            terms.extend(node_ports(&spec).map(Self::NodePort));
        } else if key.is::<RoleBinding>() || key.is::<ClusterRoleBinding>() {
            terms.extend(object.field(&["subjects"]).items().iter().map(|it| Self::subject(&key.namespace, it)));
        }
        terms
    }

    fn subject(binding_namespace: &SmolStr, subject: &Value) -> Self {
        let namespace = binding_namespace.clone();
        let name = subject["name"].text();
        match subject["kind"].text() {
            "Group" => Self::Group { namespace, name: name.into() },
            "ServiceAccount" => {
                let name = service_account_name(subject["namespace"].as_str().unwrap_or(&namespace), name).into();
                Self::User { namespace, name }
            }
            _ => Self::User { namespace, name: name.into() },
        }
    }
}

/// Those that the `spec` of a Service holds.
pub fn node_ports(spec: &Value) -> impl Iterator<Item = u32> {
    let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    ports.filter_map(|port| u32::try_from(port.as_i64()?).ok())
}
