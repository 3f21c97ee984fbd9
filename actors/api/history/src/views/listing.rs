//! The objects of any kind, in that kind's own columns.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use troupe_model::{Json, Object, Status, Timestamp};
use troupe_pipeline::registry::Served;

use super::frame::Frame;
use super::health::Rated;
use crate::scene::{Scene, redacted};
use crate::state::Scope;

const PAGE_LENGTH: usize = 100;

pub struct ListQuery<'a> {
    pub kind: &'a str,
    /// Empty for all in which the user may list the kind.
    pub namespace: &'a str,
    /// Words that must each be found in the namespace, a cell, or a label written as `name=value`.
    pub search: &'a str,
    /// The `next` of the page before.
    pub after: &'a str,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub frame: Frame,
    pub kind: String,
    pub namespaced: bool,
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
    pub next: Option<String>,
    /// Whether it covers only the namespaces in which the user may list the kind.
    pub is_confined: bool,
}

#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub rated: Rated,
    pub cells: Vec<String>,
}

pub fn list(scene: &Scene, scope: &Scope, query: &ListQuery) -> Result<Listing, Status> {
    let served = scene.resolve(query.kind)?;
    let resource = &served.stored_as;
    let namespace = if served.kind.namespaced { query.namespace } else { "" };
    let refusal = scene.require("list", &resource.key(namespace, "")).err();
    let mut may_list = HashMap::new();
    if let Some(refusal) = &refusal {
        let names = scene.namespaces(scope).into_iter().map(|it| &it.key.name);
        may_list.extend(names.filter(|_| served.kind.namespaced).map(|name| (name, scene.lists(resource, name))));
        if !may_list.values().any(|may| *may) {
            return Err(refusal.clone());
        }
    }
    let (after_namespace, after_name) = query.after.split_once('/').unwrap_or_default();
    let start = resource.key(if namespace.is_empty() { after_namespace } else { namespace }, after_name);
    let objects = scene.cluster().list_after(&start, !namespace.is_empty());
    let words = Vec::from_iter(query.search.split_whitespace().map(str::to_lowercase));
    let mut found = Vec::new();
    for object in objects.filter(|it| refusal.is_none() || may_list.get(&it.key.namespace) == Some(&true)) {
        let cells = cells(&served, &redacted(object)?, scene.state.time);
        if is_match(object, &cells, &words) {
            found.push((object, cells));
        }
        if found.len() > PAGE_LENGTH {
            break;
        }
    }
    let has_more = found.len() > PAGE_LENGTH;
    found.truncate(PAGE_LENGTH);
    let next = found.last().filter(|_| has_more).map(|(last, _)| format!("{}/{}", last.key.namespace, last.key.name));
    let rows = scene.examining(|examiner| {
        found.into_iter().map(|(object, cells)| Row { rated: Rated::of(examiner, object), cells }).collect()
    });
    Ok(Listing {
        frame: Frame::of(scene, namespace, []),
        kind: served.kind.name.to_string(),
        namespaced: served.kind.namespaced,
        columns: columns(&served),
        rows,
        next,
        is_confined: refusal.is_some(),
    })
}

fn is_match(object: &Arc<Object>, cells: &[String], words: &[String]) -> bool {
    if words.is_empty() {
        return true;
    }
    let labels = object.meta.labels.iter().map(|(name, value)| format!("{name}={value}"));
    let texts = cells.iter().cloned().chain(labels).chain([object.key.namespace.to_string()]);
    let text = Vec::from_iter(texts).join(" ").to_lowercase();
    words.iter().all(|word| text.contains(word))
}

/// Those of `kubectl get -o wide`.
pub(super) fn columns(served: &Served) -> Vec<String> {
    match &served.custom {
        Some(custom) => custom.columns.iter().map(|column| column.definition["name"].text().into()).collect(),
        None => served.declaration.columns.iter().map(|column| column.name.into()).collect(),
    }
}

/// One for each of [`columns`]. One that has nothing to say is empty.
pub(super) fn cells(served: &Served, object: &Value, now: Timestamp) -> Vec<String> {
    let cells = match &served.custom {
        Some(custom) => custom.columns.iter().map(|column| column.cell(object, now)).collect(),
        None => served.declaration.cells(object, now),
    };
    let text = |cell: Value| match cell {
        // What is counted of a sealed object is behind its seal.
        Value::Number(_) if served.declaration.is_sealed => troupe_model::history::HIDDEN.into(),
        Value::String(text) if text == "<none>" => String::new(),
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    };
    cells.into_iter().map(text).collect()
}

/// The cells that say something, under the names of their columns.
pub(super) fn facts(scene: &Scene, object: &Object) -> Result<Vec<(String, String)>, Status> {
    let Some(served) = scene.stored(&object.key.resource) else { return Ok(Vec::new()) };
    let named = columns(&served).into_iter().zip(cells(&served, &redacted(object)?, scene.state.time));
    Ok(named.filter(|(name, cell)| name != "Name" && !cell.is_empty()).collect())
}
