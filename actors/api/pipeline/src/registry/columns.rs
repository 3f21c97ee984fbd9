//! The columns that `kubectl get` shows for a custom resource, and the JSONPath that fills them.

use serde_json::{Value, json};
use troupe_model::{Json, Timestamp};

pub struct PrinterColumn {
    /// As a Table has it.
    pub definition: Value,
    path: String,
}

impl PrinterColumn {
    /// The name, and then the `declared` columns or else the age.
    pub fn all(declared: &[Value]) -> Vec<Self> {
        let name = json!({"name": "Name", "type": "string", "format": "name", "jsonPath": ".metadata.name"});
        let age = [json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})];
        let column = |declared: &Value| Self {
            definition: json!({
                "name": declared["name"], "type": declared["type"], "format": declared["format"].text(),
                "description": declared["description"].text(), "priority": declared["priority"].integer(),
            }),
            path: declared["jsonPath"].text().into(),
        };
        [&name].into_iter().chain(if declared.is_empty() { &age } else { declared }).map(column).collect()
    }

    pub fn cell(&self, object: &Value, now: Timestamp) -> Value {
        let found = select(object, &self.path).into_iter().next().unwrap_or(&Value::Null);
        match (self.definition["type"].text(), found) {
            ("string", Value::String(_)) | ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => found.clone(),
            ("string", other) if !other.is_null() => other.to_string().into(),
            ("integer", Value::Number(number)) => number.as_i64().or(number.as_f64().map(|real| real as i64)).into(),
            ("date", Value::String(moment)) => {
                moment.parse().map_or_else(|_| "<invalid>".into(), |moment| troupe_kinds::age(moment, now)).into()
            }
            _ => Value::Null,
        }
    }
}

/// The values at a path such as `.status.conditions[?(@.type=="Ready")].status`. A malformed path selects nothing.
pub fn select<'a>(root: &'a Value, mut path: &str) -> Vec<&'a Value> {
    let mut found = vec![root];
    while !path.is_empty() {
        if let Some(inside) = path.strip_prefix('[') {
            let end = if inside.starts_with('?') { inside.find(")]").map(|end| end + 1) } else { inside.find(']') };
            let Some(end) = end else { return Vec::new() };
            found = found.into_iter().flat_map(|value| subscript(value, &inside[..end])).collect();
            path = &inside[end + 1..];
        } else {
            let name;
            (name, path) = member(path.strip_prefix('.').unwrap_or(path));
            found = match name.as_str() {
                "" => found,
                "*" => found.into_iter().flat_map(children).collect(),
                name => found.into_iter().filter_map(|value| value.get(name)).collect(),
            };
        }
    }
    found
}

/// Splits off a member's name, in which a backslash protects a dot.
fn member(path: &str) -> (String, &str) {
    let mut name = String::new();
    let mut letters = path.char_indices();
    while let Some((index, letter)) = letters.next() {
        match letter {
            '.' | '[' => return (name, &path[index..]),
            '\\' => name.extend(letters.next().map(|(_, protected)| protected)),
            letter => name.push(letter),
        }
    }
    (name, "")
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.items().iter().chain(value.entries().map(|(_, member)| member))
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

fn subscript<'a>(value: &'a Value, inside: &str) -> Vec<&'a Value> {
    if let Some(test) = inside.strip_prefix("?(@").and_then(|test| test.strip_suffix(')')) {
        return value.items().iter().filter(|item| passes(item, test)).collect();
    }
    // A slice is read from its start: only the first value found is ever shown.
    let start = inside.split(':').next().unwrap_or_default();
    match start.parse::<isize>() {
        Ok(index) if index < 0 => value.items().iter().rev().nth(index.unsigned_abs() - 1).into_iter().collect(),
        Ok(index) => value.get(index.unsigned_abs()).into_iter().collect(),
        Err(_) if matches!(start, "" | "*") => children(value).collect(),
        Err(_) => value.get(unquoted(inside)).into_iter().collect(),
    }
}

fn passes(item: &Value, test: &str) -> bool {
    let comparison = ["==", "!="].into_iter().find_map(|sign| test.split_once(sign).map(|sides| (sides, sign == "==")));
    let Some(((path, wanted), equal)) = comparison else { return !select(item, test.trim()).is_empty() };
    let written = |found: &Value| found.as_str().map_or_else(|| found.to_string(), String::from);
    select(item, path.trim()).first().is_some_and(|found| (written(found) == unquoted(wanted)) == equal)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn object() -> Value {
        json!({"labels": {"a.b/c": "x"}, "list": [{"type": "A", "n": 1}, {"type": "B", "n": 2, "on": true}]})
    }

    #[test]
    fn paths_select_what_they_name() {
        let cases = [
            (r".labels.a\.b/c", json!(["x"])),
            (".labels['a.b/c']", json!(["x"])),
            (".list[*].n", json!([1, 2])),
            (".list[-1:].n", json!([2])),
            (".list[0].type", json!(["A"])),
            (r#".list[?(@.type=="B")].n"#, json!([2])),
            (".list[?(@.type != 'B')].n", json!([1])),
            (".list[?(@.on)].n", json!([2])),
            (".list[?(@.n==1)].type", json!(["A"])),
            (".list[9]", json!([])),
            (".list[", json!([])),
        ];
        for (path, expected) in cases {
            assert_eq!(json!(select(&object(), path)), expected, "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn any_path_selects_a_bounded_part(path in r"(list|n|é|\.|\*|\[|\]|\?\(@|\)|==|-1|\\|'){0,12}") {
            prop_assert!(select(&object(), &path).len() <= 5);
        }
    }
}
