//! What the kinds that run pods from a template have in common.

use serde_json::Value;
use troupe_model::{Json, Selector};

use crate::Declaration;
use crate::check::formats::count_or_percentage;
use crate::check::{Field, FieldFindings, labels};
use crate::declaration::WITH_SPEC;
use crate::edit::get;
use crate::pod::validate_template;
use crate::table::{self, Column};

pub const WORKLOAD: Declaration =
    Declaration { template: Some("spec.template"), generation: WITH_SPEC, ..Declaration::PLAIN };

pub const CONTAINERS: Column =
    Column::new("Containers", "The template's containers.", |object| of_containers(object, "name")).wide();
pub const IMAGES: Column =
    Column::new("Images", "The template's images.", |object| of_containers(object, "image")).wide();
pub const SELECTOR: Column =
    Column::new("Selector", "Which pods are its own.", |object| table::selector(&object["spec"]["selector"])).wide();

fn of_containers(object: &Value, field: &str) -> Value {
    let declared = crate::BUILT_IN.iter().find(|declared| object["kind"] == declared.names.kind);
    let spec = &get(object, declared.and_then(|declared| declared.template).unwrap_or("spec.template"))["spec"];
    table::join_field(&spec["containers"], field)
}

/// `ready/wanted`.
pub fn ready_of_wanted(object: &Value) -> Value {
    format!("{}/{}", object["status"]["readyReplicas"].integer(), object["spec"]["replicas"].integer()).into()
}

pub fn default_rolling_update<T: Into<Value>>(strategy: &mut Value, unavailable: T, surge: T) {
    strategy.set_default("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        strategy.slot("rollingUpdate").set_default("maxUnavailable", unavailable);
        strategy.slot("rollingUpdate").set_default("maxSurge", surge);
    }
}

/// Whether a label selector can be used.
pub fn is_valid(selector: &Value) -> bool {
    FieldFindings::of(selector, None, labels::selector).errors().is_empty()
}

/// The selector of a workload, which is called `noun` in errors. Tells whether it can be used.
pub fn validate_selector(spec: Field, noun: &str) -> bool {
    let selector = spec.at("selector");
    let errors_before = spec.error_count();
    selector.or_missing("").then(labels::selector);
    let usable = !selector.is_set() || spec.error_count() == errors_before;
    selector.if_set().invalid_if(selector.size() == 0, format_args!("empty selector is invalid for {noun}"));
    usable
}

/// A template must be one that its own selector picks. An absent selector picks nothing.
pub fn validate_match(spec: Field) {
    let selector = &spec.value["selector"];
    let labels = spec.at("template.metadata.labels");
    let matches = !selector.is_null() && Selector::from_json(selector).matches(labels.value);
    labels.invalid_if(!matches, "`selector` does not match template `labels`");
}

/// The template of pods that run until they are deleted, for the kind `owner`.
pub fn validate_lasting_pods(template: Field, owner: &str) {
    template.at("spec.restartPolicy").one_of(&["Always"]);
    template
        .optional("spec.activeDeadlineSeconds")
        .forbidden(format_args!("activeDeadlineSeconds in {owner} is not Supported"));
}

/// The spec of a ReplicaSet, and the part of a Deployment's that is the same.
pub fn validate_replicas(spec: Field) {
    spec.counts(&["replicas", "minReadySeconds"]);
    if validate_selector(spec, "deployment") {
        validate_match(spec);
        validate_template(spec.at("template"));
        validate_lasting_pods(spec.at("template"), "ReplicaSet");
    } else {
        spec.at("selector").invalid("invalid label selector");
    }
    spec.at("selector").immutable();
}

/// Whether a rolling update may neither remove a pod nor add one.
pub fn is_stuck(rolling: Field) -> bool {
    count_or_percentage(&rolling["maxUnavailable"]) == 0 && count_or_percentage(&rolling["maxSurge"]) == 0
}

/// The counts of replicas in a status, where `parts` are subsets of `replicas`.
pub fn validate_counts(status: Field, parts: &[&str]) {
    status.counts(&["replicas", "observedGeneration", "unavailableReplicas"]);
    for name in parts {
        let part = status.at(name);
        part.not_negative();
        part.number(|count| count <= status["replicas"].integer(), "cannot be greater than status.replicas");
    }
    status
        .at("availableReplicas")
        .number(|count| count <= status["readyReplicas"].integer(), "cannot be greater than readyReplicas");
    validate_collisions(status);
}

pub fn validate_collisions(status: Field) {
    let count = status.at("collisionCount");
    count.not_negative();
    count.number(|now| now >= count.before().integer(), "cannot be decremented");
}
