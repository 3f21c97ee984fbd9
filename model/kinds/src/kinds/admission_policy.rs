//! ValidatingAdmissionPolicies and their bindings.

use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::kinds::Subresource;
use troupe_model::names::{dns_1035_label, dns_subdomain, path_segment, qualified_name};

use troupe_schema::cel::{Scope, Yields};

use super::webhooks::{FAILURE_POLICIES, default_matching, validate_conditions, validate_matching};
use crate::check::conditions::conditions;

use crate::check::expression::compiles;
use crate::check::formats::is_made_of;
use crate::check::{Field, labels};
use crate::declaration::{USER_METADATA, WITH_SPEC};
use crate::edit::{each, fill};
use crate::table::{AGE, Column, NAME, UNSET};
use crate::{Declaration, Names, WriteContext};

const RULE_LISTS: &[&str] = &["resourceRules", "excludeResourceRules"];
const ADMISSION: Declaration = Declaration {
    strict_finalizers: false,
    generation: WITH_SPEC,
    needs_version_to_update: true,
    ..Declaration::PLAIN
};

pub static POLICY: Declaration = Declaration {
    names: Names::of::<ValidatingAdmissionPolicy>().category("api-extensions").with(&[Subresource::Status]),
    defaults: |policy| {
        fill(policy, "spec.failurePolicy", "Fail");
        each(policy, "spec.matchConstraints", |matcher| default_matching(matcher, RULE_LISTS));
    },
    initial_status: Some(|| json!({})),
    status_keeps: USER_METADATA,
    validate: validate_policy,
    validate_status: |policy| conditions(policy.at("status.conditions")),
    columns: &[
        NAME,
        Column::size("Validations", "How many checks it makes.", "spec.validations"),
        Column::new("ParamKind", "The kind of its parameters.", |policy| {
            policy["spec"]
                .get("paramKind")
                .map_or(UNSET.into(), |it| format!("{}/{}", it["apiVersion"].text(), it["kind"].text()).into())
        }),
        AGE,
    ],
    ..ADMISSION
};

pub static POLICY_BINDING: Declaration = Declaration {
    names: Names::of::<ValidatingAdmissionPolicyBinding>().category("api-extensions"),
    defaults: |binding| each(binding, "spec.matchResources", |matcher| default_matching(matcher, RULE_LISTS)),
    validate: validate_binding,
    columns: &[
        NAME,
        Column::text("PolicyName", "The policy that it applies.", "spec.policyName", ""),
        Column::new("ParamRef", "The policy's parameters.", parameters),
        AGE,
    ],
    ..ADMISSION
};

fn validate_policy(_: &WriteContext, policy: Field) {
    let spec = policy.at("spec");
    spec.at("failurePolicy").one_of(FAILURE_POLICIES);
    spec.optional("paramKind").then(|kind| {
        let api_version = kind.required("apiVersion");
        let (group, version) = api_version.text().split_once('/').unwrap_or(("", api_version.text()));
        api_version.text_is(version, dns_1035_label).when(!group.is_empty()).text_is(group, dns_subdomain);
        kind.required("kind").is(super::crd::kind_name);
    });
    spec.required("matchConstraints").then(|matcher| validate_matching(matcher, RULE_LISTS)).required("resourceRules");
    let names: Vec<_> = spec["variables"].items().iter().map(|variable| variable["name"].text()).collect();
    let scope = Scope { has_params: spec.has("paramKind"), variables: &names, ..Scope::default() };
    validate_conditions(spec.at("matchConditions"), |condition| expression(condition, Yields::Bool, scope));
    let mut earlier = 0;
    spec.at("variables").each(|variable| {
        let name = variable.at("name").or_missing("name is not specified");
        let is_identifier =
            is_made_of(name.text(), "_") && !name.text().starts_with(|first: char| first.is_ascii_digit());
        name.invalid_if(!is_identifier, "must be a valid CEL identifier");
        expression(variable.at("expression"), Yields::Anything, Scope { variables: &names[..earlier], ..scope });
        earlier += 1;
    });
    let checks = ["validations", "auditAnnotations"];
    for name in checks {
        spec.at(name)
            .missing_if(spec.count(&checks) == 0, "validations or auditAnnotations must contain at least one item");
    }
    spec.at("validations").each(|validation| {
        expression(validation.at("expression"), Yields::Bool, scope);
        validation.filled("messageExpression").then(|message| expression(message, Yields::String, scope));
        let message = validation.filled("message");
        message
            .invalid_if(message.text().trim().is_empty(), "message must be non-empty if specified")
            .invalid_if(message.text().trim().contains('\n'), "message must not contain line breaks");
        validation.optional("reason").one_of(&["Forbidden", "Invalid", "RequestEntityTooLarge"]);
    });
    spec.at("auditAnnotations").distinct_by("key").each(|annotation| {
        annotation
            .at("key")
            .text_is(&format!("{}/{}", policy["metadata.name"].text(), annotation["key"].text()), qualified_name);
        expression(annotation.at("valueExpression"), Yields::String, scope);
    });
}

fn expression(field: Field, yields: Yields, scope: Scope) {
    compiles(field.missing_if(field.text().trim().is_empty(), "expression is not specified"), yields, scope);
}

fn validate_binding(_: &WriteContext, binding: Field) {
    let spec = binding.at("spec");
    spec.required("policyName").is(dns_subdomain);
    spec.optional("paramRef").then(|reference| {
        reference.filled("name").is(path_segment);
        reference.optional("selector").then(labels::selector);
        let given = reference.count(&["name", "selector"]);
        reference.missing_if(given == 0, "one of name or selector must be specified");
        for name in ["name", "selector"] {
            reference.at(name).forbidden_if(given == 2, "name and selector are mutually exclusive");
        }
        reference.required("parameterNotFoundAction").one_of(&["Deny", "Allow"]);
    });
    spec.optional("matchResources").then(|matcher| validate_matching(matcher, RULE_LISTS));
    let actions = spec.at("validationActions");
    let says_twice = ["Deny", "Warn"].iter().all(|wanted| actions.value.texts().any(|action| action == *wanted));
    actions.or_missing("at least one validation action is required").all_among(&["Audit", "Deny", "Warn"]).distinct().invalid_if(
        says_twice,
        "must not contain both Deny and Warn (repeating the same validation failure information in the API response and headers serves no purpose)",
    );
}

fn parameters(binding: &Value) -> Value {
    let reference = &binding["spec"]["paramRef"];
    match reference["name"].as_str() {
        Some(name) => format!("{}/{name}", reference["namespace"].as_str().unwrap_or("*")).into(),
        None => reference.get("selector").map_or(UNSET.into(), crate::table::selector),
    }
}
