//! The fields in which two versions of an object differ.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use crate::Json;
use crate::history::{Difference, HIDDEN};

/// Bookkeeping that changes with everything else, and would drown it.
const UNTOLD: [&str; 2] =
    ["metadata.managedFields", r#"metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]"#];
/// The fields that may tell the items of a list apart.
const IDENTITIES: [&str; 2] = ["name", "type"];

pub fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", before, after, &mut found);
    found
}

/// Leaves only which fields differ.
pub fn hide_values(differences: &mut [Difference]) {
    let sides = differences.iter_mut().flat_map(|it| [&mut it.from, &mut it.to]);
    sides.filter(|side| !side.is_null()).for_each(|side| *side = HIDDEN.into());
}

fn compare(path: &str, from: &Value, to: &Value, found: &mut Vec<Difference>) {
    if from == to || UNTOLD.contains(&path) {
        return;
    }
    let both = |is: fn(&Value) -> bool| [from, to].iter().all(|side| side.is_null() || is(side));
    let names: BTreeSet<&str> = from.entries().chain(to.entries()).map(|(name, _)| name).collect();
    let items = || from.items().iter().chain(to.items());
    if both(Value::is_object) && !names.is_empty() {
        names.into_iter().for_each(|name| compare(&member(path, name), &from[name], &to[name], found));
    } else if !both(Value::is_array) || !items().any(Value::is_object) {
        found.push(Difference { path: path.into(), from: from.clone(), to: to.clone() });
    } else if let Some(identity) = identity(from.items(), to.items()) {
        let mut seen = HashSet::new();
        for name in items().map(|item| item[identity].text()).filter(|name| seen.insert(*name)) {
            let [from, to] = [from, to].map(|list| {
                let mut item = list.items().iter().find(|item| item[identity] == name).cloned().unwrap_or_default();
                // The path has it already, unless there is nothing else to show.
                if item.entries().count() > 1 {
                    item.remove(identity);
                }
                item
            });
            compare(&format!("{path}[{name}]"), &from, &to, found);
        }
    } else {
        for index in 0..from.items().len().max(to.items().len()) {
            compare(&format!("{path}[{index}]"), &from[index], &to[index], found);
        }
    }
}

/// The field that names each item of both lists. There is none if items have changed places, since order can matter.
fn identity(from: &[Value], to: &[Value]) -> Option<&'static str> {
    // Matching by name takes quadratic time.
    const MAX_ITEMS: usize = 500;
    IDENTITIES.into_iter().filter(|_| from.len().max(to.len()) <= MAX_ITEMS).find(|field| {
        let names = |items: &'_ [Value]| {
            let names = items.iter().map(|item| item[field].as_str().map(String::from)).collect::<Option<Vec<_>>>();
            names.filter(|names| names.iter().collect::<HashSet<_>>().len() == names.len())
        };
        // Conditions, which go by type, are in no order.
        names(from).zip(names(to)).is_some_and(|(from, to)| {
            *field == "type" || from.iter().filter(|it| to.contains(it)).eq(to.iter().filter(|it| from.contains(it)))
        })
    })
}

fn member(path: &str, name: &str) -> String {
    let is_plain = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "-_".contains(letter));
    match path {
        _ if !is_plain => format!("{path}[{}]", Value::from(name)),
        "" => name.into(),
        _ => format!("{path}.{name}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_named_by_the_shortest_sure_path() {
        let container = |name, image| json!({"name": name, "image": image});
        let cases = [
            (json!({"a": {"b": 1}}), json!({"a": {"b": 2, "c.d": ""}}), vec!["a.b 1 2", r#"a["c.d"] null """#]),
            (json!({"a": [1, 2]}), json!({"a": [1]}), vec!["a [1,2] [1]"]),
            (json!({"a": {"b": 1}}), json!({"a": "text"}), vec![r#"a {"b":1} "text""#]),
            (json!({}), json!({"emptyDir": {}}), vec!["emptyDir null {}"]),
            (json!({"a": [{"port": 1}]}), json!({"a": [{"port": 1}, {"port": 2}]}), vec!["a[1].port null 2"]),
            (
                json!({"a": [container("x", 1), container("y", 1)]}),
                json!({"a": [container("y", 2), {"name": "z"}]}),
                vec!["a[x].image 1 null", "a[y].image 1 2", r#"a[z].name null "z""#],
            ),
            (
                json!({"a": [container("x", 1), container("y", 1)]}),
                json!({"a": [container("y", 1), container("x", 1)]}),
                vec![r#"a[0].name "x" "y""#, r#"a[1].name "y" "x""#],
            ),
            (json!({"metadata": {"managedFields": [1]}}), json!({"metadata": {"managedFields": [2]}}), vec![]),
        ];
        for (before, after, expected) in cases {
            let found = differences(&before, &after);
            let found: Vec<_> = found.iter().map(|it| format!("{} {} {}", it.path, it.from, it.to)).collect();
            assert_eq!(found, expected, "{before} to {after}");
        }
    }
}
