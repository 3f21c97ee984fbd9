//! APIServices, which say who serves each version of each group.

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::names::{dns_1035_label, dns_subdomain, path_segment};
use troupe_model::{Json, time};

use crate::check::Field;
use crate::declaration::USER_METADATA;
use crate::edit::fill;
use crate::table::{AGE, Column, NAME, condition};
use crate::{Declaration, Names, WriteContext};

pub static API_SERVICE: Declaration = Declaration {
    names: Names::of::<APIService>().category("api-extensions").with(&[Subresource::Status]),
    name: Some(path_segment),
    strict_finalizers: false,
    defaults: |service| fill(service, "spec.service.port", 443),
    initial_status: Some(|| json!({})),
    status_keeps: USER_METADATA,
    prepare,
    validate,
    validate_status: |service| {
        _ = service.at("status.conditions").each(|it| _ = it.at("status").one_of(&["True", "False", "Unknown"]))
    },
    needs_version_to_update: true,
    columns: &[
        NAME,
        Column::new("Service", "The Service that answers for it.", backend),
        Column::new("Available", "Whether it answers.", availability),
        AGE,
    ],
    ..Declaration::PLAIN
};

fn prepare(write: &WriteContext, service: &mut Value) {
    if write.old.is_none() && service["spec"]["service"].is_null() {
        let available = json!({
            "type": "Available", "status": "True", "lastTransitionTime": time::seconds(write.now),
            "reason": "Local", "message": "Local APIServices are always available",
        });
        service.slot("status").push("conditions", available);
    }
}

fn validate(_: &WriteContext, service: Field) {
    let spec = service.at("spec");
    let group = spec["group"].text();
    let version = spec["version"].text();
    let name = service.filled("metadata.name");
    let expected = format!("{version}.{group}");
    name.invalid_if(name.text() != expected, format_args!("must be `spec.version+\".\"+spec.group`: {expected:?}"));
    spec.at("group").missing_if(
        group.is_empty() && version != "v1",
        "only v1 may have an empty group and it better be legacy kube",
    );
    spec.filled("group").is(dns_subdomain);
    spec.at("version").is(dns_1035_label);
    spec.at("groupPriorityMinimum")
        .number(|priority| (1..=20_000).contains(&priority), "must be positive and less than 20000");
    spec.at("versionPriority").number(|priority| (1..=1000).contains(&priority), "must be positive and less than 1000");
    let insecure = spec.filled("insecureSkipTLSVerify");
    if spec.has("service") {
        spec.requires(&["service.namespace", "service.name"]);
        spec.at("service.port")
            .number(|port| (1..=65_535).contains(&port), "port is not valid: must be between 1 and 65535, inclusive");
        insecure.invalid_if(spec.has("caBundle"), "may not be true if caBundle is present");
    } else {
        spec.filled("caBundle").invalid("local APIServices may not have a caBundle");
        insecure.invalid("local APIServices may not have insecureSkipTLSVerify");
    }
}

fn backend(service: &Value) -> Value {
    let backend = service["spec"].get("service");
    backend
        .map_or("Local".into(), |backend| format!("{}/{}", backend["namespace"].text(), backend["name"].text()).into())
}

fn availability(service: &Value) -> Value {
    let available = condition(service, "Available");
    match (available["status"].as_str().unwrap_or("Unknown"), available["reason"].as_str()) {
        (status, Some(reason)) if status != "True" => format!("{status} ({reason})").into(),
        (status, _) => status.into(),
    }
}
