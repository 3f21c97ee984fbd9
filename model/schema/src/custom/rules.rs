//! `x-kubernetes-validations`: rules in CEL.

use std::collections::BTreeMap;

use kube_cel::cel::Value as CelValue;
use serde_json::Value;
use troupe_model::field_error::MAX_ERRORS;
use troupe_model::field_error::Problem;
use troupe_model::{FieldError, FieldPath, Json};

use super::{VALIDATIONS, member_schema, predecessors};
use crate::cel::{self, CelError, CelProgram, Setting, Type, UnorderedLists};

/// How many steps all the rules may take for one object.
pub const MAX_OBJECT_COST: usize = 10 * cel::MAX_COST;

pub const REASONS: [(&str, Problem); 4] = [
    ("FieldValueDuplicate", Problem::Duplicate),
    ("FieldValueForbidden", Problem::Forbidden),
    ("FieldValueInvalid", Problem::Invalid),
    ("FieldValueRequired", Problem::Required),
];

/// The rules of a schema and of those inside it. Branches without any are left out.
#[derive(Default)]
pub struct CelRules {
    own: Vec<Rule>,
    properties: BTreeMap<String, CelRules>,
    /// For the items of a list, or the values of a map.
    elements: Option<Box<CelRules>>,
}

struct Rule {
    written: Value,
    test: Result<CelProgram, String>,
    message: Option<CelProgram>,
}

/// Compiles the member `part` of a rule that `schema` has.
pub fn compile(schema: &Value, is_root: bool, rule: &Value, part: &str) -> Result<CelProgram, String> {
    let of_self = Type::of(schema, is_root);
    let of_old = if rule["optionalOldSelf"].flag() { Type::ANY } else { of_self };
    let result = if part == "rule" { "bool" } else { "string" };
    CelProgram::compile(rule[part].text(), &[("self", of_self), ("oldSelf", of_old)], result)
}

/// Follows a rule's `fieldPath`, such as `.a['b.c']`, and spells it as the end of an error's field.
pub fn follow(mut schema: &Value, mut field_path: &str) -> Option<String> {
    let mut spelled = String::new();
    while !field_path.is_empty() {
        let name;
        (name, field_path) = match field_path.strip_prefix('.') {
            Some(rest) => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
            None => field_path.strip_prefix("['")?.split_once("']")?,
        };
        spelled += &if schema["properties"].is_object() { format!(".{name}") } else { format!("[{name}]") };
        schema = Some(member_schema(schema, name)).filter(|inner| !inner.is_null())?;
    }
    Some(spelled)
}

impl CelRules {
    pub fn compile(schema: &Value, is_root: bool) -> Self {
        let rule = |written: &Value| Rule {
            written: written.clone(),
            test: compile(schema, is_root, written, "rule"),
            message: written
                .get("messageExpression")
                .and_then(|_| compile(schema, is_root, written, "messageExpression").ok()),
        };
        let inner = |schema| Some(Self::compile(schema, false)).filter(|rules| !rules.is_empty());
        Self {
            own: schema[VALIDATIONS].items().iter().map(rule).collect(),
            properties: schema["properties"]
                .entries()
                .filter_map(|(name, of)| Some((name.into(), inner(of)?)))
                .collect(),
            elements: schema.get("items").or(schema.get("additionalProperties")).and_then(inner).map(Box::new),
        }
    }

    fn is_empty(&self) -> bool {
        self.own.is_empty() && self.properties.is_empty() && self.elements.is_none()
    }

    /// Adds to `errors`, unless one of them says that `new` lacks the types and sizes that rules count on.
    pub fn validate(
        &self,
        schema: &Value,
        new: &Value,
        old: Option<&Value>,
        path: &FieldPath<'_>,
        errors: &mut Vec<FieldError>,
    ) {
        use Problem::{NotSupported, Required, TooLong, TooMany, TypeInvalid};
        let blocks =
            |error: &FieldError| matches!(error.problem, NotSupported | Required | TooLong | TooMany | TypeInvalid);
        if !self.is_empty() && errors.iter().any(blocks) {
            errors.push(path.invalid(
                (),
                "some validation rules were not checked because the object was invalid; \
                 correct the existing errors to complete validation",
            ));
        } else if !self.is_empty() {
            RuleEvaluation { errors, budget: MAX_OBJECT_COST, lists: UnorderedLists::default() }.walk(
                self,
                schema,
                Transition::new(new, old, false),
                path,
            );
        }
    }
}

/// A part of an object, beside what it was.
#[derive(Clone, Copy)]
struct Transition<'a> {
    new: &'a Value,
    old: Option<&'a Value>,
    /// This part, or one around it, is as it was.
    unchanged: bool,
}

impl<'a> Transition<'a> {
    fn new(new: &'a Value, old: Option<&'a Value>, unchanged: bool) -> Self {
        Self { new, old: old.filter(|old| !old.is_null()), unchanged: unchanged || old == Some(new) }
    }
}

struct RuleEvaluation<'a> {
    errors: &'a mut Vec<FieldError>,
    budget: usize,
    lists: UnorderedLists,
}

impl RuleEvaluation<'_> {
    fn walk(&mut self, rules: &CelRules, schema: &Value, change: Transition<'_>, path: &FieldPath<'_>) {
        let Transition { new, old, unchanged } = change;
        if new.is_null() || self.budget == 0 || self.errors.len() >= MAX_ERRORS {
            return;
        }
        self.own(rules, schema, change, path);
        for (name, member) in new.entries() {
            let (inner, path) = match (rules.properties.get(name), &rules.elements) {
                (Some(inner), _) => (inner, path.child(name)),
                (None, Some(inner)) => (&**inner, path.key(name)),
                (None, None) => continue,
            };
            let change = Transition::new(member, old.and_then(|old| old.get(name)), unchanged);
            self.walk(inner, member_schema(schema, name), change, &path);
        }
        if let Some(inner) = &rules.elements {
            let predecessor = predecessors(schema, old);
            for (index, item) in new.items().iter().enumerate() {
                self.walk(
                    inner,
                    &schema["items"],
                    Transition::new(item, predecessor(item), unchanged),
                    &path.index(index),
                );
            }
        }
    }

    fn own(&mut self, rules: &CelRules, schema: &Value, change: Transition<'_>, path: &FieldPath<'_>) {
        let Transition { new, old, unchanged } = change;
        self.lists = UnorderedLists::default();
        let mut new_value = None;
        let mut old_value = None;
        let invalid = |detail: String| path.invalid(schema["type"].text(), detail);
        for rule in &rules.own {
            let test = match &rule.test {
                Ok(test) => test,
                Err(cause) => {
                    self.errors.push(invalid(format!("rule compile error: {cause}")));
                    continue;
                }
            };
            let on_change = test.mentions("oldSelf");
            let old_is_optional = rule.written["optionalOldSelf"].flag();
            let applies = if on_change { old.is_some() || old_is_optional } else { !unchanged };
            if !applies {
                continue;
            }
            let new = new_value.get_or_insert_with(|| cel::from_json(new, schema, &mut self.lists)).clone();
            let old = old
                .filter(|_| on_change)
                .map(|old| old_value.get_or_insert_with(|| cel::from_json(old, schema, &mut self.lists)).clone());
            let old = if old_is_optional { cel::optional(old) } else { old.unwrap_or(CelValue::Null) };
            let variables = [("self", new), ("oldSelf", old)];
            let name = rule.written["message"].as_str().unwrap_or(rule.written["rule"].text()).trim();
            match self.run(test, &variables) {
                Ok(CelValue::Bool(true)) => {}
                Ok(_) => self.broken(rule, schema, &variables, path),
                Err(failure @ CelError::Cost) => {
                    self.budget = 0;
                    let detail =
                        format!("{failure} and {MAX_OBJECT_COST} for one object; no more rules are run after: {name}");
                    return self.errors.push(invalid(detail));
                }
                Err(failure) => self.errors.push(invalid(format!("{failure} evaluating rule: {name}"))),
            }
        }
    }

    fn run(&mut self, program: &CelProgram, variables: &[(&str, CelValue)]) -> Result<CelValue, CelError> {
        program.run(variables, Setting { lists: &mut self.lists, authorize: None }, &mut self.budget)
    }

    fn broken(&mut self, rule: &Rule, schema: &Value, variables: &[(&str, CelValue)], path: &FieldPath<'_>) {
        let written = &rule.written;
        let detail =
            match (rule.message.as_ref().map(|message| self.run(message, variables)), written["message"].text()) {
                (Some(Ok(CelValue::String(text))), _) if !text.trim().is_empty() && !text.contains('\n') => {
                    text.trim().into()
                }
                (_, "") => format!("failed rule: {}", written["rule"].text().trim()),
                (_, message) => message.trim().into(),
            };
        let problem =
            REASONS.iter().find(|(reason, _)| written["reason"] == *reason).map_or(Problem::Invalid, |found| found.1);
        let value = matches!(problem, Problem::Invalid | Problem::Duplicate).then(|| schema["type"].text().into());
        let mut error = path.error(problem, value, if problem == Problem::Duplicate { "" } else { &detail });
        let rest = follow(schema, written["fieldPath"].text()).unwrap_or_default();
        error.field += if error.field.is_empty() { rest.trim_start_matches('.') } else { &rest };
        self.errors.push(error);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::custom::{LIST_KEYS, LIST_TYPE};

    #[test]
    fn sets_and_maps_have_no_order_and_merge_when_they_are_joined() {
        let set = json!({"type": "array", LIST_TYPE: "set", "items": {"type": "string"}});
        let item = json!({"type": "object", "properties": {"name": {"type": "string"}, "n": {"type": "integer"}}});
        let map = json!({"type": "array", LIST_TYPE: "map", LIST_KEYS: ["name"], "items": item});
        let holder = json!({"type": "object", "properties": {"set": set}});
        let plain = json!({"type": "array", "items": {"type": "string"}});
        let object = json!({
            "ab": ["a", "b"], "ba": ["b", "a"], "plain": ["b", "a"], "x": {"set": ["a", "b"]}, "y": {"set": ["b", "a"]},
            "m": [{"name": "a", "n": 1}, {"name": "b", "n": 2}], "turned": [{"name": "b", "n": 2}, {"name": "a", "n": 1}],
            "other": [{"name": "c", "n": 3}, {"name": "a", "n": 9}],
        });
        let properties = json!({"ab": set, "ba": set, "plain": plain, "x": holder, "y": holder, "m": map, "turned": map, "other": map});
        for (rule, holds) in [
            ("self.ab == self.ba && self.ab == self.plain && self.x == self.y && self.x in [self.y]", true),
            ("self.ab != self.ba", false),
            ("self.plain == self.ab || self.ab == ['a', 'a'] || self.m == self.other", false),
            ("(self.ab + ['c', 'a']).map(s, s) == ['a', 'b', 'c'] && self.ab + ['c'] == ['c', 'b', 'a']", true),
            ("self.m == self.turned && (self.m + self.other).map(item, item.n) == [9, 2, 3]", true),
            ("size(self.plain + self.ab) == 4", true),
        ] {
            let schema = json!({"type": "object", "properties": properties, VALIDATIONS: [{"rule": rule}]});
            let mut errors = Vec::new();
            CelRules::compile(&schema, false).validate(&schema, &object, None, &FieldPath::new("spec"), &mut errors);
            assert_eq!(errors.is_empty(), holds, "{rule}: {errors:?}");
        }
    }
}
