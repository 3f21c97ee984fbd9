//! CustomResourceDefinitions: their names, scope and conversion.

mod versions;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::meta::CRD_FINALIZER;
use troupe_model::names::{Check, dns_1035_label, dns_subdomain};
use troupe_model::{Condition, Json, Timestamp};

use crate::check::formats::require;
use crate::check::{Field, webhook};
use crate::declaration::WITH_SPEC;
use crate::edit::{each, fill};
use crate::table::holds;
use crate::{Declaration, Deletion, Names, WriteContext};

const APPROVAL: &str = "api-approved.kubernetes.io";

pub static CRD: Declaration = Declaration {
    names: Names::of::<CustomResourceDefinition>()
        .short(&["crd", "crds"])
        .category("api-extensions")
        .with(&[Subresource::Status]),
    deletion: Deletion { begin: Some(begin_deletion), ..Deletion::PLAIN },
    strict_finalizers: false,
    defaults,
    initial_status: Some(
        || json!({"acceptedNames": {"kind": "", "plural": ""}, "conditions": null, "storedVersions": null}),
    ),

    generation: WITH_SPEC,
    prepare,
    validate,
    validate_status: |crd| validate_names(crd.at("status.acceptedNames")),
    needs_version_to_update: true,
    ..Declaration::PLAIN
};

fn begin_deletion(crd: &mut Value, now: Timestamp) {
    if !crd["metadata"]["finalizers"].texts().any(|held| held == CRD_FINALIZER) {
        crd.slot("metadata").push("finalizers", CRD_FINALIZER);
    }
    let why = "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
    Condition::new("Terminating", true, "InstanceDeletionPending", why).set_in(crd.slot("status"), now);
}

fn defaults(crd: &mut Value) {
    each(crd, "spec", |spec| {
        each(spec, "names", |names| {
            if let Some(kind) = names["kind"].as_str().filter(|kind| !kind.is_empty()).map(String::from) {
                names.set_default("singular", kind.to_lowercase());
                names.set_default("listKind", kind + "List");
            }
        });
        spec.set_default("conversion", json!({"strategy": "None"}));
        fill(spec, "conversion.webhook.clientConfig.service.port", 443);
    });
}

/// Notes that objects may now be kept in the storage version.
fn prepare(write: &WriteContext, crd: &mut Value) {
    let storage = crd["spec"]["versions"].items().iter().find(|version| version["storage"].flag());
    let Some(name) = storage.map(|version| version["name"].clone()) else { return };
    let stored = crd["status"]["storedVersions"].items();
    if !stored.contains(&name) && (write.subresource.is_none() || stored.is_empty()) {
        crd.slot("status").push("storedVersions", name);
    }
}

fn validate(_: &WriteContext, crd: Field) {
    let spec = crd.at("spec");
    let name = crd.filled("metadata.name").if_new();
    let expected = format!("{}.{}", spec["names.plural"].text(), spec["group"].text());
    name.invalid_if(name.text() != expected, r#"must be spec.names.plural+"."+spec.group"#);
    spec.required("group")
        .is(|group| dns_subdomain(group).and(require(group.contains('.'), "should be a domain with at least one dot")));
    spec.required("scope").one_of(&["Cluster", "Namespaced"]);
    spec.at("names").requires(&["plural", "singular", "kind", "listKind"]);
    validate_names(spec.at("names"));
    spec.filled("preserveUnknownFields").if_new().invalid(
        "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead",
    );
    versions::validate(crd);
    validate_conversion(spec.at("conversion"));
    let converts_unpruned = spec["preserveUnknownFields"].flag() && spec["conversion.strategy"] != "None";
    spec.at("conversion.strategy").invalid_if(converts_unpruned, "must be None if spec.preserveUnknownFields is true");
    validate_approval(crd);
    spec.fixed(&["group", "names.plural"]);
    spec.when(holds(crd.before(), "Established")).fixed(&["scope", "names.kind"]);
}

pub fn kind_name(kind: &str) -> Check {
    dns_1035_label(&kind.to_lowercase())
        .map_err(|why| format!("may have mixed case, but should otherwise match: {why}"))
}

fn validate_names(names: Field) {
    names.filled("plural").is(dns_1035_label);
    names.filled("singular").is(dns_1035_label);
    names.filled("kind").is(kind_name);
    names
        .filled("listKind")
        .is(kind_name)
        .invalid_if(names["kind"] == names["listKind"], "kind and listKind may not be the same");
    names.at("shortNames").all_are(dns_1035_label);
    names.at("categories").all_are(dns_1035_label);
}

fn validate_conversion(conversion: Field) {
    let config = conversion.shown_as("webhook.clientConfig", "webhookClientConfig");
    let versions = conversion.shown_as("webhook.conversionReviewVersions", "conversionReviewVersions");
    if conversion.required("strategy").one_of(&["None", "Webhook"]).text() == "Webhook" {
        config.or_missing("required when strategy is set to Webhook").then(webhook::client_config);
        webhook::review_versions(versions, "");
    } else {
        for field in [config, versions] {
            field.forbidden_if(!field.is_zero(), "should not be set when strategy is not set to Webhook");
        }
    }
}

/// A group under the Kubernetes project's domains must say where its API was approved.
fn validate_approval(crd: Field) {
    const GUIDE: &str = "see https://github.com/kubernetes/enhancements/pull/1111";
    let group = format!(".{}", crd["spec.group"].text());
    let annotations =
        crd.at("metadata.annotations").when(group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io"));
    let approval = annotations.key(APPROVAL).if_new();
    let is_url = approval.text().split_once("://").is_some_and(|(scheme, rest)| !scheme.is_empty() && !rest.is_empty());
    approval.or_missing(format_args!("protected groups must have approval annotation {APPROVAL:?}, {GUIDE}")).invalid_if(
        !is_url && !approval.text().starts_with("unapproved"),
        format_args!("protected groups must have approval annotation {APPROVAL:?} with either a URL or a reason starting with \"unapproved\", {GUIDE}"),
    );
}
