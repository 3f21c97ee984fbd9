//! HorizontalPodAutoscalers. They are stored as `autoscaling/v2`.

mod columns;
mod conversion;

use k8s_openapi::api::autoscaling::{v1, v2};
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::kinds::group_of;
use troupe_model::names::{dns_label, path_segment};
use troupe_model::{Json, Quantity};

use crate::check::Field;
use crate::check::resources::container_resource_name;
use crate::declaration::Conversion;
use crate::edit::{each, fill, quantity};
use crate::{Declaration, Names, WriteContext};

/// Each type of metric, and the field that describes it.
const SOURCES: [(&str, &str); 5] = [
    ("ContainerResource", "containerResource"),
    ("External", "external"),
    ("Object", "object"),
    ("Pods", "pods"),
    ("Resource", "resource"),
];
const DEFAULT_CPU_PERCENT: i64 = 80;

const AUTOSCALER: Declaration = Declaration {
    disabled: &["spec.behavior.scaleUp.tolerance", "spec.behavior.scaleDown.tolerance"],
    initial_status: Some(|| json!({"currentMetrics": null, "desiredReplicas": 0})),
    validate,
    validate_status: |autoscaler| autoscaler.counts(&["status.currentReplicas", "status.desiredReplicas"]),
    columns: columns::COLUMNS,
    ..Declaration::PLAIN
};

pub static AUTOSCALER_V2: Declaration = Declaration {
    names: Names::of::<v2::HorizontalPodAutoscaler>().short(&["hpa"]).category("all").with(&[Subresource::Status]),
    defaults,
    ..AUTOSCALER
};
pub static AUTOSCALER_V1: Declaration = Declaration {
    names: Names::of::<v1::HorizontalPodAutoscaler>().short(&["hpa"]).category("all").with(&[Subresource::Status]),
    defaults: |autoscaler| {
        fill(autoscaler, "spec.minReplicas", 1);
        conversion::fill_implied(autoscaler);
    },
    conversion: Some(Conversion { to_stored: conversion::to_stored, from_stored: conversion::from_stored }),
    ..AUTOSCALER
};

fn cpu_metric(percent: i64) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

fn defaults(autoscaler: &mut Value) {
    conversion::take_annotations(autoscaler);
    each(autoscaler, "spec", |spec| {
        spec.set_default("minReplicas", 1);
        spec.set_default("metrics", json!([cpu_metric(DEFAULT_CPU_PERCENT)]));
        each(spec, "behavior", |behavior| {
            let policy = |sort: &str, value: i64| json!({"type": sort, "value": value, "periodSeconds": 15});
            let up = behavior.slot("scaleUp");
            up.set_default("stabilizationWindowSeconds", 0);
            up.set_default("selectPolicy", "Max");
            up.set_default("policies", json!([policy("Pods", 4), policy("Percent", 100)]));
            let down = behavior.slot("scaleDown");
            down.set_default("selectPolicy", "Max");
            down.set_default("policies", json!([policy("Percent", 100)]));
        });
    });
}

fn validate(_: &WriteContext, autoscaler: Field) {
    let spec = autoscaler.at("spec");
    let least = spec.optional("minReplicas").at_least(1).integer();
    spec.at("maxReplicas").positive();
    spec.at("maxReplicas").number(|most| most >= least, "must be greater than or equal to `minReplicas`");
    let target = spec.at("scaleTargetRef");
    reference(target);
    let version = target.at("apiVersion").if_new();
    version.invalid_if(
        group_of(version.text()).is_empty() && target["kind"] != "ReplicationController",
        "apiVersion must specify API group",
    );
    spec.at("metrics").each(metric);
    let measures_outside =
        spec["metrics"].items().iter().any(|metric| matches!(metric["type"].text(), "Object" | "External"));
    let detail = "must specify at least one Object or External metric to support scaling to zero replicas";
    spec.at("metrics").forbidden_if(spec["minReplicas"] == 0 && !measures_outside, detail);
    for direction in ["behavior.scaleUp", "behavior.scaleDown"] {
        spec.optional(direction).then(scaling_rules);
    }
}

fn reference(object: Field) {
    object.required("kind").is(path_segment);
    object.required("name").is(path_segment);
    let version = object.at("apiVersion");
    version.invalid_if(
        version.text().matches('/').count() > 1,
        format_args!("unexpected GroupVersion string: {}", version.text()),
    );
}

fn metric(metric: Field) {
    let sort = metric.at("type");
    sort.or_missing("must specify a metric source type");
    sort.one_of(&SOURCES.map(|(sort, _)| sort));
    let given = metric.count(&SOURCES.map(|(_, name)| name));
    for (its_sort, name) in SOURCES {
        let source = metric.at(name);
        source.when(sort.text() == its_sort).or_missing("must populate information for the given metric source");
        source
            .if_set()
            .forbidden_if(given > 1 && sort.text() != its_sort, "must populate the given metric source only");
    }
    let first =
        ["object", "external", "pods", "resource", "containerResource"].into_iter().find(|name| metric.has(name));
    first.into_iter().for_each(|name| source(name, metric.at(name)));
}

fn source(name: &str, source: Field) {
    let target = source.at("target");
    target.at("type").or_missing("must specify a metric target type");
    let is_known = ["Utilization", "Value", "AverageValue"].contains(&target["type"].text());
    target.at("type").invalid_if(!is_known, "must be either Utilization, Value, or AverageValue");
    for amount in ["value", "averageValue"].map(|name| target.optional(name)) {
        amount.invalid_if(quantity(amount.value) <= Quantity::default(), "must be positive");
    }
    target.optional("averageUtilization").positive();
    let value = target.at("value");
    let average = target.at("averageValue");
    let utilization = target.at("averageUtilization");
    let neither = |other: Field| !average.is_set() && !other.is_set();
    if matches!(name, "resource" | "containerResource") {
        let resource = source.at("name").or_missing("must specify a resource name");
        if name == "containerResource" {
            resource.is(container_resource_name);
            source.at("container").or_missing("must specify a container").is(dns_label);
        }
        utilization.missing_if(neither(utilization), "must set either a target raw value or a target utilization");
        average
            .if_set()
            .forbidden_if(utilization.is_set(), "may not set both a target raw value and a target utilization");
        return;
    }
    source.at("metric.name").or_missing("must specify a metric name").is(path_segment);
    source.optional("describedObject").then(reference);
    match name {
        "pods" => average.or_missing("must specify a positive target averageValue"),
        "object" => average.missing_if(neither(value), "must set either a target value or averageValue"),
        _ => {
            average.missing_if(neither(value), "must set either a target value for metric or a per-pod target");
            value
                .if_set()
                .forbidden_if(average.is_set(), "may not set both a target value for metric and a per-pod target")
        }
    };
}

fn scaling_rules(rules: Field) {
    rules
        .at("stabilizationWindowSeconds")
        .number(|seconds| seconds >= 0, "must be greater than or equal to zero")
        .number(|seconds| seconds <= 3600, "must be less than or equal to 3600");
    rules.optional("selectPolicy").one_of(&["Disabled", "Max", "Min"]);
    rules.at("policies").or_missing("must specify at least one Policy").each(|policy| {
        policy.at("type").one_of(&["Percent", "Pods"]);
        policy.at("value").above_zero();
        policy.at("periodSeconds").above_zero().number(|seconds| seconds <= 1800, "must be less than or equal to 1800");
    });
}
