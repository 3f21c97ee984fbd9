//! Reaching into an object by a dotted path, to read, default or drop what is there.
//!
//! The functions that change an object step through lists: `spec.ports.protocol` is the protocol of every port.

use serde_json::Value;
use troupe_model::{Json, Quantity};

/// The value at `path`, or `null`.
pub fn get<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, name| &value[name])
}

/// Calls `change` on each value at `path` that exists. The empty path is the object itself.
pub fn each(object: &mut Value, path: &str, mut change: impl FnMut(&mut Value)) {
    walk(object, path, &mut change);
}

fn walk(value: &mut Value, path: &str, change: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, path, change)),
        _ if path.is_empty() => change(value),
        _ => {
            let (name, rest) = path.split_once('.').unwrap_or((path, ""));
            if let Some(child) = value.get_mut(name) {
                walk(child, rest, change);
            }
        }
    }
}

fn each_parent(object: &mut Value, path: &str, mut change: impl FnMut(&mut Value, &str)) {
    let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
    each(object, parent, |parent| change(parent, name));
}

/// Gives the field at `path` a value where it is absent and its parent is not.
pub fn fill(object: &mut Value, path: &str, default: impl Into<Value> + Clone) {
    each_parent(object, path, |parent, name| parent.set_default(name, default.clone()));
}

/// [`fill`] for a field that is written even when it is zero, so that zero stands for absent.
pub fn fill_zero(object: &mut Value, path: &str, default: impl Into<Value> + Clone) {
    each_parent(object, path, |parent, name| {
        if is_zero(&parent[name]) {
            parent.set(name, default.clone());
        }
    });
}

pub fn discard(object: &mut Value, path: &str) {
    each_parent(object, path, |parent, name| drop(parent.remove(name)));
}

/// Makes the members `names` of `object` what they are in `source`, absent ones included.
pub fn copy(object: &mut Value, source: &Value, names: &[&str]) {
    for name in names {
        if object[name] != source[name] {
            object.set(name, source[name].clone());
        }
    }
}

/// Whether a value is absent, `""`, `0`, `false` or `[]`.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(_) => false,
    }
}

/// The amount that a field holds. An absent one is zero.
pub fn quantity(value: &Value) -> Quantity {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// Rounds the lists of resources at `path` up to thousandths.
pub fn round_resources(object: &mut Value, path: &str) {
    each(object, path, |list| {
        for amount in list.as_object_mut().into_iter().flat_map(|list| list.values_mut()) {
            let exact = quantity(amount);
            if exact.rounded_to_millis() != exact {
                *amount = exact.rounded_to_millis().to_string().into();
            }
        }
    });
}

/// Adds to the map `name` of `object` the entries of `source` that it lacks.
pub fn fill_entries(object: &mut Value, name: &str, source: &Value) {
    for (key, value) in source.entries() {
        object.slot(name).set_default(key, value.clone());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_step_through_lists_and_stop_at_what_is_absent() {
        let mut object = json!({"ports": [{"port": 0}, {"port": 1, "protocol": "UDP", "name": "a"}]});
        fill(&mut object, "ports.protocol", "TCP");
        fill(&mut object, "probe.period", 10);
        fill_zero(&mut object, "ports.port", 80);
        discard(&mut object, "ports.name");
        assert_eq!(object, json!({"ports": [{"port": 80, "protocol": "TCP"}, {"port": 1, "protocol": "UDP"}]}));
    }
}
