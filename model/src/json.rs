//! Reading and changing JSON the way the API sees it: an absent field is its zero value.

use serde_json::{Map, Value};

pub trait Json {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The integer, or 0.
    fn integer(&self) -> i64;
    /// The boolean, or false.
    fn flag(&self) -> bool;
    /// The items, or none.
    fn items(&self) -> &[Value];
    /// The items that are strings.
    fn texts(&self) -> impl Iterator<Item = &str>;
    /// The members, or none.
    fn entries(&self) -> impl Iterator<Item = (&str, &Value)>;
    /// The items of the member `field`, or none. Unlike indexing, this adds nothing.
    fn items_mut(&mut self, field: &str) -> &mut [Value];
    /// The member `field`, added as `null` if absent. A value that is no object becomes one, where indexing panics.
    fn slot(&mut self, field: &str) -> &mut Value;
    /// Sets the member `field`. Setting `null` removes it.
    fn set(&mut self, field: &str, value: impl Into<Value>);
    /// Sets the member `field` if it is absent or `null`.
    fn set_default(&mut self, field: &str, value: impl Into<Value>);
    /// Removes and returns the member `field`, or `null`.
    fn remove(&mut self, field: &str) -> Value;
    /// Appends to the list `field`, which is made if absent.
    fn push(&mut self, field: &str, item: impl Into<Value>);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn integer(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn flag(&self) -> bool {
        self.as_bool().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().filter_map(Value::as_str)
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
    }

    fn items_mut(&mut self, field: &str) -> &mut [Value] {
        self.get_mut(field).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn slot(&mut self, field: &str) -> &mut Value {
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        &mut self[field]
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.remove(field)),
            value => *self.slot(field) = value,
        }
    }

    fn set_default(&mut self, field: &str, value: impl Into<Value>) {
        if self[field].is_null() {
            self.set(field, value);
        }
    }

    fn remove(&mut self, field: &str) -> Value {
        self.as_object_mut().and_then(|members| members.remove(field)).unwrap_or_default()
    }

    fn push(&mut self, field: &str, item: impl Into<Value>) {
        match self.slot(field) {
            Value::Array(items) => items.push(item.into()),
            other => *other = Value::Array(vec![item.into()]),
        }
    }
}

/// The JSON merge patch that turns `before` into `after`, or `None` if they are equal.
///
/// A field that neither knows is not in the patch, which is how actors change objects without dropping fields.
pub fn merge_difference(before: &Value, after: &Value) -> Option<Value> {
    let (Value::Object(before), Value::Object(after)) = (before, after) else {
        return (before != after).then(|| after.clone());
    };
    let removed = before.keys().filter(|name| !after.contains_key(*name)).map(|name| (name.clone(), Value::Null));
    let changed = after.iter().filter_map(|(name, value)| {
        merge_difference(before.get(name).unwrap_or(&Value::Null), value).map(|patch| (name.clone(), patch))
    });
    let patch: Map<String, Value> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_difference_names_only_what_changed() {
        let cases = [
            (json!({"a": 1}), json!({"a": 1}), None),
            (json!({"a": 1, "b": 2}), json!({"a": 1}), Some(json!({"b": null}))),
            (json!({"a": {"b": 1, "c": 2}}), json!({"a": {"b": 1, "c": 3}}), Some(json!({"a": {"c": 3}}))),
            (json!({"a": [1, 2]}), json!({"a": [1]}), Some(json!({"a": [1]}))),
            (json!({}), json!({"a": {}}), Some(json!({"a": {}}))),
        ];
        for (before, after, patch) in cases {
            assert_eq!(merge_difference(&before, &after), patch, "{before} to {after}");
        }
    }

    #[test]
    fn writing_into_the_wrong_type_does_not_panic() {
        let mut value = json!({"spec": "text"});
        value.slot("spec").push("ports", 80);
        assert_eq!(value, json!({"spec": {"ports": [80]}}));
    }
}
