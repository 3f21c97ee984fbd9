//! The kinds that are answered rather than stored: bindings, reviews, scales and token requests.

use k8s_openapi::api::authentication::v1::{SelfSubjectReview, TokenReview};
use k8s_openapi::api::authorization::v1::{
    LocalSubjectAccessReview, SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectAccessReview,
};
use k8s_openapi::api::core::v1::Binding;
use serde_json::Value;
use troupe_model::names::dns_subdomain;
use troupe_model::{FieldError, Json, Selector};

use crate::check::{Field, FieldFindings, labels, metadata};
use crate::nodes::{Grant, NodeAccess};
use crate::{Declaration, Handler, Names, Review, field_selector};

const ANSWERED: Declaration = Declaration { name: None, ..Declaration::PLAIN };
const NODES_MAY_ASK: NodeAccess = NodeAccess::NONE.granting(&[Grant::any(&["create"])]);

pub static SELF_REVIEW: Declaration = Declaration {
    names: Names::of::<SelfSubjectReview>().only(&["create"]),
    handler: Handler::Review(Review::OwnIdentity),
    ..ANSWERED
};
pub static TOKEN_REVIEW: Declaration = Declaration {
    names: Names::of::<TokenReview>().only(&["create"]),
    handler: Handler::Review(Review::Token),
    nodes: NODES_MAY_ASK,
    ..ANSWERED
};
pub static SELF_RULES_REVIEW: Declaration = Declaration {
    names: Names::of::<SelfSubjectRulesReview>().only(&["create"]),
    handler: Handler::Review(Review::OwnRules),
    ..ANSWERED
};
pub static BINDING: Declaration = Declaration {
    names: Names::of::<Binding>().only(&["create"]),
    handler: Handler::Binding,
    validate: |_, binding| {
        binding.filled("target.kind").when(binding["target.kind"] != "Node").one_of(&["Node", "<empty>"]);
        binding.required("target.name");
    },
    ..ANSWERED
};
pub static SELF_ACCESS_REVIEW: Declaration = Declaration {
    names: Names::of::<SelfSubjectAccessReview>().only(&["create"]),
    handler: Handler::Review(Review::OwnAccess),
    validate: |_, review| validate_review(review, false),
    ..ANSWERED
};
pub static ACCESS_REVIEW: Declaration = Declaration {
    names: Names::of::<SubjectAccessReview>().only(&["create"]),
    handler: Handler::Review(Review::Access),
    nodes: NODES_MAY_ASK,
    validate: |_, review| {
        validate_review(review, false);
        validate_subject(review);
    },
    ..ANSWERED
};
pub static LOCAL_ACCESS_REVIEW: Declaration = Declaration {
    names: Names::of::<LocalSubjectAccessReview>().only(&["create"]),
    handler: Handler::Review(Review::Access),
    nodes: NODES_MAY_ASK,
    validate: |_, review| {
        validate_review(review, true);
        validate_subject(review);
        let namespace = review.optional("spec.resourceAttributes");
        let namespace = namespace.at("namespace");
        namespace.invalid_if(*namespace.value != review["metadata.namespace"], "must match metadata.namespace");
        review.optional("spec.nonResourceAttributes").invalid("disallowed on this kind of request");
    },
    ..ANSWERED
};

fn validate_review(review: Field, namespaced: bool) {
    let spec = review.at("spec");
    match spec.count(&["resourceAttributes", "nonResourceAttributes"]) {
        0 => spec
            .at("resourceAttributes")
            .invalid("exactly one of nonResourceAttributes or resourceAttributes must be specified"),
        1 => {}
        _ => spec.at("nonResourceAttributes").invalid("cannot be specified in combination with resourceAttributes"),
    }
    for name in ["resourceAttributes.fieldSelector", "resourceAttributes.labelSelector"] {
        spec.optional(name).then(|selector| validate_selector(selector, name.ends_with("labelSelector")));
    }
    let allowed = |name: &str| name == "managedFields" || namespaced && name == "namespace";
    let filled = review["metadata"].entries().any(|(name, value)| !value.is_null() && !allowed(name));
    review
        .at("metadata")
        .invalid_if(filled, if namespaced { "must be empty except for namespace" } else { "must be empty" });
}

fn validate_selector(selector: Field, of_labels: bool) {
    let raw = selector.at("rawSelector");
    let requirements = selector.at("requirements");
    raw.invalid_if(raw.is_set() && requirements.is_set(), "may not specified at the same time as requirements");
    let detail = format_args!("when {} is specified, requirements or rawSelector is required", selector.path);
    requirements.missing_if(!raw.is_set() && !requirements.is_set(), detail);
    requirements.each(|requirement| {
        // An operator from a later version is let through: an authorizer that does not know it ignores it.
        requirement.when(has_known_operator(requirement.value)).then(labels::set_operator);
        if of_labels {
            requirement.at("key").is(troupe_model::names::qualified_name);
            requirement.at("values").all_are(troupe_model::names::label_value);
        } else {
            requirement.at("key").or_missing("must be specified");
        }
    });
}

/// The `evaluationError` of an access review, for the selectors in its `resourceAttributes` that cannot be read.
pub fn ignored_selectors(attributes: &Value) -> String {
    let fields = &attributes["fieldSelector"];
    let labels = &attributes["labelSelector"];
    // A field is compared with one value.
    let is_field_term = |it: &Value| matches!(it["operator"].text(), "In" | "NotIn") && it["values"].items().len() == 1;
    let errors = [
        ignored("fieldSelector", fields, field_selector::terms(fields["rawSelector"].text()).is_ok(), is_field_term),
        ignored("labelSelector", labels, labels["rawSelector"].text().parse::<Selector>().is_ok(), has_known_operator),
    ];
    errors.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn ignored(name: &str, selector: &Value, raw_is_read: bool, is_read: fn(&Value) -> bool) -> Option<String> {
    let requirements = selector["requirements"].items();
    let extent = if requirements.iter().any(is_read) { "partially ignored" } else { "ignored" };
    (!raw_is_read || !requirements.iter().all(is_read))
        .then(|| format!("spec.resourceAttributes.{name} {extent} due to parse error"))
}

fn has_known_operator(requirement: &Value) -> bool {
    matches!(requirement["operator"].text(), "In" | "NotIn" | "Exists" | "DoesNotExist")
}

fn validate_subject(review: Field) {
    let nobody = review.at("spec.user").when(!review.has("spec.user") && !review.has("spec.groups"));
    nobody.report(|path| path.invalid("", "at least one of user or group must be specified"));
}

/// What is wrong with an `autoscaling/v1` Scale.
pub fn validate_scale(scale: &Value) -> Vec<FieldError> {
    let findings = FieldFindings::of(scale, None, |scale| {
        metadata::validate(scale.at("metadata"), dns_subdomain, !scale["metadata.namespace"].text().is_empty());
        scale.at("spec.replicas").not_negative();
    });
    findings.errors()
}

/// What is wrong with a TokenRequest.
pub fn validate_token_request(request: &Value) -> Vec<FieldError> {
    FieldFindings::of(request, None, |request| crate::pod::token_lifetime(request.optional("spec.expirationSeconds")))
        .errors()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_that_cannot_be_read_is_reported() {
        let known = json!({"key": "k", "operator": "In", "values": ["v"]});
        let exists = json!({"key": "k", "operator": "Exists"});
        let cases = [
            (json!({}), None),
            (json!({"fieldSelector": {"rawSelector": "a=b"}, "labelSelector": {"requirements": [exists]}}), None),
            (json!({"fieldSelector": {"rawSelector": "a"}}), Some("fieldSelector ignored")),
            (json!({"fieldSelector": {"requirements": [known, exists]}}), Some("fieldSelector partially ignored")),
            (json!({"labelSelector": {"rawSelector": "a in"}}), Some("labelSelector ignored")),
            (json!({"labelSelector": {"requirements": [{"operator": "Near"}]}}), Some("labelSelector ignored")),
        ];
        for (attributes, error) in cases {
            let error = error.map(|error| format!("spec.resourceAttributes.{error} due to parse error"));
            assert_eq!(ignored_selectors(&attributes), error.unwrap_or_default(), "{attributes}");
        }
    }
}
