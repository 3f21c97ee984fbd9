//! What makes a schema structural: every field has one type, which `allOf` and its like may only narrow.

use serde_json::{Value, json};
use troupe_model::{FieldError, FieldPath, Json};

use super::{EMBEDDED, INT_OR_STRING, JUNCTORS, PRESERVE};

/// Where a schema stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SchemaLevel {
    Root,
    Field,
    Item,
}

/// Calls `visit` with the schemas of the members or items that `schema` describes.
pub fn each_inner<'a>(
    schema: &'a Value,
    path: &FieldPath<'_>,
    mut visit: impl FnMut(&'a Value, &FieldPath<'_>, SchemaLevel),
) {
    for (name, property) in schema["properties"].entries() {
        visit(property, &path.child("properties").key(name), SchemaLevel::Field);
    }
    for (keyword, level) in [("additionalProperties", SchemaLevel::Field), ("items", SchemaLevel::Item)] {
        if schema[keyword].is_object() {
            visit(&schema[keyword], &path.child(keyword), level);
        }
    }
}

/// Calls `visit` with each schema of `allOf`, `anyOf`, `oneOf` and `not`.
pub fn each_branch(schema: &Value, path: &FieldPath<'_>, mut visit: impl FnMut(&Value, &FieldPath<'_>)) {
    for keyword in JUNCTORS {
        schema[keyword]
            .items()
            .iter()
            .enumerate()
            .for_each(|(index, branch)| visit(branch, &path.child(keyword).index(index)));
    }
    schema.get("not").into_iter().for_each(|branch| visit(branch, &path.child("not")));
}

pub fn check(schema: &Value, path: &FieldPath<'_>, level: SchemaLevel, errors: &mut Vec<FieldError>) {
    let type_name = schema["type"].text();
    let type_path = path.child("type");
    let [embedded, preserves, int_or_string] =
        [EMBEDDED, PRESERVE, INT_OR_STRING].map(|keyword| schema[keyword].flag());
    if embedded && type_name != "object" {
        errors.push(wrong(schema, path, "type", format_args!("must be object if {EMBEDDED} is true")));
    } else if type_name.is_empty() && !int_or_string && !preserves {
        errors.push(type_path.required(match level {
            SchemaLevel::Root => "must not be empty at the root",
            SchemaLevel::Field => "must not be empty for specified object fields",
            SchemaLevel::Item => "must not be empty for specified array items",
        }));
    }
    if level == SchemaLevel::Root && !["", "object"].contains(&type_name) {
        errors.push(type_path.invalid(type_name, "must be object at the root"));
    }
    if type_name == "array" && schema["items"].is_null() {
        errors.push(path.child("items").required("must be specified"));
    }
    for keyword in [EMBEDDED, PRESERVE].into_iter().filter(|keyword| int_or_string && schema[*keyword].flag()) {
        errors.push(path.child(keyword).invalid(true, format_args!("must be false if {INT_OR_STRING} is true")));
    }
    if embedded && !preserves && schema["properties"].is_null() {
        errors.push(
            path.child("properties")
                .required(format_args!("must not be empty if {EMBEDDED} is true without {PRESERVE}")),
        );
    }
    if embedded || level == SchemaLevel::Root {
        check_resource(schema, path, level, errors);
    }
    each_inner(schema, path, |inner, path, level| check(inner, path, level, errors));

    // The one way in which a branch may name types.
    let both = json!([{"type": "integer"}, {"type": "string"}]);
    let excused = |branch: &Value| branch["anyOf"] == both || schema["anyOf"] == both && both.items().contains(branch);
    each_branch(schema, path, |branch, branch_path| {
        if !excused(branch) {
            check_branch(branch, branch_path, errors);
        }
        if level == SchemaLevel::Root {
            check_complete(schema, path, branch, branch_path, errors);
        }
    });
}

/// The error for a keyword that is missing, or has another value than it must.
pub fn wrong(schema: &Value, path: &FieldPath<'_>, keyword: &str, detail: impl std::fmt::Display) -> FieldError {
    match schema.get(keyword) {
        None => path.child(keyword).required(detail),
        Some(value) => path.child(keyword).invalid(value, detail),
    }
}

fn check_resource(schema: &Value, path: &FieldPath<'_>, level: SchemaLevel, errors: &mut Vec<FieldError>) {
    if !schema["additionalProperties"].is_null() {
        errors.push(path.child("additionalProperties").forbidden("must not be used at the root of a resource"));
    }
    let properties = path.child("properties");
    for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        if let Some(property) = schema["properties"].get(name).filter(|property| property["type"] != wanted) {
            errors.push(
                properties.key(name).child("type").invalid(property["type"].text(), format_args!("must be {wanted}")),
            );
        }
    }
    let says_too_much = schema["properties"]["metadata"].entries().any(|(keyword, value)| match keyword {
        "type" | "default" => false,
        "properties" => value.entries().any(|(name, _)| name != "name" && name != "generateName"),
        _ => true,
    });
    if level == SchemaLevel::Root && says_too_much {
        let detail = "must not specify anything other than name and generateName, but metadata is implicitly specified";
        errors.push(properties.key("metadata").forbidden(detail));
    }
}

fn check_branch(branch: &Value, path: &FieldPath<'_>, errors: &mut Vec<FieldError>) {
    for (keyword, _) in branch.entries() {
        let structural = ["type", "additionalProperties", "default", "title", "description", "nullable"];
        if structural.contains(&keyword) || keyword.starts_with("x-kubernetes-") {
            errors.push(path.child(keyword).forbidden("must be empty to be structural"));
        }
    }
    each_inner(branch, path, |inner, path, _| check_branch(inner, path, errors));
    each_branch(branch, path, |inner, path| check_branch(inner, path, errors));
}

/// Whatever a branch speaks of must be specified outside of it too.
fn check_complete(
    schema: &Value,
    path: &FieldPath<'_>,
    branch: &Value,
    branch_path: &FieldPath<'_>,
    errors: &mut Vec<FieldError>,
) {
    if schema.is_null() {
        return errors.push(path.required(format_args!("because it is defined in {branch_path}")));
    }
    let branch_properties = branch_path.child("properties");
    let properties = path.child("properties");
    for (name, inner) in branch["properties"].entries() {
        check_complete(&schema["properties"][name], &properties.key(name), inner, &branch_properties.key(name), errors);
    }
    if let Some(inner) = branch.get("items") {
        check_complete(&schema["items"], &path.child("items"), inner, &branch_path.child("items"), errors);
    }
    each_branch(branch, branch_path, |inner, inner_path| check_complete(schema, path, inner, inner_path, errors));
}
