//! The row of each kind, and the table that finds it.

pub mod claim;
mod config_map;
mod custom;
mod deployment;
mod endpoint_slice;
mod endpoints;
mod event;
mod lease;
mod namespace;
mod node;
mod pod;
mod rbac;
mod replica_set;
pub mod requests;
mod secret;
mod service;
mod service_account;
mod workload;

use serde_json::Value;
use troupe_model::kinds::Kind;

use crate::Rules;
use crate::edit::get;

/// The rules of a kind. One that is not built in gets those of custom resources.
pub fn of(kind: &Kind) -> &'static Rules {
    built_in(&kind.api_version, &kind.resource.plural).unwrap_or(&custom::RULES)
}

fn built_in(api_version: &str, plural: &str) -> Option<&'static Rules> {
    Some(match (api_version, plural) {
        ("v1", "bindings") => &requests::BINDING,
        ("v1", "configmaps") => &config_map::RULES,
        ("v1", "endpoints") => &endpoints::RULES,
        ("v1", "events") => &event::RULES,
        ("v1", "namespaces") => &namespace::RULES,
        ("v1", "nodes") => &node::RULES,
        ("v1", "persistentvolumeclaims") => &claim::RULES,
        ("v1", "pods") => &pod::RULES,
        ("v1", "replicationcontrollers") => &replica_set::REPLICATION_CONTROLLER,
        ("v1", "secrets") => &secret::RULES,
        ("v1", "serviceaccounts") => &service_account::RULES,
        ("v1", "services") => &service::RULES,
        ("apps/v1", "deployments") => &deployment::RULES,
        ("apps/v1", "replicasets") => &replica_set::RULES,
        ("authentication.k8s.io/v1", "selfsubjectreviews") => &requests::UNCHECKED,
        ("authentication.k8s.io/v1", "tokenreviews") => &requests::UNCHECKED,
        ("authorization.k8s.io/v1", "localsubjectaccessreviews") => &requests::LOCAL_ACCESS_REVIEW,
        ("authorization.k8s.io/v1", "selfsubjectaccessreviews") => &requests::SELF_ACCESS_REVIEW,
        ("authorization.k8s.io/v1", "selfsubjectrulesreviews") => &requests::UNCHECKED,
        ("authorization.k8s.io/v1", "subjectaccessreviews") => &requests::ACCESS_REVIEW,
        ("coordination.k8s.io/v1", "leases") => &lease::RULES,
        ("discovery.k8s.io/v1", "endpointslices") => &endpoint_slice::RULES,
        ("events.k8s.io/v1", "events") => &event::NEWER_RULES,
        ("rbac.authorization.k8s.io/v1", "clusterrolebindings") => &rbac::CLUSTER_ROLE_BINDING,
        ("rbac.authorization.k8s.io/v1", "clusterroles") => &rbac::CLUSTER_ROLE,
        ("rbac.authorization.k8s.io/v1", "rolebindings") => &rbac::ROLE_BINDING,
        ("rbac.authorization.k8s.io/v1", "roles") => &rbac::ROLE,
        _ => return None,
    })
}

/// The metadata and spec of a Pod, or of the template in a built-in workload. `kind` is a name such as `Deployment`.
pub fn pod_spec<'a>(kind: &str, object: &'a Value) -> Option<(&'a Value, &'a Value)> {
    let pod = match kind {
        "Pod" => object,
        _ => get(object, of(troupe_model::kinds::BUILT_IN.iter().find(|row| row.name == kind)?).template?),
    };
    Some((&pod["metadata"], pod.get("spec")?))
}
