//! The controllers against the real API and kubelet. Their races are in `tests/simulation`.

mod applications;
mod outages;
mod refusals;

use serde_json::Value;

/// One of an object's conditions, or `null`.
fn condition(object: &Value, name: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).cloned().unwrap_or_default()
}
