//! DaemonSets.

use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::kinds::Subresource;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR, WORKLOAD};
use crate::check::Field;
use crate::check::formats::{count_or_percentage, share};
use crate::edit::{each, fill, get};
use crate::pod::validate_template;
use crate::table::{self, AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

/// Counts the changes of the template.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const COUNTS: &[&str] = &[
    "currentNumberScheduled",
    "numberMisscheduled",
    "desiredNumberScheduled",
    "numberReady",
    "observedGeneration",
    "updatedNumberScheduled",
    "numberAvailable",
    "numberUnavailable",
];

pub static DAEMON_SET: Declaration = Declaration {
    names: Names::of::<DaemonSet>().short(&["ds"]).category("all").with(&[Subresource::Status]),
    defaults,
    initial_status: Some(
        || json!({"currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0}),
    ),
    prepare,
    validate,
    validate_status: |set| {
        set.at("status").counts(COUNTS);
        workload::validate_collisions(set.at("status"));
    },
    columns: &[
        NAME,
        Column::number("Desired", "Nodes that should run its pod.", "status.desiredNumberScheduled"),
        Column::number("Current", "Nodes that do.", "status.currentNumberScheduled"),
        Column::number("Ready", "Nodes where its pod is ready.", "status.numberReady"),
        Column::number("Up-to-date", "Nodes where its pod has the current template.", "status.updatedNumberScheduled"),
        Column::number("Available", "Nodes where its pod has been ready for long enough.", "status.numberAvailable"),
        Column::new("Node Selector", "Which nodes it is for.", |set| {
            table::labels(get(set, "spec.template.spec.nodeSelector"))
        }),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..WORKLOAD
};

fn defaults(set: &mut Value) {
    set.slot("metadata").slot("annotations").set_default(TEMPLATE_GENERATION, "0");
    each(set, "spec", |spec| {
        spec.set_default("revisionHistoryLimit", 10);
        workload::default_rolling_update(spec.slot("updateStrategy"), 1, 0);
        fill(spec, "updateStrategy.rollingUpdate.maxUnavailable", 0);
        fill(spec, "updateStrategy.rollingUpdate.maxSurge", 0);
    });
}

fn prepare(write: &WriteContext, set: &mut Value) {
    let count = |set: &Value| set["metadata"]["annotations"][TEMPLATE_GENERATION].text().parse::<i64>().unwrap_or(0);
    let count = match write.old {
        Some(old) => count(old).saturating_add((old["spec"]["template"] != set["spec"]["template"]).into()),
        None => count(set).max(1),
    };
    set.slot("metadata").slot("annotations").set(TEMPLATE_GENERATION, count.to_string());
}

fn validate(_: &WriteContext, set: Field) {
    let spec = set.at("spec");
    spec.optional("selector").then(|_| _ = workload::validate_selector(spec, "daemonset"));
    spec.when(workload::is_valid(&spec["selector"])).then(workload::validate_match);
    spec.at("selector").immutable();
    validate_template(spec.at("template"));
    workload::validate_lasting_pods(spec.at("template"), "DaemonSet");
    spec.counts(&["minReadySeconds", "revisionHistoryLimit"]);
    let strategy = spec.at("updateStrategy");
    match strategy["type"].text() {
        "OnDelete" => {}
        "RollingUpdate" => {
            let rolling = strategy.at("rollingUpdate");
            let [unavailable, surge] = ["maxUnavailable", "maxSurge"].map(|name| rolling.at(name).then(share));
            let both = count_or_percentage(unavailable.value) != 0 && count_or_percentage(surge.value) != 0;
            surge.invalid_if(both, "may not be set when maxUnavailable is non-zero");
            unavailable.missing_if(workload::is_stuck(rolling), "cannot be 0 when maxSurge is 0");
        }
        _ => strategy.report(|path| path.unsupported(strategy.value, &["RollingUpdate", "OnDelete"])),
    }
}
