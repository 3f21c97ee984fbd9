//! `metadata.managedFields`: who owns which field, and server-side apply.

mod apply;
mod conflicts;
mod entries;
mod merge;
mod parts;
mod set;

use serde_json::{Map, Value};
use troupe_model::{Json, Timestamp};

pub use self::apply::apply;
use self::entries::{ManagedFields, ManagedOperation};
use self::set::FieldSet;
use crate::Schema;
use crate::normalize::zero;

/// Who writes, and through which endpoint.
#[derive(Clone, Copy, Debug)]
pub struct Manager<'a> {
    pub name: &'a str,
    pub api_version: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub now: Timestamp,
    pub resets: Resets,
}

/// The fields that an endpoint leaves as they were. They are never owned through it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resets {
    pub top_level: &'static [&'static str],
    pub metadata: &'static [&'static str],
}

impl Resets {
    /// Removes from `set` the fields that are reset, and those that the server keeps for itself.
    fn confine(self, mut set: FieldSet) -> FieldSet {
        let is_among = |step: &str, lists: [&[&str]; 2]| {
            step.strip_prefix("f:").is_none_or(|name| lists.iter().any(|names| names.contains(&name)))
        };
        set.retain(|step, below| match step.as_str() {
            "f:metadata" => below.as_object_mut().is_some_and(|metadata| {
                metadata.retain(|step, _| !is_among(step, [NEVER_OWNED, self.metadata]));
                !metadata.is_empty()
            }),
            step => !is_among(step, [&["apiVersion", "kind"], self.top_level]),
        });
        set
    }
}

const NEVER_OWNED: &[&str] = &[
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "name",
    "namespace",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The fields of `object` that `base` lacks or has otherwise, but for `resets`.
fn differing(schema: &Schema, object: &Value, base: &Value, resets: Resets) -> FieldSet {
    let found = parts::differing(schema.shape(), object, Some(base));
    resets.confine(set::of_root(found))
}

/// Records in `new` that `manager` made it from `old`. Both are normalized and have their defaults.
pub fn record_update(schema: &Schema, old: Option<&Value>, new: &mut Value, manager: &Manager<'_>) {
    let sent = entries::take(new);
    let stored = old.map_or(&[][..], entries::of);
    let mut entries = match sent.as_slice() {
        _ if !manager.subresource.is_empty() => ManagedFields::stored(stored.to_vec()),
        [only] if only.as_object().is_some_and(Map::is_empty) => ManagedFields::default(),
        _ if sent == stored => ManagedFields::stored(sent),
        _ => ManagedFields::sent(sent).unwrap_or_else(|| ManagedFields::stored(stored.to_vec())),
    };
    match old {
        // An object without owners stays so until its first apply.
        Some(_) if entries.is_empty() => {}
        Some(old) => update(schema, &mut entries, old, new, manager),
        None => update(schema, &mut entries, &zero(schema.shape()), new, manager),
    }
    entries.put(new);
}

fn update(schema: &Schema, entries: &mut ManagedFields, old: &Value, new: &Value, manager: &Manager<'_>) {
    let changed = differing(schema, new, old, manager.resets);
    if !entries.is_empty() {
        entries.disown(&changed);
        entries.disown(&differing(schema, old, new, manager.resets));
    }
    if !changed.is_empty() {
        let mut entry = entries.remove(manager, ManagedOperation::Update);
        set::add(entry.slot("fieldsV1"), changed);
        entries::stamp(&mut entry, manager);
        entries.push(entry);
        entries.limit_updates();
    }
}

/// Takes back the new times in `new`'s entries if nothing else differs from `old`, so that a repeated request writes
/// nothing. It is for the end of the pipeline: only defaults and admission show that a change was none.
pub fn keep_times_if_unchanged(old: &Value, new: &mut Value) {
    fn same_but(name: &str, left: &Value, right: &Value) -> bool {
        left.entries().filter(|member| member.0 != name).eq(right.entries().filter(|member| member.0 != name))
    }
    let before = entries::of(old);
    let after = entries::of(new);
    let unchanged = same_but("metadata", old, new)
        && same_but("managedFields", &old["metadata"], &new["metadata"])
        && before != after
        && before.len() == after.len()
        && after.iter().all(|entry| before.iter().any(|earlier| same_but("time", earlier, entry)));
    if unchanged {
        new.slot("metadata").set("managedFields", before);
    }
}

#[cfg(test)]
mod tests;
