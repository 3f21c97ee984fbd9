//! Nobody can give out a permission that they do not hold, unless they may `escalate` or `bind`.

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding};
use serde::Deserialize;
use serde_json::{Value, json};
use troupe_model::{Json, Key, Status, Typed};

use super::Attributes;
use crate::attempt::Attempt;
use crate::auth::{Access, rbac};

/// A role can multiply out to millions of permissions. The message names only this many.
const MAX_NAMED: usize = 20;

pub fn forbid(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    let is_role = change.writes::<Role>() || change.writes::<ClusterRole>();
    let is_binding = change.writes::<RoleBinding>() || change.writes::<ClusterRoleBinding>();
    // Whoever collects garbage may change owners and finalizers without holding the role.
    let same = |old: &Value| {
        ["rules", "aggregationRule", "subjects"].iter().all(|field| old[field] == object[field])
            && ["labels", "annotations"].iter().all(|field| old["metadata"][field] == object["metadata"][field])
    };
    if !(is_role || is_binding) || change.old.is_some_and(same) {
        return Ok(());
    }
    let cluster = &attempt.cluster;
    let user = &attempt.request.user;
    let namespace = &attempt.key.namespace;
    let kind = object["roleRef"]["kind"].text();
    let name = object["roleRef"]["name"].text();
    let role = if kind == "Role" { Role::RESOURCE } else { ClusterRole::RESOURCE }.key(namespace, name);
    let exemption = if is_role { Access::to("escalate", &attempt.key, "") } else { Access::to("bind", &role, "") };
    if attempt.authorizer().allows(user, exemption) {
        return Ok(());
    }
    let given: Vec<PolicyRule> = if is_binding {
        let missing = || Status::not_found(&Key { namespace: "".into(), ..role.clone() });
        rbac::rules_of(cluster, kind, namespace, name).ok_or_else(missing)?.to_vec()
    } else {
        // An aggregated role may come to hold anything.
        let everything = json!([{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}, {"verbs": ["*"], "nonResourceURLs": ["*"]}]);
        let rules = if object["aggregationRule"].is_null() { &object["rules"] } else { &everything };
        Option::<Vec<_>>::deserialize(rules).map_err(Status::internal)?.unwrap_or_default()
    };
    let held: Vec<&PolicyRule> = rbac::grants(cluster, user, namespace).flat_map(|grant| grant.rules).collect();
    let missing: Vec<String> = given.iter().flat_map(|rule| rbac::not_held(&held, rule)).take(MAX_NAMED).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let groups: Vec<String> = user.groups.iter().map(|group| format!("{group:?}")).collect();
    Err(attempt.forbid(format_args!(
        "user {:?} (groups=[{}]) is attempting to grant RBAC permissions not currently held:\n{}",
        user.name,
        groups.join(" "),
        missing.join("\n")
    )))
}
