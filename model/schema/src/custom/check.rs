//! Validates the schema in a CustomResourceDefinition.

use std::collections::HashSet;

use serde_json::Value;
use troupe_model::{FieldError, FieldPath, Json};

use super::rules::{self, CelRules, REASONS};
use super::structural::{self, SchemaLevel, each_branch, each_inner, wrong};
use super::{
    JUNCTORS, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, Patterns, VALIDATIONS, cost, patterns, prune, validate,
};
use crate::normalize::Walk;

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const UNSUPPORTED: [&str; 7] =
    ["$ref", "$schema", "additionalItems", "definitions", "dependencies", "id", "patternProperties"];

/// What is wrong with `open_api_v3`, a normalized `openAPIV3Schema` that stands at `path`.
pub fn check_schema(open_api_v3: &Value, path: &FieldPath<'_>) -> Vec<FieldError> {
    let mut errors = Vec::new();
    if open_api_v3["nullable"].flag() {
        errors.push(path.child("nullable").forbidden("nullable cannot be true at the root"));
    }
    if check_keywords(open_api_v3, path, &mut errors) {
        structural::check(open_api_v3, path, SchemaLevel::Root, &mut errors);
        check_patterns(open_api_v3, path, &mut Patterns::default(), &mut errors);
    }
    if open_api_v3["properties"]["metadata"].get("default").is_some() {
        errors.push(
            path.child("properties")
                .key("metadata")
                .child("default")
                .forbidden("must not be set in top-level metadata"),
        );
    }
    // Defaults and rules have a meaning only in a sound schema.
    if errors.is_empty() {
        let root = SchemaPosition { level: SchemaLevel::Root, has_past: true, copies: Some(1) };
        let total = check_contents(open_api_v3, path, root, &mut errors);
        errors.extend(cost::excess(path, "the total cost of the rules", total, cost::MAX_FOR_SCHEMA));
    }
    errors
}

fn check_patterns(schema: &Value, path: &FieldPath<'_>, patterns: &mut Patterns, errors: &mut Vec<FieldError>) {
    if let Some(Err(cause)) = schema["pattern"].as_str().map(|source| patterns.add(source)) {
        errors.push(path.child("pattern").invalid(&schema["pattern"], cause));
    }
    let mut check = |schema, path: &FieldPath<'_>| check_patterns(schema, path, patterns, errors);
    schema["properties"].entries().for_each(|(name, property)| check(property, &path.child("properties").key(name)));
    for keyword in ["items", "additionalProperties", "not"] {
        schema.get(keyword).into_iter().for_each(|inner| check(inner, &path.child(keyword)));
    }
    for keyword in JUNCTORS {
        let branches = schema[keyword].items().iter().enumerate();
        branches.for_each(|(index, branch)| check(branch, &path.child(keyword).index(index)));
    }
}

/// Checks each keyword by itself, and says whether all are of the sort that a structural schema has.
fn check_keywords(schema: &Value, path: &FieldPath<'_>, errors: &mut Vec<FieldError>) -> bool {
    let mut supported = true;
    for (keyword, value) in schema.entries() {
        let path = path.child(keyword);
        let choose = |choices: &[&str]| (!choices.contains(&value.text())).then(|| path.unsupported(value, choices));
        errors.extend(match keyword {
            _ if UNSUPPORTED.contains(&keyword) || keyword == "items" && value.is_array() => {
                supported = false;
                Some(path.forbidden(format_args!("{keyword} is not supported in this form")))
            }
            "type" => choose(&TYPES),
            LIST_TYPE => choose(&["atomic", "set", "map"]),
            MAP_TYPE => choose(&["atomic", "granular"]),
            "uniqueItems" if value.flag() => {
                Some(path.forbidden("uniqueItems cannot be set to true since the runtime complexity becomes quadratic"))
            }
            "additionalProperties" if *value != true && schema["properties"].is_object() => {
                Some(path.forbidden("additionalProperties and properties are mutual exclusive"))
            }
            PRESERVE if !value.flag() => {
                supported = false;
                Some(path.invalid(false, "must be true or undefined"))
            }
            _ => None,
        });
    }
    if schema["type"] == "null" {
        errors.push(path.child("type").forbidden("type cannot be set to null, use nullable as an alternative"));
    }
    for (keyword, wanted) in [(LIST_TYPE, "array"), (MAP_TYPE, "object")] {
        if !schema[keyword].is_null() && schema["type"] != wanted {
            errors.push(wrong(schema, path, "type", format_args!("must be {wanted} if {keyword} is specified")));
        }
    }
    check_list(schema, path, errors);
    for (index, rule) in schema[VALIDATIONS].items().iter().enumerate() {
        check_rule_fields(schema, rule, &path.child(VALIDATIONS).index(index), errors);
    }
    each_inner(schema, path, |inner, path, _| supported &= check_keywords(inner, path, errors));
    each_branch(schema, path, |inner, path| supported &= check_keywords(inner, path, errors));
    supported
}

fn check_list(schema: &Value, path: &FieldPath<'_>, errors: &mut Vec<FieldError>) {
    let list_type = schema[LIST_TYPE].text();
    let items_path = path.child("items");
    let items = &schema["items"];
    if list_type != "map" && !schema[LIST_KEYS].is_null() {
        errors.push(wrong(schema, path, LIST_TYPE, format_args!("must be map if {LIST_KEYS} is non-empty")));
    }
    if ["set", "map"].contains(&list_type) && items["nullable"].flag() {
        errors.push(
            items_path.child("nullable").forbidden(format_args!("cannot be nullable when {LIST_TYPE} is {list_type}")),
        );
    }
    let granular = match (list_type, items["type"].text()) {
        ("set", "object") if items[MAP_TYPE] != "atomic" => Some(MAP_TYPE),
        ("set", "array") if items.get(LIST_TYPE).is_some_and(|inner| inner != "atomic") => Some(LIST_TYPE),
        _ => None,
    };
    let detail = format_args!("must be atomic as item of a list with {LIST_TYPE}=set");
    errors.extend(granular.map(|keyword| items_path.child(keyword).invalid(&items[keyword], detail)));
    if list_type != "map" {
        return;
    }
    if schema[LIST_KEYS].is_null() {
        errors.push(path.child(LIST_KEYS).required(format_args!("must not be empty if {LIST_TYPE} is map")));
    }
    if items["type"] != "object" {
        let detail = format_args!("must be object if parent array's {LIST_TYPE} is map");
        return errors
            .extend(items.is_object().then(|| items_path.child("type").invalid(items["type"].text(), detail)));
    }
    let mut seen = HashSet::new();
    let properties = items_path.child("properties");
    for name in schema[LIST_KEYS].texts() {
        let key = &items["properties"][name];
        let key_path = properties.key(name);
        if key.is_null() || !seen.insert(name) {
            errors.push(wrong(schema, path, LIST_KEYS, "entries must all be names of item properties, each once"));
            continue;
        }
        if ["array", "object"].contains(&key["type"].text()) {
            errors.push(wrong(
                key,
                &key_path,
                "type",
                format_args!("must be a scalar type if parent array's {LIST_TYPE} is map"),
            ));
        }
        if key["default"].is_null() && !items["required"].texts().any(|required| required == name) {
            let detail =
                format_args!("this property is in {LIST_KEYS}, so it must have a default or be a required property");
            errors.push(key_path.child("default").required(detail));
        }
        if key["nullable"].flag() {
            errors.push(
                key_path
                    .child("nullable")
                    .forbidden(format_args!("this property is in {LIST_KEYS}, so it cannot be nullable")),
            );
        }
    }
}

fn check_rule_fields(schema: &Value, rule: &Value, path: &FieldPath<'_>, errors: &mut Vec<FieldError>) {
    let source = rule["rule"].text().trim();
    let message = rule["message"].as_str().map(str::trim);
    if source.is_empty() {
        errors.push(path.child("rule").required("rule is not specified"));
    } else if message.is_some_and(|message| message.is_empty() || message.contains('\n')) {
        errors.push(wrong(rule, path, "message", "message must be one line, and not empty"));
    } else if source.contains('\n') && message.is_none() {
        errors.push(path.child("message").required("message must be specified if rule contains line breaks"));
    }
    let reasons = REASONS.map(|(reason, _)| reason);
    if let Some(reason) = rule["reason"].as_str().filter(|reason| !reasons.contains(reason)) {
        errors.push(path.child("reason").unsupported(reason, &reasons));
    }
    if rules::follow(schema, rule["fieldPath"].text()).is_none() {
        errors.push(wrong(rule, path, "fieldPath", "fieldPath must be a valid path"));
    }
}

#[derive(Clone, Copy)]
struct SchemaPosition {
    level: SchemaLevel,
    /// Whether a value here can be matched with its old self.
    has_past: bool,
    /// How many such values one object may have, if the lists and maps around them all have a bound.
    copies: Option<u64>,
}

/// Checks defaults, compiles rules, and returns their estimated cost.
fn check_contents(schema: &Value, path: &FieldPath<'_>, position: SchemaPosition, errors: &mut Vec<FieldError>) -> u64 {
    let SchemaPosition { level, has_past, copies } = position;
    let is_root = level == SchemaLevel::Root;
    let known = errors.len();
    let mut total = 0u64;
    for (index, rule) in schema[VALIDATIONS].items().iter().enumerate() {
        let list = path.child(VALIDATIONS);
        let path = list.index(index);
        let program = rules::compile(schema, is_root, rule, "rule");
        let once = program.as_ref().map_or(0, |program| program.worst_cost);
        let estimate = once.saturating_mul(copies.unwrap_or_else(|| cost::most_in_a_request(schema)));
        errors.extend(cost::excess(&path.child("rule"), "estimated rule cost", estimate, cost::MAX_FOR_RULE));
        total = total.saturating_add(estimate);
        match program.map(|program| program.mentions("oldSelf")) {
            Err(cause) => errors.push(wrong(rule, &path, "rule", cause)),
            Ok(true) if !has_past => {
                errors.push(wrong(
                    rule,
                    &path,
                    "rule",
                    "oldSelf cannot be used on the uncorrelatable portion of the schema",
                ));
            }
            Ok(false) if !rule["optionalOldSelf"].is_null() => {
                errors.push(wrong(rule, &path, "optionalOldSelf", "may not be set if oldSelf is not used in rule"));
            }
            Ok(_) => {}
        }
        if let Some(Err(cause)) =
            rule.get("messageExpression").map(|_| rules::compile(schema, is_root, rule, "messageExpression"))
        {
            errors.push(wrong(rule, &path, "messageExpression", cause));
        }
    }
    each_inner(schema, path, |inner, path, level| {
        let has_past = has_past && (level != SchemaLevel::Item || schema[LIST_TYPE] == "map");
        let copies = copies.zip(cost::copies_inside(schema)).map(|(outer, inner)| outer.saturating_mul(inner));
        total = total.saturating_add(check_contents(inner, path, SchemaPosition { level, has_past, copies }, errors));
    });
    if let Some(default) = schema.get("default").filter(|_| errors.len() == known) {
        errors.extend(check_default(schema, default, &path.child("default")));
    }
    total
}

fn check_default(schema: &Value, default: &Value, path: &FieldPath<'_>) -> Vec<FieldError> {
    let mut walk = Walk::default();
    let mut pruned = default.clone();
    match prune::part(&mut walk, schema, &mut pruned, path, false) {
        Err(cause) => return vec![path.invalid(default, cause)],
        Ok(()) if !walk.unknown.is_empty() => return vec![path.invalid(default, "must not have unknown fields")],
        Ok(()) => {}
    }
    let mut errors = validate::values(&patterns(schema), schema, default, None, path);
    if errors.is_empty() {
        CelRules::compile(schema, false).validate(schema, default, None, path, &mut errors);
    }
    errors
}
