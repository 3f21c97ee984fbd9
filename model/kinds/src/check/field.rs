//! A cursor that pairs a value with its path, its previous value and the list of findings.
//!
//! A rule reads as a chain: `port.required("name").is(dns_label)`. A step that finds nothing to check, such as
//! [`Field::optional`] on an absent field, mutes the cursor, and the rest of the chain does nothing. Nothing is
//! allocated until there is something to report.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Index;

use serde_json::Value;
use troupe_model::field_error::{MAX_ERRORS, Problem};
use troupe_model::names::Check;
use troupe_model::{FieldError, FieldPath, Json};

use crate::edit::{get, is_zero};

#[derive(Default)]
pub struct FieldFindings {
    errors: RefCell<Vec<FieldError>>,
    warnings: RefCell<Vec<String>>,
}

impl FieldFindings {
    /// What `check` finds in `object`, which replaces `old`.
    pub fn of(object: &Value, old: Option<&Value>, check: impl FnOnce(Field)) -> Self {
        let findings = Self::default();
        check(Field { value: object, old, path: FieldPath::Root, findings: Some(&findings) });
        findings
    }

    pub fn errors(self) -> Vec<FieldError> {
        self.errors.into_inner()
    }

    pub fn warnings(self) -> Vec<String> {
        self.warnings.into_inner()
    }
}

#[derive(Clone, Copy)]
pub struct Field<'v, 'p> {
    pub value: &'v Value,
    /// What was here before this write: `None` on a create, and `null` if the old object lacked the field.
    pub old: Option<&'v Value>,
    pub path: FieldPath<'p>,
    findings: Option<&'p FieldFindings>,
}

impl Index<&str> for Field<'_, '_> {
    type Output = Value;

    fn index(&self, path: &str) -> &Value {
        get(self.value, path)
    }
}

/// Moving about.
impl<'v, 'p> Field<'v, 'p> {
    /// The field at the dotted path `name`, whether or not it is there.
    pub fn at<'s>(&'s self, name: &'s str) -> Field<'v, 's> {
        self.step(self.path.child(name), |value| get(value, name))
    }

    /// The field `name`, reported as `shown`: some errors name a field otherwise than its JSON does.
    pub fn shown_as<'s>(&'s self, name: &str, shown: &'s str) -> Field<'v, 's> {
        self.step(self.path.child(shown), |value| get(value, name))
    }

    /// The field `name`, reported under this cursor's own path.
    pub fn inline(self, name: &str) -> Self {
        self.step(self.path, |value| get(value, name))
    }

    /// An entry of a map.
    pub fn key<'s>(&'s self, key: &'s str) -> Field<'v, 's> {
        self.step(self.path.key(key), |value| &value[key])
    }

    pub fn item(&self, index: usize) -> Field<'v, '_> {
        self.step(self.path.index(index), |value| &value[index])
    }

    pub fn items(&self) -> impl Iterator<Item = Field<'v, '_>> {
        (0..self.value.items().len()).map(|index| self.item(index))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'v str, Field<'v, '_>)> {
        self.value.entries().map(|(key, _)| (key, self.key(key)))
    }

    /// This path with another value.
    pub fn holding<'w>(self, value: &'w Value) -> Field<'w, 'p> {
        Field { value, old: None, path: self.path, findings: self.findings }
    }

    fn step<'s>(&self, path: FieldPath<'s>, down: impl Fn(&'v Value) -> &'v Value) -> Field<'v, 's>
    where
        'p: 's,
    {
        Field { value: down(self.value), old: self.old.map(down), path, findings: self.findings }
    }
}

/// Reading.
impl<'v> Field<'v, '_> {
    pub fn text(self) -> &'v str {
        self.value.text()
    }

    pub fn integer(self) -> i64 {
        self.value.integer()
    }

    /// How many items, entries or bytes it has.
    pub fn size(self) -> usize {
        match self.value {
            Value::Array(items) => items.len(),
            Value::Object(entries) => entries.len(),
            other => other.text().len(),
        }
    }

    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    pub fn is_zero(self) -> bool {
        is_zero(self.value)
    }

    pub fn has(self, name: &str) -> bool {
        !self[name].is_null()
    }

    /// How many of the fields `names` are set.
    pub fn count(self, names: &[&str]) -> usize {
        names.iter().filter(|name| self.has(name)).count()
    }

    /// Whether this is an update that gives the field another value.
    pub fn changed(self) -> bool {
        self.old.is_some_and(|old| old != self.value)
    }

    /// What was here before this write, or `null`.
    pub fn before(self) -> &'v Value {
        self.old.unwrap_or(&Value::Null)
    }
}

/// Deciding whether the rest of a chain applies.
impl<'v, 'p> Field<'v, 'p> {
    pub fn when(self, applies: bool) -> Self {
        Self { findings: self.findings.filter(|_| applies), ..self }
    }

    /// Whether the chain has come this far unmuted.
    pub fn is_live(self) -> bool {
        self.findings.is_some()
    }

    /// The field `name`, if it is set.
    pub fn optional<'s>(&'s self, name: &'s str) -> Field<'v, 's> {
        self.at(name).if_set()
    }

    /// The field `name`, if it is set and not zero.
    pub fn filled<'s>(&'s self, name: &'s str) -> Field<'v, 's> {
        let field = self.at(name);
        field.when(!field.is_zero())
    }

    /// The field `name`, which must be set and not zero.
    pub fn required<'s>(&'s self, name: &'s str) -> Field<'v, 's> {
        self.at(name).or_missing("")
    }

    pub fn or_missing(self, detail: impl Display) -> Self {
        self.missing_if(self.is_zero(), detail)
    }

    pub fn if_set(self) -> Self {
        self.when(self.is_set())
    }

    pub fn if_absent(self) -> Self {
        self.when(!self.is_set())
    }

    pub fn if_changed(self) -> Self {
        self.when(self.changed())
    }

    /// Only what this write brings: a value that is already stored stays valid.
    pub fn if_new(self) -> Self {
        self.when(self.old != Some(self.value))
    }

    pub fn then(self, check: impl FnOnce(Self)) -> Self {
        if self.findings.is_some() {
            check(self);
        }
        self
    }

    pub fn each(self, mut check: impl FnMut(Field<'v, '_>)) -> Self {
        self.then(|list| list.items().for_each(&mut check))
    }
}

/// Reporting. The `_if` forms mute the rest of the chain when they report.
impl<'v> Field<'v, '_> {
    pub fn report(self, error: impl FnOnce(&FieldPath) -> FieldError) {
        if let Some(findings) = self.findings.filter(|findings| findings.errors.borrow().len() < MAX_ERRORS) {
            findings.errors.borrow_mut().push(error(&self.path));
        }
    }

    /// How many errors the whole object has so far.
    pub fn error_count(self) -> usize {
        self.findings.map_or(0, |findings| findings.errors.borrow().len())
    }

    fn report_if(self, wrong: bool, error: impl FnOnce(&FieldPath) -> FieldError) -> Self {
        self.when(wrong).report(error);
        self.when(!wrong)
    }

    pub fn invalid(self, detail: impl Display) {
        self.invalid_if(true, detail);
    }

    pub fn invalid_if(self, wrong: bool, detail: impl Display) -> Self {
        // Most fields that can be both absent and invalid are texts.
        self.report_if(
            wrong,
            |path| if self.is_set() { path.invalid(self.value, detail) } else { path.invalid("", detail) },
        )
    }

    pub fn forbidden(self, detail: impl Display) {
        self.forbidden_if(true, detail);
    }

    pub fn forbidden_if(self, wrong: bool, detail: impl Display) -> Self {
        self.report_if(wrong, |path| path.forbidden(detail))
    }

    pub fn missing(self, detail: impl Display) {
        self.missing_if(true, detail);
    }

    pub fn missing_if(self, wrong: bool, detail: impl Display) -> Self {
        self.report_if(wrong, |path| path.required(detail))
    }

    pub fn duplicate_if(self, wrong: bool) -> Self {
        self.report_if(wrong, |path| path.duplicate(self.value))
    }

    /// A warning that starts with the field's path.
    pub fn warn(self, text: impl Display) {
        self.say(format_args!("{}: {text}", self.path));
    }

    /// A warning in its own words.
    pub fn say(self, text: impl Display) {
        if let Some(findings) = self.findings.filter(|findings| findings.warnings.borrow().len() < MAX_ERRORS) {
            findings.warnings.borrow_mut().push(text.to_string());
        }
    }

    /// The text must have this shape.
    pub fn is(self, shape: impl FnOnce(&str) -> Check) -> Self {
        self.text_is(self.text(), shape)
    }

    /// [`Self::is`] for a text that is not the field's whole value, such as a key.
    pub fn text_is(self, text: &str, shape: impl FnOnce(&str) -> Check) -> Self {
        self.then(|field| {
            if let Err(why) = shape(text) {
                field.report(|path| path.invalid(text, why));
            }
        })
    }

    /// Every item must have this shape.
    pub fn all_are(self, shape: impl Fn(&str) -> Check) -> Self {
        self.each(|item| {
            item.is(&shape);
        })
    }

    pub fn one_of(self, choices: &[&str]) -> Self {
        self.report_if(!choices.contains(&self.text()), |path| path.unsupported(self.text(), choices))
    }

    pub fn all_among(self, choices: &[&str]) -> Self {
        self.each(|item| {
            item.one_of(choices);
        })
    }

    /// The number, which is 0 if absent, must pass `test`.
    pub fn number(self, test: impl FnOnce(i64) -> bool, detail: impl Display) -> Self {
        self.report_if(!test(self.integer()), |path| path.invalid(self.integer(), detail))
    }

    pub fn at_least(self, least: i64) -> Self {
        self.number(|number| number >= least, format_args!("must be greater than or equal to {least}"))
    }

    pub fn not_negative(self) -> Self {
        self.at_least(0)
    }

    pub fn positive(self) -> Self {
        self.number(|number| number > 0, "must be greater than 0")
    }

    /// [`Self::positive`], in the words that some kinds use.
    pub fn above_zero(self) -> Self {
        self.number(|number| number > 0, "must be greater than zero")
    }

    /// None of the fields `names` may be negative.
    pub fn counts(self, names: &[&str]) {
        for name in names {
            self.at(name).not_negative();
        }
    }

    pub fn between(self, least: i64, most: i64) -> Self {
        let detail = format_args!("must be between {least} and {most}, inclusive");
        self.number(|number| (least..=most).contains(&number), detail)
    }

    pub fn port(self) -> Self {
        self.between(1, 65535)
    }

    pub fn most_bytes(self, most: usize) -> Self {
        self.report_if(self.size() > most, |path| path.too_long(most))
    }

    pub fn max_items(self, most: usize) -> Self {
        self.report_if(self.size() > most, |path| path.too_many(self.size(), most))
    }

    pub fn immutable(self) -> Self {
        self.if_changed().invalid("field is immutable");
        self
    }

    /// None of the fields `names` may change.
    pub fn fixed(self, names: &[&str]) {
        for name in names {
            self.at(name).immutable();
        }
    }

    /// Each of the fields `names` must be set and not zero.
    pub fn requires(self, names: &[&str]) {
        for name in names {
            self.required(name);
        }
    }

    /// The text must not be in `seen`, and is added to it.
    pub fn unique(self, seen: &mut BTreeSet<&'v str>) -> Self {
        self.duplicate_if(self.findings.is_some() && !seen.insert(self.text()))
    }

    /// No text may be in this list twice.
    pub fn distinct(self) -> Self {
        let mut seen = BTreeSet::new();
        self.when(self.size() > 1).each(|item| {
            item.unique(&mut seen);
        });
        self
    }

    /// No two items of this list may have the same `name`, unless it is empty.
    pub fn distinct_by(self, name: &str) -> Self {
        let mut seen = BTreeSet::new();
        self.when(self.size() > 1).each(|item| {
            item.filled(name).unique(&mut seen);
        });
        self
    }

    /// Checks the first of the fields `names` that is set, forbids the others, and tells whether there was one.
    pub fn first_of(self, names: &[&str], surplus: &str, mut check: impl FnMut(&str, Field<'v, '_>)) -> bool {
        let mut present = names.iter().filter(|name| !self.value[name].is_null());
        let Some(first) = present.next() else { return false };
        check(first, self.at(first));
        present.for_each(|name| self.at(name).forbidden(surplus));
        true
    }

    /// An error of a type that has no shorter form.
    pub fn problem(self, problem: Problem, detail: impl Display) {
        self.report(|path| path.error(problem, (problem != Problem::TooLong).then(|| self.value.clone()), detail));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_model::names::dns_label;

    use super::*;

    #[test]
    fn a_chain_stops_where_there_is_nothing_more_to_check() {
        let old = json!({"size": 1});
        let new = json!({"size": 2, "ports": [{"name": "a"}, {"name": "a"}, {}]});
        let found = FieldFindings::of(&new, Some(&old), |object| {
            object.optional("absent").is(dns_label);
            object.at("size").immutable().at_least(3).at_least(4);
            object.at("ports").distinct_by("name").each(|port| {
                port.required("name").is(dns_label);
            });
        });
        let errors: Vec<String> = found.errors().iter().map(FieldError::to_string).collect();
        let expected = [
            "size: Invalid value: 2: field is immutable",
            "size: Invalid value: 2: must be greater than or equal to 3",
            r#"ports[1].name: Duplicate value: "a""#,
            "ports[2].name: Required value",
        ];
        assert_eq!(errors, expected);
    }
}
