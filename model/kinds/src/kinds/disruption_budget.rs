//! PodDisruptionBudgets.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::json;
use troupe_model::kinds::Subresource;
use troupe_model::names::path_segment;

use crate::check::conditions::conditions;
use crate::check::formats::share;
use crate::check::{Field, labels};
use crate::declaration::WITH_SPEC;
use crate::table::{AGE, Column, NAME, or, plain};
use crate::{Declaration, Names, WriteContext};

const COUNTS: [&str; 4] = ["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"];

pub static DISRUPTION_BUDGET: Declaration = Declaration {
    names: Names::of::<PodDisruptionBudget>().short(&["pdb"]).with(&[Subresource::Status]),
    name: Some(path_segment),
    strict_finalizers: false,
    initial_status: Some(|| COUNTS.into_iter().map(|name| (name, json!(0))).collect()),
    generation: WITH_SPEC,
    validate,
    validate_status: |budget| budget.at("status").then(|status| conditions(status.at("conditions"))).counts(&COUNTS),
    needs_version_to_update: true,
    columns: &[
        NAME,
        Column::new("Min Available", "Pods that must stay.", |budget| {
            or(&plain(&budget["spec"]["minAvailable"]), "N/A")
        }),
        Column::new("Max Unavailable", "Pods that may be away.", |budget| {
            or(&plain(&budget["spec"]["maxUnavailable"]), "N/A")
        }),
        Column::number("Allowed Disruptions", "Pods that may be evicted now.", "status.disruptionsAllowed"),
        AGE,
    ],
    ..Declaration::PLAIN
};

fn validate(_: &WriteContext, budget: Field) {
    let spec = budget.at("spec");
    let bounds = ["minAvailable", "maxUnavailable"];
    spec.invalid_if(spec.count(&bounds) == 2, "minAvailable and maxUnavailable cannot be both set");
    for bound in bounds {
        spec.optional(bound).then(share);
    }
    spec.optional("selector").then(labels::selector);
    spec.optional("unhealthyPodEvictionPolicy").one_of(&["AlwaysAllow", "IfHealthyBudget"]);
}
