//! Removes from a custom resource what its schema does not know, and adds its defaults.

use serde_json::Value;
use troupe_model::{FieldPath, Json, Status};

use super::{EMBEDDED, MAX_STEPS, PRESERVE, member_schema, metadata_shape};
use crate::body::{FieldFault, weight};
use crate::normalize::{Place, Unreadable, Walk};
use crate::scalar::drop_zero_fractions;
use crate::shape::Shape;

/// How much the defaults of one object may weigh.
const MAX_DEFAULTED: usize = 3 << 20;

/// Prunes a whole object, and returns the unknown fields that it had.
pub fn prune(schema: &Value, object: &mut Value) -> Result<Vec<FieldFault>, Unreadable> {
    let mut walk = Walk::default();
    if !object.is_object() {
        walk.value(&metadata_shape(), object, Place { path: &FieldPath::Root, owner: "" })?;
    }
    drop_zero_fractions(object);
    part(&mut walk, schema, object, &FieldPath::Root, false)?;
    Ok(walk.unknown)
}

/// The items of a list that preserves unknown fields are `open` to them too.
pub(super) fn part(
    walk: &mut Walk,
    schema: &Value,
    value: &mut Value,
    path: &FieldPath<'_>,
    open: bool,
) -> Result<(), Unreadable> {
    let open = open || schema[PRESERVE].flag();
    let mut outcome = Ok(());
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                part(walk, &schema["items"], item, &path.index(index), open)?;
            }
        }
        Value::Object(members) => {
            let is_resource = matches!(path, FieldPath::Root) || schema[EMBEDDED].flag();
            members.retain(|name, member| {
                let place = Place { path: &path.child(name), owner: "" };
                let result = match (name.as_str(), member_schema(schema, name)) {
                    ("apiVersion" | "kind", _) if is_resource => walk.value(&Shape::Text, member, place),
                    ("metadata", _) if is_resource => walk.value(&metadata_shape(), member, place),
                    (_, Value::Null) if open => Ok(()),
                    (_, Value::Null) => {
                        walk.note_unknown(place.path);
                        return false;
                    }
                    (_, of) if member.is_null() => {
                        return !of.is_object() || of["nullable"].flag() || !of["default"].is_null();
                    }
                    (_, of) => part(walk, of, member, place.path, false),
                };
                if outcome.is_ok() {
                    outcome = result;
                }
                true
            });
        }
        _ => {}
    }
    outcome
}

/// What is left for the defaults of one object: of their weight, and of looks at its schema.
struct Allowance {
    weight: usize,
    steps: usize,
}

/// After an error, the object has only some of its defaults.
pub fn apply_defaults(schema: &Value, value: &mut Value) -> Result<(), Status> {
    let too_large = || Status::too_large(format_args!("defaults may add {} MiB to an object", MAX_DEFAULTED >> 20));
    Allowance { weight: MAX_DEFAULTED, steps: MAX_STEPS }.fill(schema, value).ok_or_else(too_large)
}

impl Allowance {
    fn copy(&mut self, name: &str, default: &Value) -> Option<Value> {
        self.weight = self.weight.checked_sub(name.len() + weight(default))?;
        Some(default.clone())
    }

    fn fill(&mut self, schema: &Value, value: &mut Value) -> Option<()> {
        if value.is_null() && !schema["nullable"].flag() && !schema["default"].is_null() {
            *value = self.copy("", &schema["default"])?;
        }
        match value {
            _ if !schema.is_object() => Some(()),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill(&schema["items"], item)),
            Value::Object(members) => {
                for (name, property) in schema["properties"].entries() {
                    self.steps = self.steps.checked_sub(1)?;
                    if let Some(default) = property.get("default").filter(|_| !members.contains_key(name)) {
                        members.insert(name.into(), self.copy(name, default)?);
                    }
                }
                members.iter_mut().try_for_each(|(name, member)| self.fill(member_schema(schema, name), member))
            }
            _ => Some(()),
        }
    }
}
