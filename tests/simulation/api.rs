//! The API and the store in memory. Defaults and validation are the real ones; of admission, only what controllers need.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod};
use serde_json::{Value, json};
use troupe_model::command::Propagation;
use troupe_model::kinds::{BUILT_IN, Subresource};
use troupe_model::meta::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use troupe_model::{Action, Event, Json, Key, Object, Snapshot, Status, Verb, time};
use troupe_schema::{Schema, patch};

/// Carries `action` out on `cluster`. `None` if it changed nothing.
pub fn apply(cluster: &mut Snapshot, action: &Action, now: Timestamp) -> Result<Option<Event>, Status> {
    let key = &action.target;
    let old = match cluster.get(key) {
        Some(found) if action.uid.as_ref().is_some_and(|uid| *uid != found.meta.uid) => {
            return Err(Status::conflict(key, "it is another object"));
        }
        Some(found) if action.revision.is_some_and(|revision| revision != found.revision) => {
            return Err(Status::conflict(key, "it has changed"));
        }
        found => found.map(|found| found.to_value()).transpose()?,
    };
    let new = match (&action.verb, &old) {
        (Verb::Create(_), Some(_)) if action.subresource.is_none() => return Err(Status::already_exists(key)),
        (Verb::Create(body), None) if action.subresource.is_none() => {
            write(action, None, admit(cluster, key, body.clone(), now)?, now)?
        }
        (_, None) => return Err(Status::not_found(key)),
        (Verb::Get, Some(_)) => return Ok(None),
        (Verb::Create(binding), Some(pod)) => bind(key, pod.clone(), binding)?,
        (Verb::Delete { grace_seconds, propagation }, Some(old)) => {
            mark(key, old.clone(), *grace_seconds, *propagation, now)
        }
        (Verb::Replace(body), Some(old)) => write(action, Some(old), body.clone(), now)?,
        (Verb::MergePatch(change), Some(old)) => {
            let mut new = old.clone();
            patch::merge(&mut new, change);
            write(action, Some(old), new, now)?
        }
        (Verb::StrategicPatch(change), Some(old)) => {
            let mut new = old.clone();
            patch::strategic(&schema(old), &mut new, change)?;
            write(action, Some(old), new, now)?
        }
    };
    let metadata = &new["metadata"];
    let is_held = metadata["deletionGracePeriodSeconds"] != 0
        || metadata["finalizers"].items().iter().chain(new["spec"]["finalizers"].items()).next().is_some();
    let changes = old.as_ref() != Some(&new);
    Ok(changes.then(|| cluster.apply(key.clone(), cluster.revision().next(), is_held.then(|| Object::encode(&new)))))
}

fn schema(object: &Value) -> Schema {
    Schema::built_in(object["apiVersion"].text(), object["kind"].text()).unwrap()
}

fn admit(cluster: &Snapshot, key: &Key, mut object: Value, now: Timestamp) -> Result<Value, Status> {
    let is_open = cluster.find::<Namespace>("", &key.namespace).is_some_and(|namespace| !namespace.meta.is_deleting());
    if !key.namespace.is_empty() && !is_open {
        return Err(Status::forbidden(key, "its namespace is closed").with_cause("NamespaceTerminating", "", ""));
    }
    let metadata = object.slot("metadata");
    metadata.set("name", key.name.as_str());
    metadata.set("namespace", key.namespace.as_str());
    metadata.set("uid", format!("uid-{}", cluster.revision()));
    metadata.set("creationTimestamp", time::seconds(now));
    if key.is::<PersistentVolumeClaim>() {
        metadata.push("finalizers", "kubernetes.io/pvc-protection");
    } else if key.is::<PersistentVolume>() {
        metadata.push("finalizers", "kubernetes.io/pv-protection");
    }
    Ok(object)
}

/// Panics if the object is invalid: nobody here has an excuse for that.
fn write(action: &Action, old: Option<&Value>, mut object: Value, now: Timestamp) -> Result<Value, Status> {
    let kind = BUILT_IN.iter().find(|kind| kind.resource == action.target.resource).unwrap();
    object.set("apiVersion", kind.api_version.as_str());
    object.set("kind", kind.name.as_str());
    let (rules, schema, subresource) = (troupe_rules::of(kind), schema(&object), action.subresource);
    assert_eq!(schema.normalize(&mut object)?, [""; 0], "unknown fields in {action:?}");
    rules.default(&mut object);
    match (subresource, old) {
        (Some(Subresource::Status), Some(old)) => object.set("spec", old["spec"].clone()),
        (None, Some(old)) if kind.has(Subresource::Status) => object.set("status", old["status"].clone()),
        _ => {}
    }
    let write = troupe_rules::Write { old, subresource, user: &Value::Null, requested_version: &kind.api_version, now };
    rules.prepare(&write, &mut object);
    schema.normalize(&mut object)?;
    let errors = rules.validate(&write, &object, kind.namespaced);
    assert!(errors.is_empty(), "{action:?} is invalid: {errors:?}");
    Ok(object)
}

fn bind(key: &Key, mut pod: Value, binding: &Value) -> Result<Value, Status> {
    if !pod["spec"]["nodeName"].is_null() || !pod["metadata"]["deletionTimestamp"].is_null() {
        return Err(Status::conflict(key, "it cannot be bound"));
    }
    pod.slot("spec").set("nodeName", binding["target"]["name"].clone());
    Ok(pod)
}

fn mark(key: &Key, mut object: Value, grace: Option<i64>, propagation: Option<Propagation>, now: Timestamp) -> Value {
    let runs = key.is::<Pod>()
        && !object["spec"]["nodeName"].is_null()
        && matches!(object["status"]["phase"].text(), "Pending" | "Running");
    let grace = if runs { grace.unwrap_or(30) } else { 0 };
    if key.is::<Namespace>() {
        object.slot("status").set("phase", "Terminating");
    }
    let metadata = object.slot("metadata");
    if metadata["deletionTimestamp"].is_null() {
        metadata.set("deletionTimestamp", time::seconds(time::after(now, grace)));
        metadata.set("generation", metadata["generation"].as_i64().map(|generation| generation + 1));
        match propagation {
            Some(Propagation::Foreground) => metadata.push("finalizers", FOREGROUND_FINALIZER),
            Some(Propagation::Orphan) => metadata.push("finalizers", ORPHAN_FINALIZER),
            _ => {}
        }
    }
    let earlier = metadata["deletionGracePeriodSeconds"].as_i64();
    metadata.set("deletionGracePeriodSeconds", json!(earlier.unwrap_or(grace).min(grace)));
    object
}
