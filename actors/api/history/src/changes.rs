//! An object's changes, and the object as it was.

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use troupe_model::history::{ChangeVerb, Edit, EntryFilter, History, Subject};
use troupe_model::rewind::FORGOTTEN;
use troupe_model::{Json, Key, Revision, Status, Timestamp, time};

use crate::asked::{asked, copy};
use crate::inquiry::{Inquiry, Seen};
use troupe_model::diff::differences;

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

/// The newest changes that people and their tools asked for in a namespace, or those before a revision.
pub async fn asked_in(
    inquiry: &Inquiry<'_>,
    before: Option<Revision>,
    limit: Option<usize>,
) -> Result<History, Status> {
    let limit = limit.unwrap_or(MAX_PAGE_LENGTH).clamp(1, MAX_PAGE_LENGTH);
    let name = &inquiry.key.name;
    let (found, kept_since) =
        inquiry.search(EntryFilter::AskedIn(name.clone()), before, limit, Seen::was_asked).await?;
    let changes = found.into_iter().map(|seen| Edit { object: Some(seen.subject()), ..edit(seen) }).collect();
    let object =
        Subject { api_version: "v1".into(), kind: "Namespace".into(), name: name.to_string(), ..Subject::default() };
    Ok(History { object, changes, accesses: Vec::new(), kept_since })
}

fn edit(seen: Seen) -> Edit {
    let Seen { key, verb, before, after, .. } = &seen;
    let diff = match verb {
        ChangeVerb::Deleted => Some(Vec::new()),
        _ if seen.is_partial() => None,
        ChangeVerb::Created => {
            let mut content = as_manifest(key, after);
            for known in ["apiVersion", "kind"] {
                content.remove(known);
            }
            for known in ["name", "namespace"] {
                content.slot("metadata").remove(known);
            }
            Some(differences(&serde_json::json!({"metadata": {}}), &content))
        }
        ChangeVerb::Updated => Some(differences(before, after)),
    };
    let diff = diff.map(|diff| seen.as_shown(diff));
    let is_report = seen.is_report();
    let Seen { revision, verb, author, impersonator, at, cause, .. } = seen;
    Edit { object: None, revision, time: at, author, impersonator, cause, verb, diff, is_report }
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
        (Some(seen), _) if seen.after[FORGOTTEN].flag() => {
            Err(Status::expired("its values of then have been forgotten"))
        }
        (Some(seen), _) => Ok(as_manifest(key, &seen.after)),
        (None, Some(since)) if at.is_none_or(|at| at < since) => {
            Err(Status::expired(format_args!("the history goes back only to {}", time::microseconds(since))))
        }
        (None, _) => absent("did not exist then".into()),
    }
}

fn as_manifest(key: &Key, object: &Value) -> Value {
    let mut manifest = asked(key, object);
    copy(&Value::Null, &mut manifest, &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"]);
    manifest
}
