//! What differs between two moments.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Event, Node, Secret};
use serde::Serialize;
use troupe_model::diff::{differences, hide_values};
use troupe_model::history::{Difference, Subject};
use troupe_model::{Delta, Json, Key, Object, Resource, Status, Typed};

use super::frame::Frame;
use crate::asked::asked;
use crate::diagnosis::known_resources;

use crate::inquiry::namespace_of;
use crate::rewind::keeper;
use crate::scene::{Scene, redacted};
use crate::state::Scope;

const MAX_CHANGES: usize = 300;
static CONFIGURATION: [Resource; 2] = [ConfigMap::RESOURCE, Secret::RESOURCE];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// Of the earlier moment.
    pub frame: Frame,
    /// What people asked for comes first.
    pub changes: Vec<NetChange>,
    pub omitted: usize,
    /// Whether it covers only the namespaces in which the user has rights.
    pub is_confined: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NetChange {
    pub outcome: Outcome,
    pub object: Subject,
    /// Whether it only followed from others: a controller keeps the object, or wrote its status.
    pub is_effect: bool,
    pub diff: Vec<Difference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Created,
    Changed,
    /// Deleted, and made again.
    Replaced,
    Deleted,
}

/// Both scenes must have been made from one present, for `scope`.
pub fn compare(from: &Scene, to: &Scene, scope: &Scope, namespace: &str) -> Result<Comparison, Status> {
    let is_in_scope = |key: &Key| match scope {
        Scope::Cluster => true,
        Scope::Namespaces(names) => names.contains(namespace_of(key)),
    };
    let is_known = |key: &Key| {
        let mut pasts = [from, to].into_iter().filter_map(|scene| scene.state.past.as_ref());
        pasts.all(|past| past.knows(key))
    };
    let mut deltas = to.cluster().changes_since(from.cluster(), |it| !it.is::<Event>() && !it.is_heartbeat());
    deltas.retain(|delta| is_in_scope(&delta.key) && is_known(&delta.key));

    for delta in &mut deltas {
        let collection = delta.key.resource.key(&delta.key.namespace, "");
        let may_see = |scene: &Scene| scene.allows("list", &collection) || scene.allows("get", &delta.key);
        delta.before.take_if(|_| !may_see(from));
        delta.after.take_if(|_| !may_see(to));
    }
    deltas.retain(|delta| delta.sides().next().is_some());
    deltas.sort_by_cached_key(|delta| delta.sides().any(|object| keeper(object).is_some()));

    let omitted = deltas.len().saturating_sub(MAX_CHANGES);
    let mut changes = Vec::new();
    for delta in deltas.iter().take(MAX_CHANGES) {
        let Some(mut change) = net_change(delta)? else { continue };
        if ![from, to].iter().all(|scene| scene.shows("get", &delta.key)) {
            hide_values(&mut change.diff);
        }
        changes.push(change);
    }
    changes.sort_by_key(|change| change.is_effect);
    let is_hidden = |resource: &&Resource| match scope {
        Scope::Cluster => !to.allows("list", &resource.key("", "")),
        Scope::Namespaces(_) if resource.is::<Node>() => false,
        Scope::Namespaces(names) => names.iter().any(|name| !to.allows("list", &resource.key(name, ""))),
    };
    let hidden = known_resources().chain(&CONFIGURATION).filter(is_hidden);
    let is_confined = namespace.is_empty() && *scope != Scope::Cluster;
    Ok(Comparison { frame: Frame::of(from, namespace, hidden), changes, omitted, is_confined })
}

/// `None` if the object was changed, and changed back.
fn net_change(Delta { key, before, after, .. }: &Delta) -> Result<Option<NetChange>, Status> {
    let change = |outcome, object: &Arc<Object>| NetChange {
        outcome,
        object: Subject::of(object),
        is_effect: keeper(object).is_some(),
        diff: Vec::new(),
    };
    let (before, after) = match (before, after) {
        (Some(before), Some(after)) => (before, after),
        (Some(before), None) => return Ok(Some(change(Outcome::Deleted, before))),
        (None, after) => return Ok(after.as_ref().map(|after| change(Outcome::Created, after))),
    };
    let outcome = if before.meta.uid == after.meta.uid { Outcome::Changed } else { Outcome::Replaced };
    let [mut then, mut now] = [redacted(before)?, redacted(after)?];
    let diff = differences(&asked(key, &then), &asked(key, &now));
    // Nothing here can tell whether a Secret's values differ.
    if !diff.is_empty() || outcome == Outcome::Replaced || key.is::<Secret>() {
        return Ok(Some(NetChange { diff, ..change(outcome, after) }));
    }
    for version in [&mut then, &mut now] {
        version.slot("metadata").remove("resourceVersion");
    }
    let diff = differences(&then, &now);
    Ok((!diff.is_empty()).then(|| NetChange { diff, is_effect: true, ..change(outcome, after) }))
}
