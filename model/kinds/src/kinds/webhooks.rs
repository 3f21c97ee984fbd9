//! Mutating and validating webhook configurations, and the matching of requests that admission policies share.

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use std::collections::BTreeSet;

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::names::qualified_name;

use crate::check::formats::domain_of;
use crate::check::{Field, expression, labels, webhook};
use crate::declaration::Generation;
use crate::edit::{each, fill};
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

pub const FAILURE_POLICIES: &[&str] = &["Fail", "Ignore"];

const CONFIGURATION: Declaration = Declaration {
    strict_finalizers: false,
    defaults,
    generation: Generation::With(&["webhooks"]),
    validate,
    needs_version_to_update: true,
    columns: &[NAME, Column::size("Webhooks", "How many webhooks it has.", "webhooks"), AGE],
    ..Declaration::PLAIN
};

pub static VALIDATING: Declaration =
    Declaration { names: Names::of::<ValidatingWebhookConfiguration>().category("api-extensions"), ..CONFIGURATION };
pub static MUTATING: Declaration = Declaration {
    names: Names::of::<MutatingWebhookConfiguration>().category("api-extensions"),
    defaults: |configuration| {
        defaults(configuration);
        fill(configuration, "webhooks.reinvocationPolicy", "Never");
    },
    ..CONFIGURATION
};

fn defaults(configuration: &mut Value) {
    each(configuration, "webhooks", |hook| {
        hook.set_default("failurePolicy", "Fail");
        hook.set_default("timeoutSeconds", 10);
        fill(hook, "clientConfig.service.port", 443);
        default_matching(hook, &["rules"]);
    });
}

/// The defaults of anything that picks requests by selectors and by the `lists` of rules.
pub fn default_matching(matcher: &mut Value, lists: &[&str]) {
    matcher.set_default("matchPolicy", "Equivalent");
    matcher.set_default("namespaceSelector", json!({}));
    matcher.set_default("objectSelector", json!({}));
    for list in lists {
        each(matcher, list, |rule| rule.set_default("scope", "*"));
    }
}

fn validate(_: &WriteContext, configuration: Field) {
    configuration.at("webhooks").distinct_by("name").each(|hook| {
        hook.required("name").is(|name| domain_of(3, name));
        validate_matching(hook, &["rules"]);
        hook.optional("failurePolicy").one_of(FAILURE_POLICIES);
        hook.at("sideEffects").if_absent().missing("must specify one of None, NoneOnDryRun");
        hook.optional("sideEffects").one_of(&["None", "NoneOnDryRun"]);
        hook.optional("timeoutSeconds")
            .number(|seconds| (1..=30).contains(&seconds), "the timeout value must be between 1 and 30 seconds");
        hook.optional("reinvocationPolicy").one_of(&["IfNeeded", "Never"]);
        webhook::client_config(hook.at("clientConfig"));
        webhook::review_versions(hook.at("admissionReviewVersions"), "must specify one of v1, v1beta1");
        validate_conditions(hook.at("matchConditions"), expression::webhook_condition);
    });
}

pub fn validate_matching(matcher: Field, lists: &[&str]) {
    matcher.optional("matchPolicy").one_of(&["Equivalent", "Exact"]);
    matcher.optional("namespaceSelector").then(labels::selector);
    matcher.optional("objectSelector").then(labels::selector);
    for list in lists {
        matcher.at(list).each(rule);
    }
}

pub fn validate_conditions(conditions: Field, check: impl Fn(Field)) {
    conditions.max_items(64).distinct_by("name").each(|condition| {
        check(condition.at("expression"));
        condition.required("name").is(qualified_name);
    });
}

fn rule(rule: Field) {
    for (name, subject) in [("operations", "operations"), ("apiGroups", "API groups"), ("apiVersions", "API versions")]
    {
        let list = rule.required(name);
        let crowded = list.size() > 1 && list.value.texts().any(|item| item == "*");
        list.invalid_if(crowded, format_args!("if '*' is present, must not specify other {subject}"));
    }
    rule.at("operations").all_among(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]);
    rule.at("apiVersions").each(|version| _ = version.or_missing(""));
    rule.at("resourceNames").all_are(troupe_model::names::path_segment).distinct();
    rule.optional("scope").one_of(&["*", "Cluster", "Namespaced"]);
    resources(rule.required("resources"));
}

/// No resource may be named that a wildcard covers already.
fn resources(resources: Field) {
    let mut earlier = BTreeSet::new();
    resources.each(|item| {
        if let Some((resource, subresource)) = item.or_missing("").text().split_once('/') {
            for wildcard in [format!("{resource}/*"), format!("*/{subresource}")] {
                let detail = format_args!("if '{wildcard}' is present, must not specify {}", item.text());
                item.invalid_if(earlier.contains(wildcard.as_str()), detail);
            }
        }
        earlier.insert(item.text());
    });
    resources.invalid_if(
        resources.size() > 1 && earlier.contains("*/*"),
        "if '*/*' is present, must not specify other resources",
    );
    let last_plain = resources.value.texts().filter(|name| !name.is_empty() && !name.contains('/')).last();
    let detail = "if '*' is present, must not specify other resources without subresources";
    resources.invalid_if(earlier.contains("*") && last_plain != Some("*"), detail);
}
