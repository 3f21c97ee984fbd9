//! Role-based access: what the roles that are bound to a user let them do.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use smol_str::SmolStr;
use troupe_model::terms::Term;
use troupe_model::user::service_account_in;
use troupe_model::{Key, Resource, Snapshot, User};

use super::Access;

/// One binding that applies to a user.
#[derive(Clone, Copy)]
pub struct RoleGrant<'a> {
    binding: &'a Key,
    role: &'a RoleRef,
    subject: &'a Subject,
    pub rules: &'a [PolicyRule],
}

impl fmt::Display for RoleGrant<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { binding, role, subject, .. } = self;
        let qualified =
            |name: &str, namespace: &str| [name, namespace].join(if namespace.is_empty() { "" } else { "/" });
        let kind = if binding.namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" };
        let home = if subject.kind == "ServiceAccount" { home_of(subject, binding) } else { "" };
        let binding = qualified(&binding.name, &binding.namespace);
        let who = qualified(&subject.name, home);
        write!(
            formatter,
            "RBAC: allowed by {kind} {binding:?} of {} {:?} to {} {who:?}",
            role.kind, role.name, subject.kind
        )
    }
}

/// The first binding that allows `access`.
pub fn grant<'a>(cluster: &'a Snapshot, user: &'a User, access: Access) -> Option<RoleGrant<'a>> {
    grants(cluster, user, access.namespace()).find(|grant| grant.rules.iter().any(|rule| allows(rule, access)))
}

/// Says so if one of the user's bindings names a role that does not exist, which is often why `access` is refused.
pub fn missing_role(cluster: &Snapshot, user: &User, access: Access) -> Option<String> {
    let (_, role, _) = bindings(cluster, user, access.namespace())
        .find(|(binding, role, _)| rules_of(cluster, &role.kind, &binding.namespace, &role.name).is_none())?;
    Some(format!("RBAC: {}.rbac.authorization.k8s.io {:?} not found", role.kind.to_lowercase(), role.name))
}

/// Every binding that gives `user` a role in `namespace`.
pub fn grants<'a>(
    cluster: &'a Snapshot,
    user: &'a User,
    namespace: &str,
) -> impl Iterator<Item = RoleGrant<'a>> + use<'a> {
    bindings(cluster, user, namespace).filter_map(move |(binding, role, subject)| {
        Some(RoleGrant {
            binding,
            role,
            subject,
            rules: rules_of(cluster, &role.kind, &binding.namespace, &role.name)?,
        })
    })
}

/// What cannot be decoded names nobody.
fn bindings<'a>(
    cluster: &'a Snapshot,
    user: &'a User,
    namespace: &str,
) -> impl Iterator<Item = (&'a Key, &'a RoleRef, &'a Subject)> + use<'a> {
    let naming = |namespace: SmolStr| {
        let groups = user.groups.iter().map(|name| Term::Group { namespace: namespace.clone(), name: name.clone() });
        let terms = groups.chain([Term::User { namespace: namespace.clone(), name: user.name.clone() }]);
        let found = terms.flat_map(|term| cluster.having(term)).map(|binding| (&binding.key.name, binding));
        BTreeMap::from_iter(found).into_values()
    };
    let everywhere = naming(SmolStr::default()).filter_map(|object| {
        object.decoded::<ClusterRoleBinding>().ok().map(|binding| (&object.key, &binding.role_ref, &binding.subjects))
    });
    let here = (!namespace.is_empty()).then(|| naming(namespace.into())).into_iter().flatten().filter_map(|object| {
        object.decoded::<RoleBinding>().ok().map(|binding| (&object.key, &binding.role_ref, &binding.subjects))
    });
    everywhere.chain(here).filter_map(move |(binding, role, subjects)| {
        Some((binding, role, subjects.iter().flatten().find(|subject| names(subject, binding, user))?))
    })
}

/// The rules of a ClusterRole, or of a Role in `namespace`.
pub fn rules_of<'a>(cluster: &'a Snapshot, kind: &str, namespace: &str, name: &str) -> Option<&'a [PolicyRule]> {
    let rules = match kind {
        "Role" => &cluster.find::<Role>(namespace, name)?.decoded::<Role>().ok()?.rules,
        _ => &cluster.find::<ClusterRole>("", name)?.decoded::<ClusterRole>().ok()?.rules,
    };
    Some(listed(rules))
}

fn home_of<'a>(subject: &'a Subject, binding: &'a Key) -> &'a str {
    subject.namespace.as_deref().unwrap_or(&binding.namespace)
}

fn names(subject: &Subject, binding: &Key, user: &User) -> bool {
    match subject.kind.as_str() {
        "User" => user.name == subject.name,
        "Group" => user.is_in(&subject.name),
        "ServiceAccount" => service_account_in(&user.name) == Some((home_of(subject, binding), &subject.name)),
        _ => false,
    }
}

fn listed<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

fn allows(rule: &PolicyRule, access: Access) -> bool {
    let has = |list: &[String], wanted: &str| list.iter().any(|entry| entry == "*" || entry == wanted);
    match access {
        Access::Path { verb, path } => {
            let covers =
                |url: &String| url == path || (url.ends_with('*') && path.starts_with(url.trim_end_matches('*')));
            has(&rule.verbs, verb) && listed(&rule.non_resource_urls).iter().any(covers)
        }
        Access::Resource { verb, key, subresource, .. } => {
            let covers = |resource: &String| match resource.split_once('/') {
                None => resource == "*" || (subresource.is_empty() && key.resource.plural == *resource),
                Some((parent, child)) => {
                    !child.is_empty() && child == subresource && (parent == "*" || key.resource.plural == parent)
                }
            };
            let names = listed(&rule.resource_names);
            has(&rule.verbs, verb)
                && has(listed(&rule.api_groups), &key.resource.group)
                && listed(&rule.resources).iter().any(covers)
                && (names.is_empty() || names.iter().any(|name| key.name == *name))
        }
    }
}

/// The single permissions in `wanted` that none of the `held` rules gives, written as rules. A wildcard is given only
/// by a wildcard.
pub fn not_held<'a>(held: &'a [&PolicyRule], wanted: &'a PolicyRule) -> impl Iterator<Item = String> + 'a {
    let lacks = move |access: Access| !held.iter().any(|rule| allows(rule, access));
    let names = move || {
        listed(&wanted.resource_names).iter().map(Some).chain(listed(&wanted.resource_names).is_empty().then_some(None))
    };
    wanted.verbs.iter().flat_map(move |verb| {
        let paths = listed(&wanted.non_resource_urls).iter().filter(move |path| lacks(Access::Path { verb, path }));
        let resources = listed(&wanted.api_groups).iter().flat_map(move |group| {
            listed(&wanted.resources).iter().flat_map(move |resource| names().map(move |name| (group, resource, name)))
        });
        let resources = resources.filter_map(move |(group, resource, name)| {
            let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            // No object has this name, so only a rule for all names allows it.
            let key = Resource::new(group, plural).key("", name.map_or("/", String::as_str));
            lacks(Access::to(verb, &key, subresource)).then(|| {
                let name = name.map(|name| format!("ResourceNames:[{name:?}], ")).unwrap_or_default();
                format!("{{APIGroups:[{group:?}], Resources:[{resource:?}], {name}Verbs:[{verb:?}]}}")
            })
        });
        resources.chain(paths.map(move |path| format!("{{NonResourceURLs:[{path:?}], Verbs:[{verb:?}]}}")))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use troupe_kinds::fixture;

    use super::*;

    fn rule(verbs: &str, resources: &str, names: &[&str]) -> Value {
        json!({"verbs": [verbs], "apiGroups": ["apps"], "resources": [resources], "resourceNames": names})
    }

    #[test]
    fn a_binding_gives_its_rules_to_its_subjects_in_its_namespace() {
        let api_version = "rbac.authorization.k8s.io/v1";
        let cluster = fixture::cluster([
            json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": {"name": "r"}, "rules": [
                rule("get", "deployments", &["web"]), rule("*", "*/scale", &[]), {"verbs": ["get"], "nonResourceURLs": ["*"]},
            ]}),
            json!({"apiVersion": api_version, "kind": "RoleBinding", "metadata": {"name": "b"},
                "roleRef": {"kind": "ClusterRole", "name": "r"}, "subjects": [{"kind": "ServiceAccount", "name": "s"}]}),
        ]);
        let ours = User::service_account("default", "s");
        let theirs = User::service_account("other", "s");
        let cases = [
            (&ours, "get", "default", "web", "", true),
            (&ours, "get", "default", "db", "", false),
            (&ours, "list", "default", "", "", false),
            (&ours, "get", "default", "web", "status", false),
            (&ours, "patch", "default", "db", "scale", true),
            (&ours, "get", "other", "web", "", false),
            (&ours, "get", "", "web", "", false),
            (&theirs, "get", "default", "web", "", false),
        ];
        for (user, verb, namespace, name, subresource, allowed) in cases {
            let key = Resource::new("apps", "deployments").key(namespace, name);
            assert_eq!(
                grant(&cluster, user, Access::to(verb, &key, subresource)).is_some(),
                allowed,
                "{verb} {key} {subresource}"
            );
        }
        assert!(grant(&cluster, &ours, Access::Path { verb: "get", path: "/metrics" }).is_none());
    }

    #[test]
    fn only_what_is_held_can_be_handed_on() {
        let cases = [
            (rule("*", "*", &[]), rule("get", "pods/log", &["a"]), 0),
            (rule("get", "pods", &[]), rule("*", "pods", &[]), 1),
            (rule("get", "pods", &[]), rule("get", "*", &[]), 1),
            (rule("get", "pods", &["a", ""]), rule("get", "pods", &[]), 1),
            (rule("get", "pods", &["a"]), rule("get", "pods", &["a", "b", "c"]), 2),
            (rule("get", "*/scale", &[]), rule("get", "deployments/scale", &[]), 0),
        ];
        for (held, wanted, missing) in cases {
            let [held, wanted] = [held, wanted].map(|rule| serde_json::from_value::<PolicyRule>(rule).unwrap());
            assert_eq!(not_held(&[&held], &wanted).count(), missing, "{held:?} {wanted:?}");
        }
    }
}
