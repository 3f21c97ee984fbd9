//! JSON as CEL sees it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use kube_cel::cel::Value;
use kube_cel::cel::objects::{Key, OptionalValue};
use serde_json::Value as JsonValue;
use troupe_model::Json;

use super::{UnorderedLists, library};
use crate::custom::{LIST_KEYS, LIST_TYPE, member_schema};
use crate::scalar::BASE64;

/// Converts `value`. Its `schema`, which may be `null`, says which strings are times, which numbers are doubles, and
/// which lists have no order.
pub fn from_json(value: &JsonValue, schema: &JsonValue, lists: &mut UnorderedLists) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(flag) => Value::Bool(*flag),
        JsonValue::Number(number) => match number.as_i64() {
            Some(whole) if schema["type"] != "number" => Value::Int(whole),
            _ => Value::Float(number.as_f64().unwrap_or_default()),
        },
        JsonValue::String(text) => {
            let read = |function, text: String| library::call(function, None, vec![text.into()]).ok();
            let formatted = match schema["format"].text() {
                "date-time" => read("timestamp", text.clone()),
                "date" => read("timestamp", format!("{text}T00:00:00Z")),
                "duration" => read("duration", text.clone()),
                "byte" => BASE64.decode(text).ok().map(|bytes| Value::Bytes(Arc::new(bytes))),
                _ => None,
            };
            formatted.unwrap_or_else(|| text.clone().into())
        }
        JsonValue::Array(items) => {
            let items = items.iter().map(|item| from_json(item, &schema["items"], lists)).collect();
            match schema[LIST_TYPE].text() {
                "set" | "map" => lists.add(items, schema[LIST_KEYS].texts().map(Key::from).collect()),
                _ => list(items),
            }
        }
        JsonValue::Object(members) => {
            let entry = |(name, member): (&String, _)| {
                (Key::from(name.clone()), from_json(member, member_schema(schema, name), lists))
            };
            map(members.iter().map(entry).collect())
        }
    }
}

pub fn list(items: Vec<Value>) -> Value {
    Value::List(Arc::new(items))
}

pub fn map(entries: HashMap<Key, Value>) -> Value {
    Value::Map(kube_cel::cel::objects::Map { map: Arc::new(entries) })
}

pub fn optional(value: Option<Value>) -> Value {
    Value::Opaque(Arc::new(value.map_or_else(OptionalValue::none, OptionalValue::of)))
}

/// What `value` holds, if it is an optional.
pub fn as_optional(value: &Value) -> Option<Option<&Value>> {
    <&OptionalValue>::try_from(value).ok().map(OptionalValue::value)
}

/// The names of types. As values, types are their names.
pub const TYPE_NAMES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Bool(_) => "bool",
        Value::Bytes(_) => "bytes",
        Value::Float(_) => "double",
        Value::Int(_) => "int",
        Value::UInt(_) => "uint",
        Value::List(_) => "list",
        Value::Map(_) => "map",
        Value::Null => "null_type",
        Value::String(_) => "string",
        _ => "dyn",
    }
}

/// The property that a field selection means: `a__dash__b` is `a-b`, and `__if__` is `if`.
pub fn unescape(field: &str) -> Cow<'_, str> {
    const ESCAPES: [(&str, &str); 4] =
        [("__dot__", "."), ("__dash__", "-"), ("__slash__", "/"), ("__underscores__", "__")];
    if !field.contains("__") {
        return field.into();
    }
    let name = ESCAPES.iter().fold(field.to_owned(), |name, (escape, plain)| name.replace(escape, plain));
    match field.strip_prefix("__").and_then(|rest| rest.strip_suffix("__")) {
        Some(keyword) if name == field => keyword.into(),
        _ => name.into(),
    }
}
