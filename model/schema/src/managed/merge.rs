//! What an apply does to the object: it is checked, merged in, and what its manager gave up is removed.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use troupe_model::Json;

use super::parts::{self, Parts};
use super::set;
use crate::shape::{List, Shape};
use crate::table::Form;

/// Finds the first thing in an applied value that its shape does not allow, as a path and a cause.
pub fn check(shape: &Shape, value: &Value) -> Result<(), String> {
    let expected = match (shape, value) {
        (_, Value::Null) | (Shape::Free, _) => return Ok(()),
        (Shape::Named { message, .. }, _) if message.form != Form::Record => return Ok(()),
        (Shape::Bool, Value::Bool(_)) | (Shape::Text | Shape::Bytes, Value::String(_)) => return Ok(()),
        (Shape::Int32 | Shape::Int64 | Shape::Float, Value::Number(_)) => return Ok(()),
        (Shape::List(list), Value::Array(items)) => return check_items(list, parts::has_items(shape), items),
        (Shape::Object { .. } | Shape::Named { .. }, Value::Object(members)) => {
            return members.iter().try_for_each(|(name, member)| {
                let shape = shape.member(name).ok_or_else(|| format!(".{name}: field not declared in schema"))?;
                check(shape, member).map_err(|rest| format!(".{name}{rest}"))
            });
        }
        (Shape::Bool, _) => "boolean",
        (Shape::Text | Shape::Bytes, _) => "string",
        (Shape::Int32 | Shape::Int64 | Shape::Float, _) => "numeric (int or float)",
        (Shape::List(_), _) => "list",
        (Shape::Object { .. } | Shape::Named { .. }, _) => "map",
    };
    Err(format!(": expected {expected}, got {}", crate::normalize::json_type(value)))
}

fn check_items(list: &List, keyed: bool, items: &[Value]) -> Result<(), String> {
    let mut seen = HashSet::new();
    for (index, item) in items.iter().enumerate() {
        let step = keyed.then(|| parts::item_step(list, item));
        let shown = || step.as_deref().map_or_else(|| format!("[{index}]"), set::show);
        check(&list.item, item).map_err(|rest| shown() + &rest)?;
        match &step {
            Some(step) if item.is_null() || step == "k:{}" => {
                return Err(format!(": element {index}: associative list has an element that omits all key fields"));
            }
            Some(step) if !seen.insert(step.clone()) => return Err(format!(": duplicate entries for key {}", shown())),
            _ => {}
        }
    }
    Ok(())
}

pub fn merge(shape: &Shape, live: &mut Value, applied: Value) {
    if parts::is_hollow(shape, &applied) && !matches!(parts::of(shape, live), Parts::None) {
        return;
    }
    match (shape, live, applied) {
        (_, Value::Object(live), Value::Object(applied)) if parts::has_members(shape) => {
            for (name, member) in applied {
                merge(parts::member_shape(shape, &name), live.entry(name).or_insert(Value::Null), member);
            }
        }
        (Shape::List(list), Value::Array(live), Value::Array(applied)) if parts::has_items(shape) => {
            *live = merge_items(list, std::mem::take(live), applied);
        }
        (_, live, applied) => *live = applied,
    }
}

/// Applied items come in the applied order. The others keep their places among those that are in order already.
fn merge_items(list: &List, live: Vec<Value>, mut applied: Vec<Value>) -> Vec<Value> {
    let places: HashMap<String, usize> = applied.iter().map(|item| parts::item_step(list, item)).zip(0..).collect();
    let live: Vec<_> =
        live.into_iter().map(|item| (places.get(&parts::item_step(list, &item)).copied(), item)).collect();
    let mut copies = vec![0usize; applied.len()];
    live.iter().filter_map(|(place, _)| *place).for_each(|place| copies[place] += 1);

    // Each item that is not applied, with the number of applied items that go before it.
    let mut others = Vec::new();
    let mut shared = (0..applied.len()).filter(|place| copies[*place] > 0).peekable();
    let mut passed = 0;
    for (place, mut item) in live {
        let Some(place) = place else {
            others.push((passed, item));
            continue;
        };
        if shared.next_if_eq(&place).is_some() {
            passed = place + 1;
        }
        // Live items with one key are replaced together.
        if copies[place] == 1 {
            merge(&list.item, &mut item, applied[place].take());
            applied[place] = item;
        }
    }
    let mut merged = Vec::new();
    let mut others = others.into_iter().peekable();
    for (place, item) in applied.into_iter().enumerate() {
        merged.extend(std::iter::from_fn(|| others.next_if(|(passed, _)| *passed <= place)).map(|(_, other)| other));
        merged.push(item);
    }
    merged.extend(others.map(|(_, other)| other));
    merged
}

/// Removes from `value` what the node `earlier` has and none of the nodes `owners` has.
pub fn prune(shape: &Shape, value: &mut Value, earlier: &Value, owners: &[&Value]) {
    // A field of a struct belongs to whoever owns anything in it.
    let stays = |step: String, in_struct: bool, shape: &Shape, part: &mut Value| {
        let Some(earlier) = earlier.get(&step) else { return true };
        let owners: Vec<&Value> = owners.iter().filter_map(|owner| owner.get(&step)).collect();
        let holds = |node: &Value| in_struct || set::is_member(node);
        let stays = !holds(earlier) || owners.iter().copied().any(holds);
        if stays && earlier.entries().next().is_some() {
            let was_hollow = parts::is_hollow(shape, part);
            prune(shape, part, earlier, &owners);
            // A built-in struct goes with its last field.
            if matches!(shape, Shape::Named { .. }) && in_struct && !was_hollow && parts::is_hollow(shape, part) {
                *part = Value::Null;
            }
        }
        stays
    };
    match (shape, value) {
        (_, Value::Object(members)) if parts::has_members(shape) => members.retain(|name, member| {
            stays(parts::member_step(name), shape.field(name).is_some(), parts::member_shape(shape, name), member)
        }),
        (Shape::List(list), Value::Array(items)) if parts::has_items(shape) => {
            items.retain_mut(|item| stays(parts::item_step(list, item), false, &list.item, item));
        }
        _ => {}
    }
}
