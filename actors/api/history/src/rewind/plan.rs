//! Compares the present with a past revision, and chooses what a rewind writes and what it leaves alone.

use std::sync::Arc;

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod};
use serde_json::Value;
use troupe_model::history::{EntryFilter, Subject};
use troupe_model::rewind::{FORGOTTEN, ReadKeptSecret, WriteVerb};
use troupe_model::storage::{RESTORES, SELECTED_NODE, is_directory_on};
use troupe_model::{Json, Key, Object, Revision, Status, condition};
use troupe_pipeline::auth::Access;
use troupe_pipeline::registry::Served;

use super::STILL_DELETING;
use super::past::{self, holds_data, keeper};
use super::step::Step;
use crate::asked::{Path, REWINDING_TO};
use crate::diagnosis::named;
use crate::inquiry::{Inquiry, Seen};
use crate::kubelets;

pub struct Plan {
    pub revision: Revision,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
}

enum Choice {
    Write(Box<Step>),
    Leave,
    /// It differs, and must stay so. The reason reads after its name.
    Cannot(String),
}

impl Plan {
    pub async fn make(inquiry: &Inquiry<'_>, revision: Revision) -> Result<Self, Status> {
        let mut plan = Self { revision, steps: Vec::new(), notes: Vec::new() };
        for (key, then) in past::read(inquiry, revision).await? {
            let now = inquiry.cluster.get(&key);
            let Some(sample) = now.or(then.as_ref()) else { continue };
            let choice = match [now, then.as_ref()].into_iter().flatten().find_map(|version| keeper(version)) {
                Some(_) if now.is_none() && holds_data(sample) => {
                    match choose(inquiry, revision, &key, then.as_ref()).await? {
                        Choice::Write(step) if step.marks.is_empty() => {
                            Choice::Cannot("is left to its controller, since no data is kept for it".into())
                        }
                        choice => choice,
                    }
                }
                Some(_) if key != inquiry.key => Choice::Leave,
                Some(keeper) => Choice::Cannot(format!("is managed by {keeper}")),
                None => choose(inquiry, revision, &key, then.as_ref()).await?,
            };
            match choice {
                Choice::Write(step) => plan.add(inquiry, *step)?,
                Choice::Cannot(why) if key == inquiry.key => {
                    return Err(Status::new(409, "Conflict", format_args!("{} {why}", named(sample))));
                }
                Choice::Cannot(why) if inquiry.may("get", &key) => plan.notes.push(format!("{} {why}.", named(sample))),
                Choice::Cannot(_) | Choice::Leave => {}
            }
        }
        plan.steps.sort_by_cached_key(Step::order);
        let is_whole = inquiry.key.is::<Namespace>();
        let mut claims = inquiry.cluster.all::<PersistentVolumeClaim>(Some(&inquiry.key.name)).filter(|_| is_whole);
        if inquiry.key.is::<PersistentVolumeClaim>() || claims.next().is_some() {
            plan.notes.push("The contents of live volumes are not rewound.".into());
        }
        Ok(plan)
    }

    fn add(&mut self, inquiry: &Inquiry<'_>, step: Step) -> Result<(), Status> {
        let authorizer = inquiry.sources.pipeline.authorizer(&inquiry.cluster);
        let require = |verb, key: &Key| authorizer.require(inquiry.user, Access::to(verb, key, ""));
        let collection = step.key.resource.key(&step.key.namespace, "");
        require("get", &as_known(inquiry, &step.key))?;
        let verb = step.verb();
        require(verb.name(), if verb == WriteVerb::Create { &collection } else { &step.key })?;
        let fate = match verb {
            WriteVerb::Create if step.key.is::<PersistentVolumeClaim>() && step.marks.is_empty() => {
                step.body(&Value::Null)["spec"]["volumeName"].is_null().then_some("comes back without its data")
            }
            WriteVerb::Delete if step.key.is::<PersistentVolumeClaim>() => {
                Some("is deleted, and its volume is reclaimed")
            }
            WriteVerb::Delete if step.key.is::<Namespace>() => Some("is deleted, with all that is in it"),
            _ => None,
        };
        self.notes.extend(fate.map(|fate| format!("{} {fate}.", step.subject())));
        self.steps.push(step);
        Ok(())
    }
}

async fn choose(
    inquiry: &Inquiry<'_>,
    revision: Revision,
    key: &Key,
    then: Option<&Arc<Object>>,
) -> Result<Choice, Status> {
    let cannot = |why: &str| Ok(Choice::Cannot(why.into()));
    let now = inquiry.cluster.get(key);
    let Ok(served) = inquiry.sources.pipeline.registry.find(&inquiry.cluster, &key.resource, None) else {
        return cannot("cannot be restored before its CRD is");
    };
    match (now, then) {
        (Some(now), Some(then)) if now.revision == then.revision => return Ok(Choice::Leave),
        (Some(now), None) if now.meta.is_deleting() => return Ok(Choice::Leave),
        (Some(now), Some(_)) if now.meta.is_deleting() => return Err(still_deleting(inquiry, key)),
        (_, Some(then)) if then.field(&[FORGOTTEN]).flag() => {
            return cannot("cannot be restored: its past has been forgotten");
        }
        (None, Some(_)) if has_finished(inquiry, key).await? => return cannot("had finished, and is not run again"),
        (Some(_), None) => match inquiry.read(EntryFilter::CreationOf(key.clone()), None, 1).await?.0.pop() {
            // Such as the claims of a StatefulSet, which outlive it.
            Some(seen) if !seen.was_asked() && *key != inquiry.key => return Ok(Choice::Leave),
            Some(seen) if seen.revision > revision => {}
            _ => return cannot("stays as it is: the history does not say how it was then"),
        },
        _ => {}
    }
    let then = match then {
        Some(then) if served.declaration.is_sealed => {
            match inquiry.sources.bus.ask(ReadKeptSecret(then.revision)).await? {
                Some(body) => Some(Arc::new(Object::new(key.clone(), then.revision, body))),
                None => return cannot("cannot be restored: its values of then are no longer kept"),
            }
        }
        then => then.cloned(),
    };
    let step = Step {
        key: key.clone(),
        now: load(inquiry, &served, now).await?,
        then: load(inquiry, &served, then.as_ref()).await?,
        delegated: now.map(|now| delegated(inquiry, now)).unwrap_or_default(),
        marks: marks(inquiry, now, then.as_deref(), revision).await?,
        served,
    };
    if step.asked_now() == step.asked_then() {
        return Ok(Choice::Leave);
    } else if then.is_some() && !inquiry.may("update", key) && !inquiry.may("patch", key) {
        return Err(Status::forbidden(&as_known(inquiry, key), "its past values are only for those who may update it"));
    }
    Ok(Choice::Write(Box::new(step)))
}

pub async fn load(inquiry: &Inquiry<'_>, served: &Served, object: Option<&Arc<Object>>) -> Result<Value, Status> {
    match object {
        Some(object) => served.load(inquiry.sources.env, object).await,
        None => Ok(Value::Null),
    }
}

/// A new Namespace says that it is being filled, and a new claim which kept volume it is to have.
async fn marks(
    inquiry: &Inquiry<'_>,
    now: Option<&Arc<Object>>,
    then: Option<&Object>,
    revision: Revision,
) -> Result<Vec<(&'static str, String)>, Status> {
    let Some(then) = then.filter(|_| now.is_none()) else { return Ok(Vec::new()) };
    if then.key.is::<Namespace>() {
        return Ok(vec![(REWINDING_TO, revision.to_string())]);
    } else if !then.key.is::<PersistentVolumeClaim>() {
        return Ok(Vec::new());
    }
    let annotations = then.field(&["metadata", "annotations"]);
    let node = annotations[SELECTED_NODE].text();
    let lineage = annotations[RESTORES].as_str().unwrap_or(&then.meta.uid);
    let is_being_reclaimed = |volume: &Arc<Object>| {
        let spec = volume.field(&["spec"]);
        let is_its = spec["claimRef"]["namespace"].text() == then.key.namespace
            && spec["claimRef"]["name"].text() == then.key.name;
        is_its && is_directory_on(volume, node) && spec["persistentVolumeReclaimPolicy"] == "Delete"
    };
    if inquiry.cluster.all::<PersistentVolume>(None).any(is_being_reclaimed) {
        return Err(still_deleting(inquiry, &then.key));
    }
    let is_kept = kubelets::is_kept(inquiry, node, &then.key, lineage).await?;
    Ok(if is_kept { vec![(RESTORES, lineage.into()), (SELECTED_NODE, node.into())] } else { Vec::new() })
}

fn still_deleting(inquiry: &Inquiry<'_>, key: &Key) -> Status {
    let why = "it, or its volume, is still being deleted. Rewind once that is over";
    Status { reason: STILL_DELETING.into(), ..Status::conflict(&as_known(inquiry, key), why) }
}

/// A refusal must not name an object that the user may not know of.
fn as_known(inquiry: &Inquiry<'_>, key: &Key) -> Key {
    key.resource.key(&key.namespace, if inquiry.may("get", key) { &key.name } else { "" })
}

/// Whether a Job or a pod that is gone had come to its end.
async fn has_finished(inquiry: &Inquiry<'_>, key: &Key) -> Result<bool, Status> {
    if !key.is::<Job>() && !key.is::<Pod>() {
        return Ok(false);
    }
    // A pod that is deleted ends because of that, which does not count.
    let alive = |seen: &Seen| seen.after["metadata"]["deletionTimestamp"].is_null();
    let (last, _) = inquiry.search(EntryFilter::Of(key.clone(), None), None, 1, alive).await?;
    Ok(last.first().map(|seen| &seen.after["status"]).is_some_and(|status| {
        ["Complete", "Failed"].iter().any(|end| condition::holds(status, end))
            || matches!(status["phase"].text(), "Succeeded" | "Failed")
    }))
}

fn delegated(inquiry: &Inquiry<'_>, object: &Object) -> Vec<Path> {
    let Subject { kind, name, namespace, .. } = Subject::of(object);
    let autoscalers = inquiry.cluster.all::<HorizontalPodAutoscaler>(Some(&namespace));
    let mut targets = autoscalers.map(|autoscaler| autoscaler.field(&["spec", "scaleTargetRef"]));
    let is_scaled = targets.any(|target| target["kind"] == kind && target["name"] == name);
    Vec::from_iter(is_scaled.then_some::<Path>(&["spec", "replicas"]))
}
