//! Server-side apply.

use serde_json::{Value, json};
use troupe_model::kinds::group_of;
use troupe_model::{Json, Status};

use super::entries::{self, ManagedFields, ManagedOperation};
use super::set::{self, FieldSet};
use super::{Manager, Resets, conflicts, differing, merge, parts, update};
use crate::Schema;
use crate::normalize::zero;

/// Where client-side apply keeps what it last sent.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// The object that results when `manager` applies `applied`, with its managed fields. It is normalized, and has yet to
/// get its defaults. `applied` is as the user wrote it: normalizing would add fields that the user has no opinion on.
pub fn apply(
    schema: &Schema,
    live: Option<&Value>,
    applied: Value,
    manager: &Manager<'_>,
    force: bool,
) -> Result<Value, Status> {
    check(schema, &applied)?;
    let shape = schema.shape();
    let blank = zero(schema.shape());
    let mut before = live.unwrap_or(&blank).clone();
    let mut others = ManagedFields::stored(entries::take(&mut before));
    if others.is_empty() {
        update(schema, &mut others, &blank, &before, &Manager { name: "before-first-apply", ..*manager });
    }
    let mut entry = others.remove(manager, ManagedOperation::Apply);
    let earlier = entry.remove("fieldsV1");
    entry.set("fieldsV1", opinions(schema, &applied, manager.resets));
    let client_side = before["metadata"]["annotations"][LAST_APPLIED].as_str().filter(|_| manager.name == "kubectl");
    let for_client_side = client_side.map(|_| applied.clone());

    let mut object = before.clone();
    merge::merge(shape, &mut object, applied);
    let server = json!({"f:metadata": {}});
    let owners: Vec<_> = others.all().iter().chain([&entry]).map(|entry| &entry["fieldsV1"]).chain([&server]).collect();
    merge::prune(shape, &mut object, &earlier, &owners);

    let changed = differing(schema, &object, &before, manager.resets);
    if !force {
        let mut contested = changed.clone();
        set::subtract(&mut contested, &client_side.map(|last| inherited(schema, last, &before)).unwrap_or_default());
        conflicts::check(&others, &contested)?;
    }
    others.disown(&changed);
    others.disown(&differing(schema, &before, &object, manager.resets));
    if object != before {
        entries::stamp(&mut entry, manager);
    }
    others.push(entry);
    if let Some(applied) = for_client_side {
        refresh_last_applied(&mut object, applied);
    }
    schema.normalize(&mut object)?;
    others.put(&mut object);
    if let Some(live) = live {
        super::keep_times_if_unchanged(live, &mut object);
    }
    Ok(object)
}

fn check(schema: &Schema, applied: &Value) -> Result<(), Status> {
    let metadata = &applied["metadata"];
    let api_version = applied["apiVersion"].text();
    if !applied.is_object() {
        return Err(Status::bad_request("error decoding YAML: an apply patch must be an object"));
    }
    if !metadata["managedFields"].is_null() {
        return Err(Status::bad_request("metadata.managedFields must be nil"));
    }
    merge::check(schema.shape(), applied).map_err(|cause| {
        let [namespace, name, kind] = [&metadata["namespace"], &metadata["name"], &applied["kind"]].map(Json::text);
        let group = group_of(api_version);
        let version = api_version.rsplit('/').next().unwrap_or_default();
        Status::bad_request(format_args!(
            "failed to create typed patch object ({namespace}/{name}; {group}/{version}, Kind={kind}): {cause}"
        ))
    })
}

fn opinions(schema: &Schema, applied: &Value, resets: Resets) -> FieldSet {
    resets.confine(set::of_root(parts::applied(schema.shape(), applied, false)))
}

/// The fields that kubectl may take without force, because it set them by client-side apply and nobody changed them.
fn inherited(schema: &Schema, last_applied: &str, live: &Value) -> FieldSet {
    let last: Value = serde_json::from_str(last_applied).unwrap_or_default();
    if last["apiVersion"] != live["apiVersion"] || merge::check(schema.shape(), &last).is_err() {
        return FieldSet::new();
    }
    let mut fields = opinions(schema, &last, Resets::default());
    set::subtract(&mut fields, &differing(schema, &last, live, Resets::default()));
    fields
}

/// Keeps the annotation of client-side apply true, so that a user can go back to it.
fn refresh_last_applied(object: &mut Value, mut applied: Value) {
    if let Some(annotations) = applied.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    let annotations = object.slot("metadata").slot("annotations");
    annotations.set(LAST_APPLIED, format!("{applied}\n"));
    if annotations.entries().map(|(key, value)| key.len() + value.text().len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        annotations.remove(LAST_APPLIED);
    }
}
