//! Takes values apart into the pieces that can have different owners.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::set::{self, FieldSet};
use crate::shape::{ItemIdentity, List, SchemaField, Shape};

pub enum Parts<'a> {
    /// The value is owned as a whole.
    None,
    Members(&'a Map<String, Value>),
    Items(&'a List, &'a [Value]),
}

pub fn of<'a>(shape: &'a Shape, value: &'a Value) -> Parts<'a> {
    match (shape, value) {
        (_, Value::Object(members)) if has_members(shape) && !members.is_empty() => Parts::Members(members),
        (Shape::List(list), Value::Array(items)) if has_items(shape) && !items.is_empty() => Parts::Items(list, items),
        _ => Parts::None,
    }
}

/// Whether each member of such an object has its own owners.
pub fn has_members(shape: &Shape) -> bool {
    match shape {
        Shape::Object { atomic, .. } | Shape::Named { atomic, .. } => !atomic && shape.record().is_some(),
        _ => matches!(shape, Shape::Free),
    }
}

/// Whether each item of such a list has its own owners.
pub fn has_items(shape: &Shape) -> bool {
    matches!(shape, Shape::List(list) if !matches!(list.identity, ItemIdentity::Atomic))
}

/// Whether `value` could have parts, and has none.
pub fn is_hollow(shape: &Shape, value: &Value) -> bool {
    match value {
        Value::Null => has_members(shape) || has_items(shape),
        Value::Object(members) => members.is_empty() && has_members(shape),
        Value::Array(items) => items.is_empty() && has_items(shape),
        _ => false,
    }
}

pub fn member_shape<'a>(shape: &'a Shape, name: &str) -> &'a Shape {
    shape.member(name).unwrap_or(&Shape::Free)
}

pub fn member_step(name: &str) -> String {
    ["f:", name].concat()
}

/// The step to an item. A key that the item leaves out counts with its default.
pub fn item_step(list: &List, item: &Value) -> String {
    let ItemIdentity::Keys(names) = &list.identity else { return format!("v:{item}") };
    let unset = |field: &SchemaField| {
        // A key that is `""` is left out of the stored item, and must still name the item that was applied.
        // An optional key tells absent from `""`, and has no part in the step if it is absent.
        let is_plain_text = matches!(field.shape, Shape::Text) && field.facts.number != 0 && !field.facts.pointer;
        field.implied().or_else(|| is_plain_text.then(|| "".into()))
    };
    let key = |name: &str| item.get(name).cloned().or_else(|| unset(list.item.field(name)?));
    format!("k:{}", names.iter().filter_map(|name| Some((name.as_str(), key(name)?))).collect::<Value>())
}

/// The items by their steps. Some lists of stored objects have a key twice.
pub fn by_step<'a>(list: &List, items: &'a [Value]) -> BTreeMap<String, Vec<&'a Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        groups.entry(item_step(list, item)).or_default().push(item);
    }
    groups
}

/// The node of all that `value` has and `base` lacks or has otherwise.
pub fn differing(shape: &Shape, value: &Value, base: Option<&Value>) -> Option<Value> {
    if base == Some(value) {
        return None;
    }
    let mut below = FieldSet::new();
    let base_parts = base.map_or(Parts::None, |base| of(shape, base));
    let base_is_whole = matches!(base_parts, Parts::None);
    match of(shape, value) {
        Parts::None => return set::node(base_is_whole || !is_hollow(shape, value), below),
        Parts::Members(members) => {
            for (name, member) in members {
                if let Some(node) = differing(member_shape(shape, name), member, base.and_then(|base| base.get(name))) {
                    below.insert(member_step(name), node);
                }
            }
        }
        Parts::Items(list, items) => {
            let earlier = if let Parts::Items(_, items) = base_parts { by_step(list, items) } else { BTreeMap::new() };
            for (step, group) in by_step(list, items) {
                let node = match (group.as_slice(), earlier.get(&step).map(Vec::as_slice)) {
                    ([item], Some([base])) => differing(&list.item, item, Some(base)),
                    ([item], _) => differing(&list.item, item, None),
                    // Items with one key are owned together.
                    (group, base) => set::node(Some(group) != base, FieldSet::new()),
                };
                below.extend(node.map(|node| (step, node)));
            }
        }
    }
    set::node(base.is_none_or(|base| base_is_whole && !is_hollow(shape, base)), below)
}

/// The node of all that an applied `value` has an opinion on. Unlike an update, an apply does not own the structs and
/// lists that lead to its fields.
pub fn applied(shape: &Shape, value: &Value, member: bool) -> Option<Value> {
    let below = match of(shape, value) {
        Parts::None => return set::node(member || !(value.is_array() && has_items(shape)), FieldSet::new()),
        Parts::Members(members) => {
            let node = |name, value| applied(member_shape(shape, name), value, shape.field(name).is_none());
            members.iter().filter_map(|(name, value)| Some((member_step(name), node(name, value)?))).collect()
        }
        Parts::Items(list, items) => {
            items.iter().filter_map(|item| Some((item_step(list, item), applied(&list.item, item, true)?))).collect()
        }
    };
    set::node(member, below)
}
