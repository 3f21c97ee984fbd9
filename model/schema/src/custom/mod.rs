//! Custom resources, whose fields a CustomResourceDefinition gives as a structural OpenAPI schema.

mod alphabet;
mod check;
mod cost;
mod formats;
mod pattern;
mod prune;
mod rules;
mod structural;
mod validate;

use std::collections::HashMap;
use std::sync::OnceLock;

use serde_json::Value;
use troupe_model::{FieldError, FieldPath, Json};

pub use self::check::check_schema;
pub(crate) use self::cost::largest_size;
pub(crate) use self::pattern::Patterns;
pub(crate) use self::prune::{apply_defaults, prune};
use self::rules::CelRules;
pub use self::rules::MAX_OBJECT_COST;
use crate::shape::{Facts, ItemIdentity, Record, SchemaField, Shape};
use crate::table::{self, OBJECT_META};

pub(crate) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(crate) const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
pub(crate) const LIST_TYPE: &str = "x-kubernetes-list-type";
const MAP_TYPE: &str = "x-kubernetes-map-type";
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const VALIDATIONS: &str = "x-kubernetes-validations";
const JUNCTORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// How often one object may be held against a part of its schema, for its defaults and again for its validation.
const MAX_STEPS: usize = 10_000_000;

/// The schema of one version. What takes time to compile is compiled when the first object is validated.
pub(crate) struct CustomSchema {
    pub schema: Value,
    pub shape: Shape,
    compiled: OnceLock<(Patterns, CelRules)>,
}

impl CustomSchema {
    pub fn new(schema: &Value) -> Self {
        let mut schema = schema.clone();
        drop_descriptions(&mut schema);
        Self { shape: shape(&schema, true, false), schema, compiled: OnceLock::new() }
    }

    pub fn validate(&self, new: &Value, old: Option<&Value>) -> Vec<FieldError> {
        let (patterns, rules) =
            self.compiled.get_or_init(|| (patterns(&self.schema), CelRules::compile(&self.schema, true)));
        let mut errors = validate::values(patterns, &self.schema, new, old, &FieldPath::Root);
        rules.validate(&self.schema, new, old, &FieldPath::Root, &mut errors);
        for error in errors.iter_mut().filter(|error| error.field.is_empty()) {
            error.field = "<nil>".into();
        }
        errors
    }
}

/// The schema of the member `name` of an object, or `null`.
pub(crate) fn member_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"].get(name).unwrap_or_else(|| &schema["additionalProperties"])
}

/// The item of the list `old` that each item of a new list stands for. Only lists with keys can tell.
fn predecessors<'a>(schema: &'a Value, old: Option<&'a Value>) -> impl Fn(&Value) -> Option<&'a Value> {
    let items = old.filter(|_| schema[LIST_TYPE] == "map").map_or(&[][..], Value::items);
    let by_keys: HashMap<Value, &Value> = items.iter().map(|item| (keys_of(schema, item), item)).collect();
    move |item| if by_keys.is_empty() { None } else { by_keys.get(&keys_of(schema, item)).copied() }
}

fn keys_of(list_schema: &Value, item: &Value) -> Value {
    list_schema[LIST_KEYS].texts().filter_map(|name| Some((name, item.get(name)?.clone()))).collect()
}

/// The schemas directly inside `schema`, those of `allOf` and its like included.
fn inner_schemas(schema: &Value) -> impl Iterator<Item = &Value> {
    let single = ["items", "additionalProperties", "not"].into_iter().filter_map(|keyword| schema.get(keyword));
    let listed = JUNCTORS.into_iter().flat_map(|keyword| schema[keyword].items());
    schema["properties"].entries().map(|(_, property)| property).chain(single).chain(listed)
}

/// The schema's patterns, less those that do not compile.
fn patterns(schema: &Value) -> Patterns {
    let mut patterns = Patterns::default();
    let mut pending = vec![schema];
    while let Some(schema) = pending.pop() {
        schema["pattern"].as_str().into_iter().for_each(|source| drop(patterns.add(source)));
        pending.extend(inner_schemas(schema));
    }
    patterns
}

/// Calls `change` on the schemas of the members or items that `schema` describes.
pub(crate) fn change_inner(schema: &mut Value, change: fn(&mut Value)) {
    for (keyword, inner) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(change),
            ("items" | "additionalProperties", inner) => change(inner),
            _ => {}
        }
    }
}

/// Descriptions are most of a schema's bytes.
fn drop_descriptions(schema: &mut Value) {
    schema.remove("description");
    change_inner(schema, drop_descriptions);
}

/// The shape that apply goes by. Below a schema that preserves unknown fields, all are `open` to them.
fn shape(schema: &Value, is_root: bool, open: bool) -> Shape {
    let open = open || schema[PRESERVE].flag();
    match schema["type"].text() {
        "boolean" => Shape::Bool,
        "integer" => Shape::Int64,
        "number" => Shape::Float,
        "string" => Shape::Text,
        "array" => {
            let identity = match schema[LIST_TYPE].text() {
                "set" => ItemIdentity::Value,
                "map" => ItemIdentity::keys(schema[LIST_KEYS].texts()),
                _ => ItemIdentity::Atomic,
            };
            Shape::list(shape(&schema["items"], false, open), identity)
        }
        name if name == "object" || is_root => {
            let field = |name: &str, shape, default: Option<&Value>| SchemaField {
                name: name.into(),
                shape,
                default: default.cloned(),
                facts: Facts { omitted: true, ..Facts::default() },
            };
            let properties = schema["properties"].entries();
            let mut fields: Vec<_> =
                properties.map(|(name, of)| field(name, shape(of, false, open), of.get("default"))).collect();
            if is_root || schema[EMBEDDED].flag() {
                let standard = [("apiVersion", Shape::Text), ("kind", Shape::Text), ("metadata", metadata_shape())];
                fields.retain(|field| standard.iter().all(|(name, _)| field.name != *name));
                fields.extend(standard.map(|(name, shape)| field(name, shape, None)));
            }
            let others = schema.get("additionalProperties").map(|others| shape(others, false, open));
            let others = others.or((open || fields.is_empty()).then_some(Shape::Free));
            Shape::Object { record: Box::new(Record::new(fields, others)), atomic: schema[MAP_TYPE] == "atomic" }
        }
        _ => Shape::Free,
    }
}

fn metadata_shape() -> Shape {
    table::named(OBJECT_META).map_or(Shape::Free, table::Message::shape)
}

#[cfg(test)]
mod tests;
