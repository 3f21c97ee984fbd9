//! How large the values of a schema can get, which decides whether its rules are affordable.
//!
//! The estimates stay below kube-apiserver's, so that no CRD that it accepts is refused.

use serde_json::Value;
use troupe_model::{FieldError, FieldPath, Json};

pub const MAX_FOR_RULE: u64 = 10_000_000;
pub const MAX_FOR_SCHEMA: u64 = 100_000_000;

const REQUEST_BYTES: u64 = 3 << 20;

/// The most items, entries or bytes that a value may have, or 0 if that is not known.
pub fn largest_size(schema: &Value) -> u64 {
    match schema["type"].text() {
        "string" if schema["enum"].is_null() => schema["maxLength"].as_u64().unwrap_or(REQUEST_BYTES - 2),
        "array" => schema["maxItems"].as_u64().unwrap_or_else(|| most_in_a_request(&schema["items"])),
        "object" if schema["additionalProperties"].is_object() => schema["maxProperties"]
            .as_u64()
            .unwrap_or_else(|| REQUEST_BYTES / (shortest_json(&schema["additionalProperties"]) + 7)),
        _ => 0,
    }
}

/// How many values of each inner schema one value may hold, if the schema says.
pub fn copies_inside(schema: &Value) -> Option<u64> {
    match schema["type"].text() {
        "array" => schema["maxItems"].as_u64(),
        _ if schema["additionalProperties"].is_object() => schema["maxProperties"].as_u64(),
        _ => Some(1),
    }
}

pub fn most_in_a_request(schema: &Value) -> u64 {
    (REQUEST_BYTES - 2) / (shortest_json(schema) + 1)
}

fn shortest_json(schema: &Value) -> u64 {
    match schema["type"].text() {
        "boolean" => 4,
        "string" if schema["format"].is_string() => 22,
        _ => {
            let is_given = |name: &str, of: &Value| {
                of["default"].is_null() && schema["required"].texts().any(|required| required == name)
            };
            let given = schema["properties"].entries().filter(|(name, of)| is_given(name, of));
            2 + given.map(|(name, of)| name.len() as u64 + 4 + shortest_json(of)).sum::<u64>()
        }
    }
}

pub fn excess(path: &FieldPath<'_>, subject: &str, cost: u64, most: u64) -> Option<FieldError> {
    (cost > most).then(|| {
        path.forbidden(format_args!(
            "{subject} exceeds budget of {most} steps (simplify the rule, or bound its lists, maps and strings with \
             maxItems, maxProperties and maxLength)"
        ))
    })
}
