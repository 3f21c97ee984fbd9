//! Labels, annotations, and the selectors that pick objects or nodes by them.

use troupe_model::Json;
use troupe_model::names::{dns_subdomain, label_value, qualified_name};

use super::Field;
use super::formats::caseless_qualified_name;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const NEEDS_VALUES: &str = "must be specified when `operator` is 'In' or 'NotIn'";
const TAKES_NO_VALUES: &str = "may not be specified when `operator` is 'Exists' or 'DoesNotExist'";

pub fn labels(labels: Field) {
    for (key, value) in labels.value.entries() {
        labels.text_is(key, qualified_name).text_is(value.text(), label_value);
    }
}

pub fn annotations(annotations: Field) {
    let mut bytes = 0;
    for (key, value) in annotations.value.entries() {
        annotations.text_is(key, caseless_qualified_name);
        bytes += key.len() + value.text().len();
    }
    annotations.when(bytes > MAX_ANNOTATION_BYTES).report(|path| path.too_long(MAX_ANNOTATION_BYTES));
}

/// The labels and annotations of a template's metadata.
pub fn labels_and_annotations(metadata: Field) {
    metadata.at("labels").then(labels);
    metadata.at("annotations").then(annotations);
}

/// A `{matchLabels, matchExpressions}` selector.
pub fn selector(selector: Field) {
    selector.at("matchLabels").then(labels);
    selector.at("matchExpressions").each(|requirement| {
        set_operator(requirement);
        requirement.at("key").is(qualified_name);
        requirement.at("values").all_are(label_value);
    });
}

/// The operator of a requirement on a set of values, and whether the values suit it.
pub fn set_operator(requirement: Field) {
    let values = requirement.at("values");
    match requirement["operator"].text() {
        "In" | "NotIn" => values.missing_if(values.is_zero(), NEEDS_VALUES),
        "Exists" | "DoesNotExist" => values.forbidden_if(!values.is_zero(), TAKES_NO_VALUES),
        _ => requirement.at("operator").invalid_if(true, "not a valid selector operator"),
    };
}

pub fn node_selector(selector: Field) {
    selector.at("nodeSelectorTerms").or_missing("must have at least one node selector term").each(|term| {
        node_selector_term(term);
        term.at("matchExpressions").each(|requirement| {
            requirement.at("values").if_new().all_are(label_value);
        });
    });
}

pub fn node_selector_term(term: Field) {
    term.at("matchExpressions").each(|requirement| {
        let values = requirement.at("values");
        if matches!(requirement["operator"].text(), "Gt" | "Lt") {
            values.missing_if(values.size() != 1, "must be specified single value when `operator` is 'Lt' or 'Gt'");
        } else {
            set_operator(requirement);
        }
        requirement.at("key").is(qualified_name);
    });
    term.at("matchFields").each(|requirement| {
        let key = requirement.at("key");
        let values = requirement.at("values");
        if matches!(requirement["operator"].text(), "In" | "NotIn") {
            let detail = "must be only one value when `operator` is 'In' or 'NotIn' for node field selector";
            values.missing_if(values.size() != 1, detail);
        } else {
            requirement.at("operator").invalid("not a valid selector operator");
        }
        key.invalid_if(key.text() != "metadata.name", "not a valid field selector key");
        values.when(key.text() == "metadata.name").all_are(dns_subdomain);
    });
}

/// What to say of a node label that has a successor.
pub fn deprecation(label: &str) -> Option<&'static str> {
    Some(match label {
        "beta.kubernetes.io/arch" => r#"deprecated since v1.14; use "kubernetes.io/arch" instead"#,
        "beta.kubernetes.io/os" => r#"deprecated since v1.14; use "kubernetes.io/os" instead"#,
        "beta.kubernetes.io/instance-type" => {
            r#"deprecated since v1.17; use "node.kubernetes.io/instance-type" instead"#
        }
        "failure-domain.beta.kubernetes.io/region" => {
            r#"deprecated since v1.17; use "topology.kubernetes.io/region" instead"#
        }
        "failure-domain.beta.kubernetes.io/zone" => {
            r#"deprecated since v1.17; use "topology.kubernetes.io/zone" instead"#
        }
        "node-role.kubernetes.io/master" => r#"use "node-role.kubernetes.io/control-plane" instead"#,
        _ => return None,
    })
}

/// Warns of a field whose value is a deprecated node label.
pub fn warn_of_node_label(label: Field) {
    if let Some(advice) = deprecation(label.text()) {
        label.warn(format_args!("{} is {advice}", label.text()));
    }
}

/// Warns of a map whose keys are deprecated node labels.
pub fn warn_of_node_labels(labels: Field) {
    for (key, entry) in labels.entries() {
        deprecation(key).into_iter().for_each(|advice| entry.warn(advice));
    }
}

pub fn warn_of_node_term(term: Field) {
    term.at("matchExpressions").each(|requirement| {
        warn_of_node_label(requirement.at("key"));
        requirement.at("values").each(|value| {
            label_value(value.text())
                .unwrap_or_else(|why| value.warn(format_args!("{} is invalid, {why}", value.text())))
        });
    });
}
