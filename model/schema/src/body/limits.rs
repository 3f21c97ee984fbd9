//! Bounds on a decoded body. In memory a map takes some 650 bytes however little is in it, so bytes alone bound nothing.

use std::cell::Cell;

use serde_json::Value;
use troupe_model::{Json, Status};

/// How deep objects and lists may nest. With its managed fields, and inside a list or a review, an object then stays
/// within the 128 levels that `serde_json` reads.
pub const MAX_DEPTH: usize = 100;
/// Of JSON objects in one API object, less those in its `managedFields`.
pub const MAX_MAPS: usize = 50_000;
/// A decoder stops at so many objects and lists that have something in them, wherever they are.
const MAX_FILLED: usize = 3 * MAX_MAPS;
/// What a map counts for, beside its bytes.
const MAP_WEIGHT: usize = 48;

pub(crate) fn too_deep() -> Status {
    Status::bad_request(format_args!("exceeded max depth: objects and lists may nest {MAX_DEPTH} levels deep"))
}

pub(crate) fn too_many() -> Status {
    Status::too_large(format_args!("an object may hold {MAX_MAPS} maps, and {MAX_FILLED} maps and lists in all"))
}

/// Counts what a decoder makes.
#[derive(Default)]
pub(crate) struct Tally(Cell<usize>);

impl Tally {
    /// For each object or list, when it gets its first member.
    pub fn count(&self) -> Result<(), Status> {
        self.0.update(|count| count + 1);
        if self.is_over() { Err(too_many()) } else { Ok(()) }
    }

    pub fn is_over(&self) -> bool {
        self.0.get() > MAX_FILLED
    }
}

/// Refuses an object that has too many maps, unless it has no more than the one that it replaces.
pub fn check_maps(object: &Value, old: Option<&Value>) -> Result<(), Status> {
    let own = |object: &Value| maps(object) - maps(&object["metadata"]["managedFields"]);
    let count = own(object);
    if count <= MAX_MAPS || old.is_some_and(|old| count <= own(old)) { Ok(()) } else { Err(too_many()) }
}

fn maps(value: &Value) -> usize {
    match value {
        Value::Object(members) => 1 + members.values().map(maps).sum::<usize>(),
        other => other.items().iter().map(maps).sum(),
    }
}

/// How many levels of objects and lists `value` has.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or_default(),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or_default(),
        _ => 0,
    }
}

/// What a copy of `value` counts for: about its bytes as JSON, and more for each map.
pub(crate) fn weight(value: &Value) -> usize {
    match value {
        Value::Array(items) => 8 + items.iter().map(weight).sum::<usize>(),
        Value::Object(members) => {
            MAP_WEIGHT + members.iter().map(|(name, it)| name.len() + 4 + weight(it)).sum::<usize>()
        }
        Value::String(text) => 3 + text.len(),
        _ => 4,
    }
}
