//! Roles and their bindings, in a namespace and across the cluster.

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use serde_json::Value;
use troupe_model::Json;
use troupe_model::names::{dns_subdomain, path_segment};

use super::workload::is_valid;
use crate::check::{Field, labels};
use crate::edit::{each, fill_zero};
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names};

const GROUP: &str = "rbac.authorization.k8s.io";

const RBAC: Declaration = Declaration { name: Some(path_segment), creates_on_update: true, ..Declaration::PLAIN };
const BINDING: Declaration = Declaration {
    defaults: default_binding,
    columns: &[
        NAME,
        Column::new("Role", "The role that it grants.", role),
        AGE,
        Column::new("Users", "The users who get it.", |binding| subjects(binding, "User")).wide(),
        Column::new("Groups", "The groups that get it.", |binding| subjects(binding, "Group")).wide(),
        Column::new("ServiceAccounts", "The service accounts that get it.", |binding| {
            subjects(binding, "ServiceAccount")
        })
        .wide(),
    ],
    ..RBAC
};

pub static ROLE: Declaration =
    Declaration { names: Names::of::<Role>(), validate: |_, role| validate_rules(role, true), ..RBAC };
pub static CLUSTER_ROLE: Declaration =
    Declaration { names: Names::of::<ClusterRole>(), validate: |_, role| validate_cluster_role(role), ..RBAC };
pub static ROLE_BINDING: Declaration = Declaration {
    names: Names::of::<RoleBinding>(),
    validate: |_, binding| validate_binding(binding, true),
    ..BINDING
};
pub static CLUSTER_ROLE_BINDING: Declaration = Declaration {
    names: Names::of::<ClusterRoleBinding>(),
    validate: |_, binding| validate_binding(binding, false),
    ..BINDING
};

fn validate_rules(role: Field, namespaced: bool) {
    role.at("rules").each(|rule| {
        rule.at("verbs").or_missing("verbs must contain at least one value");
        let urls = rule.at("nonResourceURLs");
        if urls.is_set() {
            urls.invalid_if(namespaced, "namespaced rules cannot apply to non-resource URLs");
            let mixed = rule.count(&["apiGroups", "resources", "resourceNames"]) > 0;
            urls.invalid_if(mixed, "rules cannot apply to both regular resources and non-resource URLs");
        } else {
            rule.at("apiGroups").or_missing("resource rules must supply at least one api group");
            rule.at("resources").or_missing("resource rules must supply at least one resource");
        }
    });
}

fn validate_cluster_role(role: Field) {
    validate_rules(role, false);
    let aggregation = role.optional("aggregationRule");
    let selectors = aggregation.at("clusterRoleSelectors");
    selectors.or_missing("at least one clusterRoleSelector required if aggregationRule is non-nil").each(|selector| {
        selector.then(labels::selector).invalid_if(!is_valid(selector.value), "invalid label selector.");
    });
}

fn default_binding(binding: &mut Value) {
    fill_zero(binding, "roleRef.apiGroup", GROUP);
    each(binding, "subjects", |subject| {
        if matches!(subject["kind"].text(), "User" | "Group") {
            subject.set_default("apiGroup", GROUP);
        }
    });
}

fn validate_binding(binding: Field, namespaced: bool) {
    let role = binding.at("roleRef");
    role.at("apiGroup").one_of(&[GROUP]);
    role.at("kind").one_of(if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    role.required("name").is(path_segment);
    role.if_changed().invalid("cannot change roleRef");
    binding.at("subjects").each(|subject| {
        let name = subject.required("name");
        match subject.at("kind").one_of(&["ServiceAccount", "User", "Group"]).text() {
            "ServiceAccount" => {
                name.is(dns_subdomain);
                subject.at("apiGroup").one_of(&[""]);
                subject.when(!namespaced).required("namespace");
            }
            "User" | "Group" => _ = subject.at("apiGroup").one_of(&[GROUP]),
            _ => {}
        }
    });
}

fn role(binding: &Value) -> Value {
    format!("{}/{}", binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text()).into()
}

fn subjects(binding: &Value, kind: &str) -> Value {
    let describe = |subject: &Value| match kind {
        "ServiceAccount" => format!("{}/{}", subject["namespace"].text(), subject["name"].text()),
        _ => subject["name"].text().into(),
    };
    let subjects = binding["subjects"].items().iter().filter(|subject| subject["kind"] == kind);
    subjects.map(describe).collect::<Vec<_>>().join(", ").into()
}
