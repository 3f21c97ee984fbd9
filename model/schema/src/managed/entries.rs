//! The list `metadata.managedFields`: one entry for each manager, operation and endpoint.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use troupe_model::{Json, time};

use super::Manager;
use super::set::{self, FieldSet};

/// Beyond this many entries of updates, the oldest are merged.
const MAX_UPDATES: usize = 10;
const MERGED_UPDATES: &str = "ancient-changes";

#[derive(Clone, Copy)]
pub enum ManagedOperation {
    Apply,
    Update,
}

#[derive(Default)]
pub struct ManagedFields(Vec<Value>);

pub fn of(object: &Value) -> &[Value] {
    object["metadata"]["managedFields"].items()
}

pub fn take(object: &mut Value) -> Vec<Value> {
    match object.get_mut("metadata").map(|metadata| metadata.remove("managedFields")) {
        Some(Value::Array(entries)) => entries,
        _ => Vec::new(),
    }
}

/// Notes when the manager last changed the object. The API server notes no time for scaling.
pub fn stamp(entry: &mut Value, manager: &Manager<'_>) {
    entry.set("time", (manager.subresource != "scale").then(|| time::seconds(manager.now)));
}

/// What tells entries apart. An applier is the same in every API version.
fn identity(entry: &Value) -> [&str; 4] {
    let [manager, operation, subresource, api_version] =
        ["manager", "operation", "subresource", "apiVersion"].map(|name| entry[name].text());
    [manager, operation, subresource, if operation == "Apply" { "" } else { api_version }]
}

pub fn fields(entry: &Value) -> Option<&FieldSet> {
    entry["fieldsV1"].as_object().filter(|steps| !steps.is_empty())
}

impl ManagedFields {
    pub fn stored(entries: Vec<Value>) -> Self {
        Self(entries)
    }

    /// The entries that a client wrote, unless there are none or it has mangled one.
    pub fn sent(mut entries: Vec<Value>) -> Option<Self> {
        let is_sound = |entry: &Value| {
            matches!(entry["operation"].text(), "Apply" | "Update")
                && !entry["apiVersion"].text().is_empty()
                && entry["fieldsType"] == "FieldsV1"
                && entry.get("fieldsV1").is_none_or(set::is_valid)
        };
        let sound = !entries.is_empty() && entries.iter().all(is_sound);
        let mut seen = HashSet::new();
        entries.reverse();
        entries.retain(|entry| seen.insert(identity(entry).map(str::to_owned)));
        sound.then_some(Self(entries))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self) -> &[Value] {
        &self.0
    }

    pub fn push(&mut self, entry: Value) {
        self.0.push(entry);
    }

    /// Takes the manager's entry out of the list, or makes one that owns nothing.
    pub fn remove(&mut self, manager: &Manager<'_>, operation: ManagedOperation) -> Value {
        let (operation, version) = match operation {
            ManagedOperation::Apply => ("Apply", ""),
            ManagedOperation::Update => ("Update", manager.api_version),
        };
        let found =
            self.0.iter().position(|entry| identity(entry) == [manager.name, operation, manager.subresource, version]);
        let mut entry = found.map_or(Value::Null, |index| self.0.remove(index));
        let texts = [
            ("manager", manager.name),
            ("operation", operation),
            ("subresource", manager.subresource),
            ("apiVersion", manager.api_version),
            ("fieldsType", "FieldsV1"),
        ];
        for (name, text) in texts {
            if entry[name].text() != text {
                entry.set(name, text);
            }
        }
        entry
    }

    /// Takes `lost` from every manager.
    pub fn disown(&mut self, lost: &FieldSet) {
        for steps in self.0.iter_mut().filter_map(|entry| entry.get_mut("fieldsV1")?.as_object_mut()) {
            set::subtract(steps, lost);
        }
    }

    /// Merges the oldest updates of each API version into one entry, until few enough are left.
    pub fn limit_updates(&mut self) {
        let is_update = |entry: &Value| entry["operation"] == "Update" && fields(entry).is_some();
        let mut excess = self.0.iter().filter(|entry| is_update(entry)).count().saturating_sub(MAX_UPDATES);
        if excess == 0 {
            return;
        }
        self.sort();
        self.0.sort_by_key(|entry| entry["manager"] != MERGED_UPDATES);
        let mut oldest = HashMap::new();
        for mut entry in std::mem::take(&mut self.0) {
            let place = (excess > 0 && is_update(&entry))
                .then(|| *oldest.entry(entry["apiVersion"].clone()).or_insert(self.0.len()));
            let Some(merged) = place.and_then(|place| self.0.get_mut(place)) else {
                self.0.push(entry);
                continue;
            };
            set::add(merged.slot("fieldsV1"), set::of_root(Some(entry.remove("fieldsV1"))));
            merged.set("manager", MERGED_UPDATES);
            merged.set("time", entry.remove("time"));
            merged.remove("subresource");
            excess -= 1;
        }
    }

    fn sort(&mut self) {
        fn rank(entry: &Value) -> [&str; 5] {
            ["operation", "time", "manager", "apiVersion", "subresource"].map(|name| entry[name].text())
        }
        self.0.sort_by(|left, right| rank(left).cmp(&rank(right)));
    }

    /// Writes the entries that own something into `object`.
    pub fn put(mut self, object: &mut Value) {
        self.0.retain(|entry| fields(entry).is_some());
        self.sort();
        if !self.is_empty() {
            object.slot("metadata").set("managedFields", self.0);
        }
    }
}
