//! An object's changes, and the object as it was.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Secret, Service};
use serde_json::Value;
use troupe_model::history::{ChangeVerb, Edit, History};
use troupe_model::{Json, Key, Revision, Status, Timestamp, time};

use crate::diff::differences;
use crate::inquiry::{Inquiry, Seen};

const MAX_PAGE_LENGTH: usize = 200;

/// The newest changes, or those before a revision.
pub async fn page(inquiry: &Inquiry<'_>, before: Option<Revision>, limit: Option<usize>) -> Result<History, Status> {
    let limit = limit.unwrap_or(MAX_PAGE_LENGTH).clamp(1, MAX_PAGE_LENGTH);
    let (own, kept_since) = inquiry.own(None, before, limit).await?;
    if own.is_empty() && before.is_none() {
        return Err(inquiry.never_heard_of(kept_since));
    }
    let object = own.first().map(Seen::subject).unwrap_or_default();
    let accesses = if before.is_none() { inquiry.accesses(limit).await? } else { Vec::new() };
    Ok(History { object, changes: own.into_iter().map(edit).collect(), accesses, kept_since })
}

fn edit(seen: Seen) -> Edit {
    let Seen { key, verb, before, after, .. } = &seen;
    let diff = match verb {
        ChangeVerb::Created => {
            let mut content = as_manifest(key, after.clone());
            for known in ["apiVersion", "kind"] {
                content.remove(known);
            }
            for known in ["name", "namespace"] {
                content.slot("metadata").remove(known);
            }
            Some(differences(&serde_json::json!({"metadata": {}}), &content))
        }
        ChangeVerb::Updated => (!before.is_null()).then(|| differences(before, after)),
        ChangeVerb::Deleted => Some(Vec::new()),
    };
    let diff = diff.map(|diff| seen.as_shown(diff));
    let Seen { revision, verb, author, impersonator, at, cause, .. } = seen;
    Edit { revision, time: at, author, impersonator, cause, verb, diff }
}

/// The object as it was at a time or a revision, in a form that can be applied.
pub async fn manifest(inquiry: &Inquiry<'_>, at: Option<Timestamp>, revision: Option<i64>) -> Result<Value, Status> {
    let key = &inquiry.key;
    if key.is::<Secret>() {
        return Err(Status::bad_request(
            "the history has no Secret's values, and a copy without them would erase them",
        ));
    }
    let (mut own, kept_since) = inquiry.own(at, revision.map(|it| Revision(it.saturating_add(1))), 1).await?;
    let absent = |why: String| Err(Status::new(404, "NotFound", format_args!("{} {:?} {why}", key.resource, key.name)));
    match (own.pop(), kept_since) {
        (Some(Seen { verb: ChangeVerb::Deleted, author, at, .. }), _) => {
            absent(format!("did not exist then: {author} had deleted it at {}", time::microseconds(at)))
        }
        (Some(Seen { shows_values: false, .. }), _) => {
            Err(Status::forbidden(key, "its past values are only for those who may update it"))
        }
        (Some(seen), _) => Ok(as_manifest(key, seen.after)),
        (None, Some(since)) if at.is_none_or(|at| at < since) => {
            Err(Status::expired(format_args!("the history goes back only to {}", time::microseconds(since))))
        }
        (None, _) => absent("did not exist then".into()),
    }
}

/// Without what the cluster wrote itself, which it would refuse or misread in a new object.
fn as_manifest(key: &Key, mut object: Value) -> Value {
    const METADATA: [&str; 6] =
        ["uid", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields"];
    object.remove("status");
    remove_all(&mut object, "/metadata", &METADATA);
    remove_all(&mut object, "/metadata/annotations", &["kubectl.kubernetes.io/last-applied-configuration"]);
    if key.is::<Deployment>() {
        remove_all(&mut object, "/metadata/annotations", &["deployment.kubernetes.io/revision"]);
    } else if key.is::<Service>() && object["spec"]["clusterIP"] != "None" {
        remove_all(&mut object, "/spec", &["clusterIP", "clusterIPs"]);
    } else if key.is::<Job>() && !object["spec"]["manualSelector"].flag() {
        remove_all(&mut object, "/spec", &["selector"]);
        for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
            remove_all(&mut object, labels, &["controller-uid", "batch.kubernetes.io/controller-uid"]);
        }
    }
    let metadata = object.slot("metadata");
    if metadata["annotations"].entries().next().is_none() {
        metadata.remove("annotations");
    }
    object
}

fn remove_all(object: &mut Value, pointer: &str, names: &[&str]) {
    if let Some(members) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        members.retain(|name, _| !names.contains(&name.as_str()));
    }
}
