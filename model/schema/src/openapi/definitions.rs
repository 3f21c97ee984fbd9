//! The schemas of a document: those of the kinds it serves, and of every type that they reach.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use troupe_model::Json;
use troupe_model::kinds::group_of;

use super::{DescribedKind, Dialect, descriptions};
use crate::custom::change_inner;
use crate::shape::{ItemIdentity, SchemaField, Shape};
use crate::table::{self, Form, Message, OBJECT_META};

const KIND_EXTENSION: &str = "x-kubernetes-group-version-kind";

pub struct Definitions {
    pub dialect: Dialect,
    schemas: Map<String, Value>,
    reached: BTreeSet<&'static str>,
    pending: Vec<&'static Message>,
}

pub fn group_version_kind(api_version: &str, kind: &str) -> Value {
    json!({"group": group_of(api_version), "version": api_version.rsplit('/').next(), "kind": kind})
}

fn some(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

impl Definitions {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, schemas: Map::new(), reached: BTreeSet::new(), pending: Vec::new() }
    }

    fn reference(&self, name: &str) -> Value {
        let place = if self.dialect == Dialect::V2 { "definitions" } else { "components/schemas" };
        json!({"$ref": format!("#/{place}/{name}")})
    }

    /// Includes a built-in type, and returns a reference to it.
    pub fn add(&mut self, message: Option<&'static Message>) -> Value {
        let Some(message) = message else { return json!({}) };
        if self.reached.insert(message.name) {
            self.pending.push(message);
        }
        self.reference(&format!("io.k8s.{}", message.name))
    }

    /// Includes a kind and its list, and returns references to the two.
    pub fn add_kind(&mut self, served: &DescribedKind<'_>) -> (Value, Value) {
        let kind = served.kind;
        let Some(custom) = served.custom else {
            let [object, list] =
                [&kind.name, &kind.list_name].map(|name| self.add(table::kind(&kind.api_version, name)));
            return (object, list);
        };
        let package = kind.resource.group.rsplit('.').chain([kind.version.as_str()]).collect::<Vec<_>>().join(".");
        let mut define = |name: &str, mut schema: Value, metadata: &str, standard: &Value| {
            if self.dialect == Dialect::V2 {
                simplify_for_v2(&mut schema);
            }
            if self.dialect == Dialect::V2 && schema["type"].is_null() {
                // Version 2 cannot say "these fields and any others", so kubectl must be told of none.
                schema = json!({"type": "object"});
            } else {
                let metadata = self.add(table::named(metadata));
                let text = json!({"type": "string"});
                let fields = [("apiVersion", text.clone()), ("kind", text), ("metadata", self.annotatable(metadata))];
                for (field, mut property) in fields {
                    property.set("description", standard[field]["description"].clone());
                    schema.slot("properties").set(field, property);
                }
            }
            schema.set(KIND_EXTENSION, json!([group_version_kind(&kind.api_version, name)]));
            self.schemas.insert(format!("{package}.{name}"), schema);
            self.reference(&format!("{package}.{name}"))
        };
        let object = define(&kind.name, custom.clone(), OBJECT_META, &descriptions::OBJECT_FIELDS);
        let items = json!({"type": "array", "items": object});
        let list = json!({"type": "object", "required": ["items"], "properties": {"items": items}});
        (object, define(&kind.list_name, list, "apimachinery.pkg.apis.meta.v1.ListMeta", &descriptions::LIST_FIELDS))
    }

    pub fn finish(mut self) -> Value {
        while let Some(message) = self.pending.pop() {
            let schema = self.of_message(message);
            self.schemas.insert(format!("io.k8s.{}", message.name), schema);
        }
        descriptions::add_to(&mut self.schemas);
        self.schemas.into()
    }

    /// Version 3 ignores whatever stands beside a reference.
    fn annotatable(&self, schema: Value) -> Value {
        if self.dialect == Dialect::V3 && schema["$ref"].is_string() { json!({"allOf": [schema]}) } else { schema }
    }

    fn of_message(&mut self, message: &Message) -> Value {
        let text_or = |other| match self.dialect {
            Dialect::V2 => json!({"type": "string"}),
            Dialect::V3 => json!({"oneOf": [{"type": "string"}, {"type": other}]}),
        };
        let mut schema = match message.form {
            Form::Either => return json!({}),
            Form::Raw if message.short_name == "JSON" => return json!({}),
            Form::Time | Form::MicroTime => return json!({"type": "string", "format": "date-time"}),
            Form::Quantity => return text_or("number"),
            Form::IntOrString => text_or("integer"),
            Form::Raw | Form::Record => json!({"type": "object"}),
        };
        schema.set("format", (message.form == Form::IntOrString).then_some("int-or-string"));
        for field in &message.record().fields {
            schema.slot("properties").set(&field.name, self.of_field(field));
            if field.facts.required {
                schema.push("required", field.name.as_str());
            }
        }
        schema.set("x-kubernetes-map-type", message.atomic.then_some("atomic"));
        let api_version = some(message.api_version).map(|api_version| api_version.replace('*', "v1"));
        schema
            .set(KIND_EXTENSION, api_version.map(|version| json!([group_version_kind(&version, message.short_name)])));
        schema
    }

    fn of_field(&mut self, field: &SchemaField) -> Value {
        let facts = &field.facts;
        let schema = self.of_shape(&field.shape, facts.choices);
        let mut schema = self.annotatable(schema);
        schema.set("x-kubernetes-patch-strategy", some(facts.patch_strategy));
        schema.set("x-kubernetes-patch-merge-key", some(facts.merge_key));
        schema.set("x-kubernetes-list-type", some(facts.list_type));
        schema.set("x-kubernetes-map-type", some(facts.map_type));
        if let Shape::List(list) = &field.shape
            && let ItemIdentity::Keys(keys) = &list.identity
        {
            schema.set("x-kubernetes-list-map-keys", json!(keys));
        }
        if self.dialect == Dialect::V3 {
            schema.set("default", field.implied());
        }
        schema
    }

    fn of_shape(&mut self, shape: &Shape, choices: &str) -> Value {
        match shape {
            Shape::Bool => json!({"type": "boolean"}),
            Shape::Int32 => json!({"type": "integer", "format": "int32"}),
            Shape::Int64 => json!({"type": "integer", "format": "int64"}),
            Shape::Float => json!({"type": "number", "format": "double"}),
            Shape::Text if choices.is_empty() => json!({"type": "string"}),
            Shape::Text => json!({"type": "string", "enum": choices.split(',').collect::<Value>()}),
            Shape::Bytes => json!({"type": "string", "format": "byte"}),
            Shape::Free => json!({}),
            Shape::List(list) => json!({"type": "array", "items": self.of_shape(&list.item, choices)}),
            Shape::Object { record, .. } => {
                let values = self.of_shape(record.others.as_ref().unwrap_or(&Shape::Free), choices);
                json!({"type": "object", "additionalProperties": values})
            }
            Shape::Named { message, .. } => self.add(Some(message)),
        }
    }
}

/// Removes what version 2 cannot say, in such a way that clients never refuse a valid object.
fn simplify_for_v2(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    let is_set = |keyword| keywords.get(keyword).is_some_and(Value::flag);
    let open =
        ["nullable", "x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource"].into_iter().any(is_set);
    keywords.retain(|keyword, _| match keyword.as_str() {
        "allOf" | "anyOf" | "oneOf" | "not" | "nullable" | "default" => false,
        "type" | "items" | "properties" => !open,
        _ => true,
    });
    let is_nullable = |name: &str| schema["properties"][name]["nullable"].flag();
    let required: Vec<Value> = schema["required"].texts().filter(|name| !is_nullable(name)).map(Value::from).collect();
    schema.set("required", Some(required).filter(|required| !required.is_empty()));
    change_inner(schema, simplify_for_v2);
}
