//! Strategic merge patch: a merge patch that merges some lists by a key, and obeys directives that start with `$`.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use troupe_model::{Json, Status};

use crate::Schema;
use crate::shape::{SchemaField, Shape};

pub(super) const DIRECTIVE: &str = "$patch";
pub(super) const RETAIN_KEYS: &str = "$retainKeys";
pub(super) const SET_ORDER: &str = "$setElementOrder/";
pub(super) const DELETE_VALUES: &str = "$deleteFromPrimitiveList/";

type JsonMap = Map<String, Value>;

pub fn strategic(schema: &Schema, object: &mut Value, patch: &Value) -> Result<(), Status> {
    match (object, patch) {
        (Value::Object(object), Value::Object(patch)) => merge_members(schema.shape(), object, patch),
        _ => Err(Status::bad_request("invalid JSON document: a strategic merge patch must be an object")),
    }
}

fn merge_members(shape: &Shape, object: &mut JsonMap, patch: &JsonMap) -> Result<(), Status> {
    if let Some(directive) = patch.get(DIRECTIVE) {
        *object = match directive.text() {
            "replace" => patch.clone(),
            "delete" => Map::new(),
            _ => return Err(unknown_directive(directive)),
        };
        object.remove(DIRECTIVE);
        return Ok(());
    }
    if let Some(retained) = patch.get(RETAIN_KEYS) {
        retain_keys(object, patch, retained)?;
    }
    for (key, order) in patch {
        if let Some(name) = key.strip_prefix(SET_ORDER) {
            ListRules::of(shape.field(name)).merge_in_order(object, name, patch.get(name), order)?;
        }
    }
    for (name, change) in patch {
        let in_order = || change.is_array() && patch.contains_key(&format!("{SET_ORDER}{name}"));
        if name != RETAIN_KEYS && !name.starts_with(SET_ORDER) && !name.starts_with(DELETE_VALUES) && !in_order() {
            merge_member(shape, object, name, change)?;
        }
    }
    for (key, unwanted) in patch {
        if let Some(Value::Array(items)) = key.strip_prefix(DELETE_VALUES).and_then(|name| object.get_mut(name)) {
            let unwanted: HashSet<&Value> = unwanted.items().iter().collect();
            items.retain(|item| !unwanted.contains(item));
        }
    }
    Ok(())
}

fn merge_member(shape: &Shape, object: &mut JsonMap, name: &str, change: &Value) -> Result<(), Status> {
    let strategy = || shape.field(name).map_or("", |field| field.facts.patch_strategy);
    match (object.get_mut(name), change) {
        (Some(Value::Object(members)), Value::Object(change)) if strategy() != "replace" => {
            merge_members(shape.member(name).unwrap_or(&Shape::Free), members, change)?;
        }
        (Some(Value::Array(items)), Value::Array(change)) => {
            let rules = ListRules::of(shape.field(name));
            let known = rules.merge(items, change)?;
            rules.arrange(items, known, change);
        }
        _ => match fresh(change) {
            Some(value) => drop(object.insert(name.into(), value)),
            None => drop(object.remove(name)),
        },
    }
    Ok(())
}

/// A part of the patch with nothing to merge into. Its nulls and directives have nothing to remove, and go.
fn fresh(change: &Value) -> Option<Value> {
    match change {
        Value::Null => None,
        Value::Object(members) if members.contains_key(DIRECTIVE) => None,
        Value::Object(members) => {
            Some(members.iter().filter_map(|(name, member)| Some((name, fresh(member)?))).collect())
        }
        Value::Array(items) => Some(items.iter().filter_map(fresh).collect()),
        _ => Some(change.clone()),
    }
}

fn unknown_directive(directive: &Value) -> Status {
    Status::bad_request(format_args!("unknown patch type: {directive}"))
}

fn retain_keys(object: &mut JsonMap, patch: &JsonMap, retained: &Value) -> Result<(), Status> {
    if !retained.is_array() {
        return Err(Status::bad_request("invalid patch format of retainKeys"));
    }
    let retained: HashSet<&str> = retained.texts().collect();
    let mut set = patch.iter().filter(|(name, change)| !change.is_null() && !name.starts_with('$'));
    if let Some((name, _)) = set.find(|(name, _)| !retained.contains(name.as_str())) {
        return Err(Status::bad_request(format_args!(
            "invalid patch format of retainKeys: {name:?} is not among them"
        )));
    }
    object.retain(|name, _| retained.contains(name.as_str()));
    Ok(())
}

/// How one list is patched.
pub(super) struct ListRules<'a> {
    /// If not, the patch replaces the list.
    pub merges: bool,
    /// Empty if the items are scalars.
    pub key: &'a str,
    pub item: &'a Shape,
}

impl<'a> ListRules<'a> {
    pub fn of(field: Option<&'a SchemaField>) -> Self {
        match field {
            Some(SchemaField { shape: Shape::List(list), facts, .. }) => {
                Self { merges: facts.patch_strategy.contains("merge"), key: facts.merge_key, item: &list.item }
            }
            _ => Self { merges: false, key: "", item: &Shape::Free },
        }
    }

    pub fn identity<'v>(&self, item: &'v Value) -> &'v Value {
        if self.key.is_empty() { item } else { &item[self.key] }
    }

    fn required_identity<'v>(&self, item: &'v Value) -> Result<&'v Value, Status> {
        let key = self.key;
        let missing = || Status::bad_request(format_args!("map: {item} does not contain declared merge key: {key}"));
        if key.is_empty() { Ok(item) } else { item.get(key).ok_or_else(missing) }
    }

    /// Where each identity first occurs.
    fn positions<'v>(&self, items: impl IntoIterator<Item = &'v Value>) -> HashMap<Value, usize> {
        let mut positions = HashMap::new();
        for (position, item) in items.into_iter().enumerate() {
            positions.entry(self.identity(item).clone()).or_insert(position);
        }
        positions
    }

    /// Merges `patch` into `items`, new items last, and returns how many of them were there before.
    fn merge(&self, items: &mut Vec<Value>, patch: &[Value]) -> Result<usize, Status> {
        let mut deleted = HashSet::new();
        let mut changes = Vec::new();
        let mut replaces = !self.merges;
        for change in patch {
            match change.get(DIRECTIVE).filter(|_| self.merges) {
                None => changes.push(change),
                Some(directive) if directive == "delete" => drop(deleted.insert(self.required_identity(change)?)),
                Some(directive) if directive == "replace" => replaces = true,
                Some(directive) => return Err(unknown_directive(directive)),
            }
        }
        if replaces {
            *items = changes.into_iter().cloned().collect();
            return Ok(items.len());
        }
        items.retain(|item| !deleted.contains(self.identity(item)));
        if self.key.is_empty() {
            let mut seen = HashSet::new();
            items.retain(|item| seen.insert(item.clone()));
        }
        let known = items.len();
        let mut positions = self.positions(&*items);
        for change in changes {
            let position = *positions.entry(self.required_identity(change)?.clone()).or_insert(items.len());
            match (items.get_mut(position), change) {
                (Some(Value::Object(item)), Value::Object(change)) => merge_members(self.item, item, change)?,
                (Some(_), _) => {}
                (None, _) => items.push(change.clone()),
            }
        }
        Ok(known)
    }

    /// Puts the items that `order` names in that order. Each other item goes before the first of those that it was
    /// ahead of among the first `known` items.
    fn arrange(&self, items: &mut Vec<Value>, known: usize, order: &[Value]) {
        if !self.merges {
            return;
        }
        let wanted = self.positions(order.iter().filter(|item| item.get(DIRECTIVE).is_none()));
        let earlier = self.positions(items.iter().take(known));
        let (mut named, mut others): (Vec<_>, Vec<_>) =
            items.drain(..).partition(|item| wanted.contains_key(self.identity(item)));
        let was_at = |item: &Value| earlier.get(self.identity(item));
        named.sort_by_key(|item| wanted.get(self.identity(item)));
        others.sort_by_key(was_at);
        let mut others = others.into_iter().peekable();
        for item in named {
            items.extend(std::iter::from_fn(|| others.next_if(|other| was_at(other) < was_at(&item))));
            items.push(item);
        }
        items.extend(others);
    }

    /// Obeys `$setElementOrder/name`, together with the change to that list if there is one.
    fn merge_in_order(
        &self,
        object: &mut JsonMap,
        name: &str,
        change: Option<&Value>,
        order: &Value,
    ) -> Result<(), Status> {
        let (Some(order), None | Some(Value::Array(_))) = (order.as_array(), change) else {
            return Err(Status::bad_request("invalid patch format of setElementOrder list"));
        };
        let listed = order.iter().map(|item| self.required_identity(item)).collect::<Result<Vec<_>, _>>()?;
        let changes = change.map_or(&[][..], Value::items);
        let mut rest = listed.iter();
        let mut kept = changes.iter().filter(|item| item.get(DIRECTIVE).is_none());
        if !order.is_empty() && !kept.all(|item| rest.any(|listed| *listed == self.identity(item))) {
            return Err(Status::bad_request(format_args!(
                "the order of {name} in the patch differs from {SET_ORDER}{name}"
            )));
        }
        if let Some(Value::Array(items)) = object.get_mut(name) {
            // Here the API server counts an item that takes the place of a deleted one as one that was there before.
            let known = items.len();
            if change.is_some() {
                self.merge(items, changes)?;
            }
            self.arrange(items, known, order);
        } else if let Some(items) = change.and_then(fresh) {
            object.insert(name.into(), items);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(mut pod: Value, patch: Value) -> Result<Value, Status> {
        strategic(&Schema::built_in("v1", "Pod").unwrap(), &mut pod, &patch).map(|()| pod)
    }

    /// Containers named by letters. A capital one is to be deleted.
    fn containers(names: &str) -> Value {
        let container = |name: char| match name.is_lowercase() {
            true => json!({"name": name}),
            false => json!({"name": name.to_ascii_lowercase(), "$patch": "delete"}),
        };
        names.chars().map(container).collect()
    }

    #[test]
    fn lists_come_out_in_the_api_servers_order() {
        let cases = [
            ("ab", "c", None, "cab"),
            ("ab", "bc", None, "abc"),
            ("abc", "ca", None, "bca"),
            ("abc", "B", None, "ac"),
            ("abc", "", Some("cab"), "cab"),
            ("axb", "c", Some("abc"), "axbc"),
            ("ax", "c", Some("ac"), "acx"),
            ("ax", "cA", Some("c"), "xc"),
        ];
        for (live, change, order, merged) in cases {
            let mut spec = json!({"containers": containers(change)});
            spec.set("$setElementOrder/containers", order.map(containers));
            let pod = patched(json!({"spec": {"containers": containers(live)}}), json!({"spec": spec})).unwrap();
            assert_eq!(pod, json!({"spec": {"containers": containers(merged)}}), "{live} and {change}");
        }
    }

    #[test]
    fn directives_are_obeyed() {
        let live = json!({"labels": {"a": "1", "b": "2"}, "finalizers": ["a"], "ownerReferences": [{"uid": "a"}]});
        let cases = [
            (json!({"labels": {"a": null, "c": "3"}}), "labels", json!({"b": "2", "c": "3"})),
            (json!({"labels": {"$patch": "replace", "c": "3"}}), "labels", json!({"c": "3"})),
            (json!({"labels": {"$patch": "delete"}}), "labels", json!({})),
            (json!({"labels": {"$retainKeys": ["b", "c"], "c": "3"}}), "labels", json!({"b": "2", "c": "3"})),
            (json!({"annotations": {"a": null, "b": "2"}}), "annotations", json!({"b": "2"})),
            (json!({"finalizers": ["b", "b"]}), "finalizers", json!(["b", "a"])),
            (json!({"$deleteFromPrimitiveList/finalizers": ["a"]}), "finalizers", json!([])),
            (
                json!({"ownerReferences": [{"uid": "b"}, {"$patch": "replace"}]}),
                "ownerReferences",
                json!([{"uid": "b"}]),
            ),
        ];
        for (change, field, merged) in cases {
            let pod = patched(json!({"metadata": live}), json!({"metadata": change})).unwrap();
            assert_eq!(pod["metadata"][field], merged, "{change}");
        }
        let refused = [
            json!({"labels": {"$patch": "frob"}}),
            json!({"labels": {"$retainKeys": ["a"], "b": "3"}}),
            json!({"ownerReferences": [{"name": "a"}]}),
            json!({"finalizers": ["a", "b"], "$setElementOrder/finalizers": ["b", "a"]}),
        ];
        for change in refused {
            assert_eq!(
                patched(json!({"metadata": live}), json!({"metadata": change})).unwrap_err().code,
                400,
                "{change}"
            );
        }
    }
}
