//! Brings a built-in object into the form that Go gives it by decoding it into its struct, storing and encoding that.

use base64::Engine;
use serde_json::{Map, Value};
use troupe_model::quantity::BadQuantity;
use troupe_model::{FieldPath, Json};

use crate::body::FieldFault;
use crate::scalar::{self, BASE64};
use crate::shape::{SchemaField, Shape};
use crate::table::{Form, Message};

/// Why a value cannot be decoded, in the words that clients know from Go.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("json: cannot unmarshal {found} into Go {place} of type {wanted}")]
    Type { found: String, place: String, wanted: String },
    #[error(transparent)]
    Quantity(#[from] BadQuantity),
    #[error("parsing time {0:?} as \"2006-01-02T15:04:05{1}Z07:00\": not a time in that layout")]
    Time(String, &'static str),
    #[error("illegal base64 data at input byte {0}")]
    Base64(usize),
}

/// Normalizes a whole object, and returns the unknown fields that it had.
pub fn object(shape: &Shape, value: &mut Value) -> Result<Vec<FieldFault>, Unreadable> {
    let mut walk = Walk::default();
    walk.value(shape, value, Place { path: &FieldPath::Root, owner: "" })?;
    Ok(walk.unknown)
}

/// What Go's JSON encoder writes for the zero value of a shape.
pub fn zero(shape: &Shape) -> Value {
    match shape {
        Shape::Bool => false.into(),
        Shape::Int32 | Shape::Int64 | Shape::Float => 0.into(),
        Shape::Text | Shape::Bytes => "".into(),
        Shape::Free => Value::Null,
        Shape::List(_) => Value::Array(Vec::new()),
        Shape::Object { .. } => Map::new().into(),
        Shape::Named { message, .. } => match message.form {
            Form::Raw | Form::Time | Form::MicroTime => Value::Null,
            Form::Quantity => "0".into(),
            Form::IntOrString => 0.into(),
            Form::Either => Map::new().into(),
            Form::Record => {
                let shown = message.record().fields.iter().filter(|field| !field.facts.omitted);
                shown.map(|field| (field.name.to_string(), unset(field))).collect()
            }
        },
    }
}

/// What JSON shows for a field that was not set, and is not omitted.
fn unset(field: &SchemaField) -> Value {
    let nil = field.facts.pointer || matches!(field.shape, Shape::List(_) | Shape::Object { .. } | Shape::Bytes);
    if nil { Value::Null } else { zero(&field.shape) }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
    }
}

/// The field of an either-type that can hold `value`.
pub fn alternative<'a>(message: &'a Message, value: &Value) -> Option<&'a SchemaField> {
    message.declared().iter().find(|field| match field.shape {
        Shape::Bool => value.is_boolean(),
        Shape::List(_) => value.is_array(),
        _ => value.is_object(),
    })
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub path: &'a FieldPath<'a>,
    /// The struct that has the field.
    pub owner: &'static str,
}

#[derive(Default)]
pub struct Walk {
    pub unknown: Vec<FieldFault>,
}

impl Walk {
    pub fn note_unknown(&mut self, path: &FieldPath<'_>) {
        /// More would not fit in the headers of an answer.
        const MAX_NOTED: usize = 100;
        if self.unknown.len() < MAX_NOTED {
            self.unknown.push(FieldFault::Unknown(path.to_string()));
        }
    }

    pub fn value(&mut self, shape: &Shape, value: &mut Value, place: Place<'_>) -> Result<(), Unreadable> {
        match (shape, &mut *value) {
            (_, Value::Null) => *value = zero(shape),
            (Shape::Text, Value::String(_)) | (Shape::Bool, Value::Bool(_)) | (Shape::Free, _) => {}
            (Shape::Int32, Value::Number(number)) if number.as_i64().is_some_and(|n| i32::try_from(n).is_ok()) => {}
            (Shape::Int64, Value::Number(number)) if number.is_i64() => {}
            (Shape::Float, Value::Number(_)) => scalar::drop_zero_fractions(value),
            (Shape::Bytes, Value::String(text)) => scalar::bytes(text)?,
            (Shape::Bytes, Value::Array(items)) => {
                let bytes: Option<Vec<u8>> = items.iter().map(|item| item.as_u64()?.try_into().ok()).collect();
                *value = BASE64.encode(bytes.ok_or_else(|| mismatch(shape, value, place))?).into();
            }
            (Shape::List(list), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(&list.item, item, Place { path: &place.path.index(index), ..place })?;
                }
            }
            (Shape::Object { record, .. }, Value::Object(members)) => {
                let shape = record.others.as_ref().unwrap_or(&Shape::Free);
                for (name, member) in members {
                    // Go names the key for an unknown field below it, but not for a value of the wrong type.
                    let path = if member.is_object() { &place.path.child(name) } else { place.path };
                    self.value(shape, member, Place { path, ..place })?;
                }
            }
            (Shape::Named { message, .. }, _) => self.named(message, value, place)?,
            _ => return Err(mismatch(shape, value, place)),
        }
        Ok(())
    }

    fn named(&mut self, message: &'static Message, value: &mut Value, place: Place<'_>) -> Result<(), Unreadable> {
        match (message.form, &mut *value) {
            (Form::Record, Value::Object(members)) => self.record(message, members, place.path),
            (Form::Raw, _) | (Form::IntOrString, Value::String(_)) => Ok(()),
            (Form::IntOrString, _) => self.value(&Shape::Int32, value, place),
            (Form::Quantity, _) => scalar::quantity(value),
            (form @ (Form::Time | Form::MicroTime), Value::String(text)) => {
                let fraction = if form == Form::Time { "" } else { ".000000" };
                let moment = scalar::read_time(text, form).ok_or_else(|| Unreadable::Time(text.clone(), fraction))?;
                scalar::write_time(value, moment, form);
                Ok(())
            }
            (Form::Time | Form::MicroTime, _) => Err(mismatch(&Shape::Text, value, place)),
            (Form::Either, _) => match alternative(message, value) {
                Some(field) => self.value(&field.shape, value, place),
                None => Err(mismatch(&message.shape(), value, place)),
            },
            _ => Err(mismatch(&message.shape(), value, place)),
        }
    }

    fn record(
        &mut self,
        message: &'static Message,
        members: &mut Map<String, Value>,
        path: &FieldPath<'_>,
    ) -> Result<(), Unreadable> {
        let record = message.record();
        let mut outcome = Ok(());
        let mut always_shown = 0;
        members.retain(|name, value| {
            let place = Place { path: &path.child(name), owner: message.short_name };
            let Some(field) = record.field(name) else {
                self.note_unknown(place.path);
                return false;
            };
            if !value.is_null() && outcome.is_ok() {
                outcome = self.value(&field.shape, value, place);
            }
            if field.facts.omitted {
                return !if field.facts.pointer { value.is_null() } else { is_empty(value) };
            }
            // Storage does not tell an empty list from none. The items of a List are not stored.
            if value.is_null() || (value.is_array() && value.items().is_empty() && is_stored_list(field)) {
                *value = unset(field);
            }
            always_shown += 1;
            true
        });
        let shown = record.fields.iter().filter(|field| !field.facts.omitted);
        if always_shown < shown.clone().count() {
            for field in shown {
                if !members.contains_key(field.name.as_str()) {
                    members.insert(field.name.to_string(), unset(field));
                }
            }
        }
        outcome
    }
}

fn is_stored_list(field: &SchemaField) -> bool {
    matches!(field.shape, Shape::List(_)) && field.name != "items"
}

/// The type of `value` as OpenAPI names it.
pub fn json_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn mismatch(shape: &Shape, value: &Value, place: Place<'_>) -> Unreadable {
    let found = match value {
        Value::Number(number) if matches!(shape, Shape::Int32 | Shape::Int64) => format!("number {number}"),
        Value::Number(_) => "number".into(),
        Value::Bool(_) => "bool".into(),
        _ => json_type(value).into(),
    };
    let place = match place.path {
        FieldPath::Root => "value".into(),
        path => format!("struct field {}{}", place.owner, without_indexes(path)),
    };
    Unreadable::Type { found, place, wanted: go_type(shape) }
}

fn without_indexes(path: &FieldPath<'_>) -> String {
    match path {
        FieldPath::Root => String::new(),
        FieldPath::Child(parent, name) => format!("{}.{name}", without_indexes(parent)),
        FieldPath::Index(parent, _) | FieldPath::Key(parent, _) => without_indexes(parent),
    }
}

fn go_type(shape: &Shape) -> String {
    match shape {
        Shape::Bool => "bool".into(),
        Shape::Int32 => "int32".into(),
        Shape::Int64 => "int64".into(),
        Shape::Float => "float64".into(),
        Shape::Text => "string".into(),
        Shape::Bytes => "[]uint8".into(),
        Shape::Free => "interface {}".into(),
        Shape::List(list) => format!("[]{}", go_type(&list.item)),
        Shape::Object { record, .. } => {
            format!("map[string]{}", go_type(record.others.as_ref().unwrap_or(&Shape::Free)))
        }
        Shape::Named { message, .. } => {
            format!("{}.{}", message.version(), message.short_name)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Schema;

    fn normalized(kind: &str, mut object: Value) -> Result<(Value, Vec<FieldFault>), String> {
        let unknown =
            Schema::built_in("v1", kind).unwrap().normalize(&mut object).map_err(|error| error.to_string())?;
        Ok((object, unknown))
    }

    #[test]
    fn zero_values_come_and_go_as_in_go() {
        let pod = json!({
            "metadata": {"name": "", "labels": {"a": null}, "annotations": {}, "creationTimestamp": null},
            "spec": {
                "hostNetwork": false, "priority": 0, "affinity": null, "volumes": [],
                "containers": [
                    {"nmae": "a", "resources": {"limits": {"cpu": 0.5}}, "livenessProbe": {"tcpSocket": {}}},
                ],
            },
            "status": {"startTime": "2024-05-06T09:08:09.5+02:00", "conditions": [{}]},
        });
        let stored = json!({
            "metadata": {"labels": {"a": ""}},
            "spec": {"priority": 0, "containers": [
                {"name": "", "resources": {"limits": {"cpu": "500m"}}, "livenessProbe": {"tcpSocket": {"port": 0}}},
            ]},
            "status": {"startTime": "2024-05-06T07:08:09Z", "conditions": [
                {"type": "", "status": "", "lastProbeTime": null, "lastTransitionTime": null},
            ]},
        });
        assert_eq!(normalized("Pod", pod), Ok((stored, vec![FieldFault::Unknown("spec.containers[0].nmae".into())])));
        assert_eq!(
            normalized("Pod", json!({"spec": {"containers": []}})).unwrap().0["spec"],
            json!({"containers": null})
        );
        assert_eq!(normalized("PodList", json!({"items": []})).unwrap().0["items"], json!([]));
    }

    #[test]
    fn what_go_cannot_decode_is_refused() {
        let cases = [
            (json!([]), "json: cannot unmarshal array into Go value of type v1.Pod"),
            (json!({"spec": {"priority": "1"}}), "string into Go struct field PodSpec.spec.priority of type int32"),
            (json!({"spec": {"priority": 1u64 << 31}}), "cannot unmarshal number 2147483648 into"),
            (json!({"spec": {"priority": 1.5}}), "cannot unmarshal number 1.5 into"),
            (json!({"spec": {"containers": [{"args": "a"}]}}), "Container.spec.containers.args of type []string"),
            (json!({"spec": {"overhead": {"cpu": "lots"}}}), "quantities must match"),
            (json!({"status": {"startTime": "noon"}}), "parsing time \"noon\""),
        ];
        for (pod, cause) in cases {
            let message = normalized("Pod", pod).unwrap_err();
            assert!(message.starts_with("Pod in version \"v1\" cannot be handled as a Pod: "), "{message}");
            assert!(message.contains(cause), "{message}");
        }
    }
}
