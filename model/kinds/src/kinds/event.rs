//! Events, in both APIs. They are stored as `v1`, and `events.k8s.io/v1` has other names for some fields.

use k8s_openapi::api::{core, events};
use serde_json::{Value, json};
use troupe_model::names::{path_segment, qualified_name};
use troupe_model::{Json, Timestamp};

use crate::check::Field;
use crate::declaration::{Conversion, FieldSource, Selectable, selectable};
use crate::edit::get;
use crate::nodes::{Grant, NodeAccess, WRITE};
use crate::table::{Column, NAME, since};
use crate::{Declaration, Deletion, Names, WriteContext};

const NEWER_VERSION: &str = "events.k8s.io/v1";
/// Each field's stored name, and its name in the newer API.
const RENAMED: [(&str, &str); 7] = [
    ("count", "deprecatedCount"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("involvedObject", "regarding"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
];
/// Written even when empty, but only in the stored version.
const ALWAYS_STORED: [&str; 2] = ["reportingComponent", "reportingInstance"];
const REASON: Selectable = selectable("reason", &["reason"], "");
const TYPE: Selectable = selectable("type", &["type"], "");

const EITHER_EVENT: Declaration = Declaration {
    deletion: Deletion { has_dependents: false, ..Deletion::PLAIN },
    nodes: NodeAccess::NONE.granting(&[Grant::any(WRITE)]),
    creates_on_update: true,
    columns: &[
        Column::timed("Last Seen", "Time since it last happened.", last_seen),
        Column::text("Type", "Normal or Warning.", "type", ""),
        Column::text("Reason", "What happened, in a word.", "reason", ""),
        Column::new("Object", "What it happened to.", object),
        Column::text("Subobject", "The part that it happened to.", "involvedObject.fieldPath", "").wide(),
        Column::new("Source", "Who reported it.", source).wide(),
        Column::new("Message", "What happened.", |event| event["message"].text().trim().into()),
        Column::timed("First Seen", "Time since it first happened.", first_seen).wide(),
        Column::new("Count", "How often it happened.", count).wide(),
        NAME.wide(),
    ],
    ..Declaration::PLAIN
};

pub static CORE_EVENT: Declaration = Declaration {
    names: Names::of::<core::v1::Event>().short(&["ev"]),
    name: Some(path_segment),
    strict_finalizers: false,
    validate: |_, event| validate(event, "reportingComponent"),
    selectable: &[
        selectable("involvedObject.apiVersion", &["involvedObject", "apiVersion"], ""),
        selectable("involvedObject.fieldPath", &["involvedObject", "fieldPath"], ""),
        selectable("involvedObject.kind", &["involvedObject", "kind"], ""),
        selectable("involvedObject.name", &["involvedObject", "name"], ""),
        selectable("involvedObject.namespace", &["involvedObject", "namespace"], ""),
        selectable("involvedObject.resourceVersion", &["involvedObject", "resourceVersion"], ""),
        selectable("involvedObject.uid", &["involvedObject", "uid"], ""),
        selectable("reportingComponent", &["reportingComponent"], ""),
        ("source", FieldSource { path: &["source", "component"], fallback: Some(&["reportingComponent"]), absent: "" }),
        REASON,
        TYPE,
    ],
    ..EITHER_EVENT
};

pub static EVENT: Declaration = Declaration {
    names: Names::of::<events::v1::Event>().short(&["ev"]).stored_as::<core::v1::Event>(),
    conversion: Some(Conversion { to_stored, from_stored }),
    validate: validate_strictly,
    selectable: &[
        selectable("regarding.apiVersion", &["involvedObject", "apiVersion"], ""),
        selectable("regarding.fieldPath", &["involvedObject", "fieldPath"], ""),
        selectable("regarding.kind", &["involvedObject", "kind"], ""),
        selectable("regarding.name", &["involvedObject", "name"], ""),
        selectable("regarding.namespace", &["involvedObject", "namespace"], ""),
        selectable("regarding.resourceVersion", &["involvedObject", "resourceVersion"], ""),
        selectable("regarding.uid", &["involvedObject", "uid"], ""),
        selectable("reportingController", &["reportingComponent"], ""),
        REASON,
        TYPE,
    ],
    ..EITHER_EVENT
};

/// Unlike `set`, this keeps a `null`, which is how an unset time is written.
fn rename(event: &mut Value, from: &str, to: &str) {
    if let Some(value) = event.as_object_mut().and_then(|members| members.remove(from)) {
        *event.slot(to) = value;
    }
}

fn to_stored(event: &mut Value) {
    RENAMED.iter().for_each(|(stored, newer)| rename(event, newer, stored));
    ALWAYS_STORED.iter().for_each(|name| event.set_default(name, ""));
    if event["series"]["count"] == 0 {
        event.slot("series").remove("count");
    }
    event.set("apiVersion", "v1");
}

fn from_stored(event: &mut Value) {
    for name in ALWAYS_STORED {
        if event[name] == "" {
            event.remove(name);
        }
    }
    RENAMED.iter().for_each(|(stored, newer)| rename(event, stored, newer));
    crate::edit::fill(event, "series.count", 0);
    event.set("apiVersion", NEWER_VERSION);
}

/// `reporter` is what the requested version calls `reportingComponent`.
fn validate(event: Field, reporter: &str) {
    let subject = event.at("involvedObject.namespace");
    let home = event["metadata.namespace"].text();
    let misplaced = match subject.text() {
        "" => home != "default" && (home != "kube-system" || !event.has("eventTime")),
        namespace => namespace != home && !event.has("eventTime"),
    };
    subject.invalid_if(misplaced, "does not match event.namespace");
    if event.has("eventTime") {
        event.shown_as("reportingComponent", reporter).is(qualified_name).or_missing("");
        event.requires(&["reportingInstance", "action", "reason"]);
        for (name, most) in [("reportingInstance", 128), ("action", 128), ("reason", 128), ("message", 1024)] {
            let long = event.at(name).when(event[name].text().len() > most);
            long.report(|path| path.invalid("", format_args!("can have at most {most} characters")));
        }
    }
}

fn validate_strictly(write: &WriteContext, event: Field) {
    validate(event, "reportingController");
    event.optional("series").if_new().then(|series| {
        series.at("count").number(|count| count >= 2, "should be at least 2");
        series.required("lastObservedTime");
    });
    if write.old.is_some() {
        event.fixed(&["involvedObject", "reason", "message", "source", "firstTimestamp", "lastTimestamp", "count"]);
        event.fixed(&["type", "eventTime", "action", "related", "reportingInstance"]);
        event.shown_as("reportingComponent", "reportingController").immutable();
        return;
    }

    event.required("eventTime");
    let sort = event.at("type");
    sort.invalid_if(!matches!(sort.text(), "Normal" | "Warning"), format_args!("has invalid value: {}", sort.text()));
    for name in ["firstTimestamp", "lastTimestamp", "count", "source"] {
        let field = event.filled(name);
        field.invalid_if(*field.value != json!({}), "needs to be unset");
    }
}

/// The first of the fields at `paths` that is set and not empty.
fn first_of<'a>(event: &'a Value, paths: &[&str]) -> &'a Value {
    paths.iter().map(|path| get(event, path)).find(|value| !crate::edit::is_zero(value)).unwrap_or(&Value::Null)
}

fn first_seen(event: &Value, now: Timestamp) -> String {
    since(first_of(event, &["firstTimestamp", "eventTime"]), now)
}

fn last_seen(event: &Value, now: Timestamp) -> String {
    since(first_of(event, &["series.lastObservedTime", "lastTimestamp", "firstTimestamp", "eventTime"]), now)
}

fn count(event: &Value) -> Value {
    event.get("series").map_or(event["count"].as_i64().unwrap_or(1), |series| series["count"].integer()).into()
}

fn object(event: &Value) -> Value {
    let kind = event["involvedObject"]["kind"].text().to_lowercase();
    event["involvedObject"]["name"].as_str().map_or(kind.clone(), |name| format!("{kind}/{name}")).into()
}

fn source(event: &Value) -> Value {
    let component = first_of(event, &["source.component", "reportingComponent"]).text();
    first_of(event, &["source.host", "reportingInstance"])
        .as_str()
        .map_or(component.into(), |host| format!("{component}, {host}").into())
}
