//! The value validations of OpenAPI: types, bounds, patterns and their like.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use serde_json::{Map, Number, Value};
use troupe_model::field_error::{MAX_ERRORS, Problem};
use troupe_model::{FieldError, FieldPath, Json, names};

use super::{EMBEDDED, INT_OR_STRING, LIST_TYPE, MAX_STEPS, Patterns, formats, keys_of, member_schema, predecessors};
use crate::normalize::json_type;

/// A longer enum is hashed.
const FEW_CHOICES: usize = 16;

/// What is wrong with `value`. A part that is as it was in `old` is not judged again, so that an object outlives a
/// stricter schema.
pub fn values(
    patterns: &Patterns,
    schema: &Value,
    value: &Value,
    old: Option<&Value>,
    path: &FieldPath<'_>,
) -> Vec<FieldError> {
    let mut validator = SchemaValidator { patterns, errors: Vec::new(), steps: 0, enums: HashMap::new() };
    validator.value(schema, value, old, path);
    if validator.steps > MAX_STEPS {
        return vec![path.forbidden(format_args!("validating it takes more than {MAX_STEPS} steps"))];
    }
    validator.errors
}

struct SchemaValidator<'a> {
    patterns: &'a Patterns,
    errors: Vec<FieldError>,
    steps: usize,
    /// By the address of their list.
    enums: HashMap<*const Value, HashSet<&'a Value>>,
}

fn limit(schema: &Value, keyword: &str) -> Option<usize> {
    schema[keyword].as_u64().and_then(|limit| limit.try_into().ok())
}

fn compare(number: &Number, bound: &Value) -> Option<Ordering> {
    match (number.as_i64(), bound.as_i64()) {
        (Some(number), Some(bound)) => Some(number.cmp(&bound)),
        _ => number.as_f64()?.partial_cmp(&bound.as_f64()?),
    }
}

impl<'a> SchemaValidator<'a> {
    fn should(&mut self, path: &FieldPath<'_>, value: impl serde::Serialize, wish: impl Display) {
        self.errors.push(path.invalid(value, format_args!("{path} in body should {wish}")));
    }

    fn mistyped(&mut self, path: &FieldPath<'_>, wanted: &str, found: &str) {
        let detail = format_args!("{path} in body must be of type {wanted}: {found:?}");
        self.errors.push(path.error(Problem::TypeInvalid, Some(found.into()), detail));
    }

    fn value(&mut self, schema: &'a Value, value: &Value, old: Option<&Value>, path: &FieldPath<'_>) {
        if !schema.is_object() || old == Some(value) || self.errors.len() >= MAX_ERRORS || self.steps > MAX_STEPS {
            return;
        }
        self.steps += 1 + value.text().len() / 64 + schema["required"].items().len();
        let wanted = if schema[INT_OR_STRING].flag() { "integer,string" } else { schema["type"].text() };
        match (wanted, json_type(value)) {
            ("", _) | ("number", "integer") | ("integer,string", "integer" | "string") => {}
            (_, "null") if schema["nullable"].flag() => {}
            (wanted, found) if wanted == found => {}
            (wanted, found) => self.mistyped(path, wanted, found),
        }
        if !value.is_null() {
            self.junctors(schema, value, path);
        }
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => self.number(schema, number, path),
            Value::String(text) => self.text(schema, text, path),
            Value::Array(items) => self.items(schema, items, old, path),
            Value::Object(members) => self.members(schema, members, old, path),
        }
        if let Some(choices) = schema["enum"].as_array().filter(|choices| !self.is_among(value, choices)) {
            let shown = choices.iter().map(|it| it.as_str().map_or_else(|| it.to_string().into(), Cow::Borrowed));
            self.errors.push(path.unsupported_among(value, shown));
        }
    }

    fn is_among(&mut self, value: &Value, choices: &'a [Value]) -> bool {
        if choices.len() <= FEW_CHOICES {
            return choices.contains(value);
        }
        self.enums.entry(choices.as_ptr()).or_insert_with(|| choices.iter().collect()).contains(value)
    }

    /// What one branch of a junctor finds. Wording an error costs as much as many steps.
    fn try_out(&mut self, branch: &'a Value, value: &Value, path: &FieldPath<'_>) -> Vec<FieldError> {
        let earlier = std::mem::take(&mut self.errors);
        self.value(branch, value, None, path);
        self.steps += self.errors.iter().map(|error| 16 + (error.field.len() + error.detail.len()) / 8).sum::<usize>();
        std::mem::replace(&mut self.errors, earlier)
    }

    fn junctors(&mut self, schema: &'a Value, value: &Value, path: &FieldPath<'_>) {
        for keyword in super::JUNCTORS {
            let Some(branches) = schema[keyword].as_array() else { continue };
            let failures: Vec<_> =
                branches.iter().map(|it| self.try_out(it, value, path)).filter(|errors| !errors.is_empty()).collect();
            let wish = match (keyword, branches.len() - failures.len()) {
                ("allOf", _) if failures.is_empty() => continue,
                ("anyOf", 1..) | ("oneOf", 1) => continue,
                ("allOf", 0) => "all the schemas (allOf). None validated".into(),
                ("allOf", _) => "all the schemas (allOf)".into(),
                ("anyOf", _) => "at least one schema (anyOf)".into(),
                (_, 0) => "one and only one schema (oneOf). Found none valid".into(),
                (_, valid) => format!("one and only one schema (oneOf). Found {valid} valid alternatives"),
            };
            let summary = FieldPath::Root.invalid("", format_args!("\"{path}\" must validate {wish}"));
            if keyword == "allOf" {
                self.errors.extend(failures.into_iter().flatten().chain([summary]));
            } else {
                let none_valid = failures.len() == branches.len();
                let nearest = failures.into_iter().min_by_key(Vec::len).filter(|_| none_valid);
                self.errors.extend([summary].into_iter().chain(nearest.unwrap_or_default()));
            }
        }
        if schema.get("not").is_some_and(|branch| self.try_out(branch, value, path).is_empty()) {
            self.errors
                .push(FieldPath::Root.invalid("", format_args!("\"{path}\" must not validate the schema (not)")));
        }
    }

    fn number(&mut self, schema: &Value, number: &Number, path: &FieldPath<'_>) {
        if let Some(factor) = schema["multipleOf"].as_f64() {
            let times = number.as_f64().unwrap_or_default() / factor;
            if factor <= 0.0 || (times - times.round()).abs() > 1e-9 {
                self.should(path, number, format_args!("be a multiple of {factor}"));
            }
        }
        let bounds = [
            ("minimum", "exclusiveMinimum", Ordering::Less, "greater"),
            ("maximum", "exclusiveMaximum", Ordering::Greater, "less"),
        ];
        for (keyword, exclusive, beyond, word) in bounds {
            let bound = &schema[keyword];
            let exclusive = schema[exclusive].flag();
            if compare(number, bound).is_some_and(|side| side == beyond || exclusive && side.is_eq()) {
                self.should(
                    path,
                    number,
                    format_args!("be {word} than {}{bound}", if exclusive { "" } else { "or equal to " }),
                );
            }
        }
    }

    fn text(&mut self, schema: &Value, text: &str, path: &FieldPath<'_>) {
        let length = text.chars().count();
        let source = schema["pattern"].text();
        if let Some(most) = limit(schema, "maxLength").filter(|most| length > *most) {
            self.errors.push(path.too_long(most));
        } else if let Some(least) = limit(schema, "minLength").filter(|least| length < *least) {
            self.should(path, text, format_args!("be at least {least} chars long"));
        } else if !source.is_empty() && self.patterns.is_match(source, text) != Some(true) {
            self.should(path, text, format_args!("match '{source}'"));
        }
        if let Some(format) = schema["format"].as_str().filter(|format| !formats::fits(format, text)) {
            self.mistyped(path, format, text);
        }
    }

    fn count(&mut self, schema: &Value, [least, most, noun]: [&str; 3], count: usize, path: &FieldPath<'_>) {
        if let Some(least) = limit(schema, least).filter(|least| count < *least) {
            self.should(path, count, format_args!("have at least {least} {noun}"));
        }
        self.errors.extend(limit(schema, most).filter(|most| count > *most).map(|most| path.too_many(count, most)));
    }

    fn items(&mut self, schema: &'a Value, items: &[Value], old: Option<&Value>, path: &FieldPath<'_>) {
        let predecessor = predecessors(schema, old);
        let list_type = schema[LIST_TYPE].text();
        let mut seen = HashSet::new();
        let mut reported = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            self.value(&schema["items"], item, predecessor(item), &path.index(index));
            let identity = match list_type {
                "set" => item.clone(),
                "map" if item.is_object() => keys_of(schema, item),
                _ => continue,
            };
            if let Some(twice) =
                seen.replace(identity).filter(|twice| self.errors.len() < MAX_ERRORS && reported.insert(twice.clone()))
            {
                self.errors.push(path.index(index).duplicate(twice));
            }
        }
        self.count(schema, ["minItems", "maxItems", "items"], items.len(), path);
    }

    fn members(&mut self, schema: &'a Value, members: &Map<String, Value>, old: Option<&Value>, path: &FieldPath<'_>) {
        self.count(schema, ["minProperties", "maxProperties", "properties"], members.len(), path);
        for (name, member) in members {
            if member_schema(schema, name) == false && self.errors.len() < MAX_ERRORS {
                self.errors
                    .push(path.invalid(name, format_args!("{} in body is a forbidden property", path.child(name))));
            }
            self.value(member_schema(schema, name), member, old.and_then(|old| old.get(name)), &path.child(name));
        }
        let missing = schema["required"].texts().filter(|name| !members.contains_key(*name));
        self.errors.extend(missing.take(MAX_ERRORS).map(|name| path.child(name).required("")));
        if schema[EMBEDDED].flag() {
            self.embedded(members, path);
        }
    }

    fn embedded(&mut self, members: &Map<String, Value>, path: &FieldPath<'_>) {
        for name in ["apiVersion", "kind"] {
            let path = path.child(name);
            self.errors.extend(match members.get(name).map(Json::text) {
                None => Some(path.required("")),
                Some("") => Some(path.invalid("", "must not be empty")),
                Some(text) if name == "kind" => {
                    names::dns_1035_label(&text.to_lowercase()).err().map(|why| path.invalid(text, why))
                }
                Some(text) => {
                    (text.matches('/').count() > 1).then(|| path.invalid(text, "unexpected GroupVersion string"))
                }
            });
        }
        let path = path.child("metadata");
        let metadata = members.get("metadata").unwrap_or(&Value::Null);
        let mut check = |field, text: &str, rule: fn(&str) -> names::Check| {
            self.errors.extend(rule(text).err().map(|why| path.child(field).invalid(text, why)));
        };
        metadata["name"].as_str().into_iter().for_each(|name| check("name", name, names::path_segment));
        metadata["namespace"].as_str().into_iter().for_each(|name| check("namespace", name, names::dns_label));
        for (key, value) in metadata["labels"].entries() {
            check("labels", key, names::qualified_name);
            check("labels", value.text(), names::label_value);
        }
        for (key, _) in metadata["annotations"].entries() {
            check("annotations", key, |key| names::qualified_name(&key.to_lowercase()));
        }
    }
}
