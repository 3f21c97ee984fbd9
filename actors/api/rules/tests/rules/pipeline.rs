//! The steps that the API server takes with a write, less storage, admission and allocation.

use serde_json::{Value, json};
use troupe_model::kinds::{BUILT_IN, Kind, Subresource};
use troupe_model::{FieldError, Json, Timestamp, time};
use troupe_rules::Write;
use troupe_schema::Schema;

pub const NOW: Timestamp = Timestamp::constant(1_600_000_000, 0);

pub struct Outcome {
    /// The object in the version that it is kept in.
    pub stored: Value,
    /// The object as the client gets it back.
    pub answer: Value,
    pub errors: Vec<FieldError>,
    pub warnings: Vec<String>,
    pub cells: Vec<Value>,
}

pub fn kind_of(object: &Value) -> Option<&'static Kind> {
    BUILT_IN.iter().find(|kind| object["apiVersion"] == *kind.api_version && object["kind"] == *kind.name)
}

fn normalize(object: &mut Value) -> Option<()> {
    Schema::built_in(object["apiVersion"].text(), object["kind"].text())?.normalize(object).ok().map(drop)
}

/// Creates `object`, or replaces `old` with it. `None` if it cannot even be read.
pub fn write(mut object: Value, old: Option<&Value>, subresource: Option<Subresource>) -> Option<Outcome> {
    let kind = kind_of(&object)?;
    let rules = troupe_rules::of(kind);
    normalize(&mut object)?;
    rules.default(&mut object);
    normalize(&mut object)?;
    rules.to_stored(&mut object);
    let before = old.unwrap_or(&Value::Null);
    if subresource == Some(Subresource::Status) {
        object.set("spec", before["spec"].clone());
    } else if subresource.is_none() && kind.has(Subresource::Status) && (old.is_some() || !rules.creates_with_status()) {
        object.set("status", before["status"].clone());
    }
    if kind.namespaced { object.slot("metadata").set_default("namespace", "default"); }
if kind.is_stored() {
        object.slot("metadata").set_default("uid", "00000000-0000-0000-0000-000000000000");
        object.slot("metadata").set_default("creationTimestamp", time::seconds(NOW));
    }
    let user = json!({"username": "ann", "groups": ["staff"]});
    let write = Write { old, subresource, user: &user, requested_version: &kind.api_version, now: NOW };
    rules.prepare(&write, &mut object);
    let errors = rules.validate(&write, &object, kind.namespaced);
    let (warnings, cells) = (rules.warnings(&write, &object), rules.cells(&object, NOW));
    let mut answer = object.clone();
    rules.from_stored(&mut answer);
    Some(Outcome { stored: object, answer, errors, warnings, cells })
}
