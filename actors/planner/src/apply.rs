//! What `kubectl apply` would send for one object.

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::meta::LAST_APPLIED;
use troupe_model::plan::Proposal;
use troupe_pipeline::registry::Served;
use troupe_pipeline::{FieldValidation, Operation, Options, PatchKind};
use troupe_schema::patch;

/// `live` is `null` if there is no such object yet.
pub fn operation(proposal: &Proposal, served: &Served, mut wanted: Value, live: &Value) -> Operation {
    if proposal.server_side {
        return Operation::Patch(PatchKind::Apply { force: proposal.force_conflicts }, wanted);
    }
    let annotations = wanted.slot("metadata").slot("annotations");
    if annotations.is_null() {
        *annotations = json!({});
    } else if !annotations.is_object() {
        // The pipeline says what is wrong with it.
        return Operation::Create(wanted);
    }
    annotations.remove(LAST_APPLIED);
    let recorded = &live["metadata"]["annotations"][LAST_APPLIED];
    let last: Value = serde_json::from_str(recorded.text()).unwrap_or_default();
    let record = if last == wanted { recorded.clone() } else { format!("{wanted}\n").into() };
    wanted.slot("metadata").slot("annotations").set(LAST_APPLIED, record);
    match served.custom {
        _ if live.is_null() => Operation::Create(wanted),
        Some(_) => Operation::Patch(PatchKind::Merge, patch::three_way(None, &last, &wanted, live)),
        None => Operation::Patch(PatchKind::Strategic, patch::three_way(Some(&served.schema), &last, &wanted, live)),
    }
}

pub fn options(proposal: &Proposal) -> Options {
    let manager = if proposal.server_side { "kubectl" } else { "kubectl-client-side-apply" };
    Options { manager: manager.into(), validation: FieldValidation::Strict, ..Options::default() }
}
