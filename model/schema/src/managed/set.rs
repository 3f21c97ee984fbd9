//! Sets of fields, kept in the form that they are stored in, `FieldsV1`, so that a write converts nothing.
//!
//! A set is a tree of steps: `f:name` into an object, and `k:{"key":1}` or `v:"value"` into a list. A node is a member
//! of the set if it is empty, or has the step `.`.

use serde_json::map::Entry;
use serde_json::{Map, Value};
use troupe_model::Json;

pub const ITSELF: &str = ".";

/// The steps from the root of an object, which is never a member itself.
pub type FieldSet = Map<String, Value>;

/// The node with these steps below it, or `None` if it would hold nothing.
pub fn node(member: bool, mut below: FieldSet) -> Option<Value> {
    seal(member, &mut below).then(|| below.into())
}

pub fn of_root(root: Option<Value>) -> FieldSet {
    let Some(Value::Object(mut steps)) = root else { return FieldSet::new() };
    steps.remove(ITSELF);
    steps
}

pub fn is_member(node: &Value) -> bool {
    node.as_object().is_some_and(|steps| steps.is_empty() || steps.contains_key(ITSELF))
}

/// Leaves only the steps below a node, and says whether it was a member.
fn unseal(steps: &mut FieldSet) -> bool {
    steps.is_empty() || steps.remove(ITSELF).is_some()
}

/// Undoes `unseal`, and says whether the node holds anything.
fn seal(member: bool, steps: &mut FieldSet) -> bool {
    if member && !steps.is_empty() {
        steps.insert(ITSELF.into(), Map::new().into());
    }
    member || !steps.is_empty()
}

pub fn is_valid(set: &Value) -> bool {
    let is_step = |step: &str| match step.split_once(':') {
        Some(("f", _)) => true,
        Some(("k" | "v" | "i", json)) => serde_json::from_str::<serde::de::IgnoredAny>(json).is_ok(),
        _ => step == ITSELF,
    };
    set.is_object() && set.entries().all(|(step, below)| is_step(step) && is_valid(below))
}

/// Adds `more` to the set at the root `set`, which may be `null`.
pub fn add(set: &mut Value, more: FieldSet) {
    match set {
        Value::Object(steps) => unite(steps, more),
        _ => *set = more.into(),
    }
}

fn unite(steps: &mut FieldSet, more: FieldSet) {
    for (step, added) in more {
        match steps.entry(step) {
            Entry::Vacant(entry) => drop(entry.insert(added)),
            Entry::Occupied(entry) => {
                if let (Value::Object(below), Value::Object(mut added)) = (entry.into_mut(), added) {
                    let member = unseal(below) | unseal(&mut added);
                    unite(below, added);
                    seal(member, below);
                }
            }
        }
    }
}

/// It walks the smaller set, since one change is subtracted from each of any number of managers.
pub fn subtract(steps: &mut FieldSet, unwanted: &FieldSet) {
    if steps.len() < unwanted.len() {
        return steps.retain(|step, node| unwanted.get(step).is_none_or(|unwanted| subtract_at(node, unwanted)));
    }
    for (step, unwanted) in unwanted {
        if steps.get_mut(step).is_some_and(|node| !subtract_at(node, unwanted)) {
            steps.remove(step);
        }
    }
}

/// Says whether the node still holds anything.
fn subtract_at(node: &mut Value, unwanted: &Value) -> bool {
    let (Value::Object(below), Value::Object(unwanted_below)) = (node, unwanted) else { return true };
    let member = unseal(below) && !is_member(unwanted);
    subtract(below, unwanted_below);
    seal(member, below)
}

/// The members that both sets have, as paths such as `.spec.containers[name="a"].image`.
pub fn common_paths(left: &FieldSet, right: &FieldSet) -> Vec<String> {
    if right.len() < left.len() {
        return common_paths(right, left);
    }
    let mut members = Vec::new();
    let mut deeper = Vec::new();
    for (step, ours) in left.iter().filter(|(step, _)| *step != ITSELF) {
        if let (Value::Object(below), Some(theirs @ Value::Object(beside))) = (ours, right.get(step)) {
            let step = show(step);
            deeper.extend(common_paths(below, beside).into_iter().map(|rest| format!("{step}{rest}")));
            members.extend((is_member(ours) && is_member(theirs)).then_some(step));
        }
    }
    members.append(&mut deeper);
    members
}

/// A step as users see it.
pub fn show(step: &str) -> String {
    match step.split_once(':').unwrap_or_default() {
        ("f", name) => format!(".{name}"),
        ("k", keys) => {
            let keys: Value = serde_json::from_str(keys).unwrap_or_default();
            format!("[{}]", keys.entries().map(|(name, key)| format!("{name}={key}")).collect::<Vec<_>>().join(","))
        }
        (_, value) => format!("[={value}]"),
    }
}
