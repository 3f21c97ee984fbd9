//! One object: its health, its text, its Events, and those above and below it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use serde::Serialize;
use serde_json::Value;
use troupe_model::history::Subject;
use troupe_model::{Json, Object, Status, Typed};

use super::frame::Frame;
use super::health::Rated;
use super::listing::facts;
use crate::inquiry::ObjectName;
use crate::scene::{Scene, redacted};

const MAX_EVENTS: usize = 100;
const MAX_DEPENDENTS: usize = 50;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub frame: Frame,
    #[serde(flatten)]
    pub rated: Rated,
    /// By this name its history is found even when its CRD is gone.
    pub resource: String,
    pub facts: Vec<(String, String)>,
    pub labels: BTreeMap<String, String>,
    pub owners: Vec<Subject>,
    /// The worst first.
    pub dependents: Vec<Rated>,
    pub dependent_count: usize,
    /// Of a pod.
    pub containers: Vec<String>,
    /// The newest first. `None` for a user who may not list them.
    pub events: Option<Vec<EventLine>>,
    pub yaml: String,
    /// Whether values have been taken out of the YAML.
    pub is_redacted: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventLine {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub count: i64,
    pub time: String,
}

pub fn describe(scene: &Scene, name: &ObjectName) -> Result<Description, Status> {
    let key = name.key_in(&*scene.resolve(name.kind)?);
    scene.require("get", &key)?;
    if scene.state.past.as_ref().is_some_and(|past| !past.knows(&key)) {
        return Err(Status::expired("its values of then have been forgotten, or are no longer kept"));
    }
    let object = scene.cluster().get(&key).ok_or_else(|| Status::not_found(&key))?;
    let value = redacted(object)?;
    let dependents = scene.cluster().dependents(&object.meta.uid).filter(|it| scene.shows("get", &it.key));
    let (rated, mut dependents) = scene.examining(|examiner| {
        (Rated::of(examiner, object), Vec::from_iter(dependents.map(|it| Rated::of(examiner, it))))
    });
    let dependent_count = dependents.len();
    dependents.sort_by_key(|it| it.health);
    dependents.truncate(MAX_DEPENDENTS);
    let owners = object.meta.owners.iter().map(|owner| Subject {
        api_version: owner.api_version.to_string(),
        kind: owner.kind.to_string(),
        namespace: key.namespace.to_string(),
        name: owner.name.to_string(),
        uid: owner.uid.to_string(),
    });
    let lists = ["containers", "initContainers", "ephemeralContainers"].into_iter().filter(|_| key.is::<Pod>());
    let containers = lists.flat_map(|list| value["spec"][list].items());
    Ok(Description {
        frame: Frame::of(scene, &key.namespace, []),
        rated,
        resource: key.resource.to_string(),
        facts: facts(scene, object)?,
        labels: object.meta.labels.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        owners: owners.collect(),
        dependents,
        dependent_count,
        containers: containers.map(|container| container["name"].text().into()).collect(),
        events: events(scene, object),
        yaml: troupe_schema::body::to_yaml(&value)?,
        is_redacted: key.is::<Secret>(),
    })
}

fn events(scene: &Scene, object: &Object) -> Option<Vec<EventLine>> {
    let namespace = if object.key.namespace.is_empty() { "default" } else { &object.key.namespace };
    if !scene.lists(&Event::RESOURCE, namespace) {
        return None;
    }
    let is_about = |about: Value| match about["uid"].text() {
        "" => about["kind"] == object.type_meta().1 && about["name"] == object.key.name.as_str(),
        uid => uid == object.meta.uid,
    };
    let events = scene.cluster().all::<Event>(Some(namespace));
    let mut events = Vec::from_iter(events.filter(|event| is_about(event.field(&["involvedObject"]))));
    events.sort_by_key(|event| Reverse(event.revision));
    Some(events.into_iter().take(MAX_EVENTS).filter_map(|event| event.to_value().ok()).map(line).collect())
}

fn line(event: Value) -> EventLine {
    let times = [
        &event["series"]["lastObservedTime"],
        &event["lastTimestamp"],
        &event["eventTime"],
        &event["metadata"]["creationTimestamp"],
    ];
    EventLine {
        is_warning: event["type"] == "Warning",
        reason: event["reason"].text().into(),
        message: event["message"].text().into(),
        count: event["count"].integer().max(event["series"]["count"].integer()).max(1),
        time: times.into_iter().find_map(Value::as_str).unwrap_or_default().into(),
    }
}
