//! The change that most likely brought a trouble about.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::Value;
use troupe_model::history::{ChangeVerb, Culprit, EntryFilter, familiar};
use troupe_model::{Json, Key, Object, Status, time};

use crate::asked::asked;
use crate::diagnosis::Trouble;
use crate::inquiry::{Inquiry, Seen};
use crate::summary::phrases;
use troupe_model::diff::differences;

const MAX_SUSPECTS: usize = 16;
const MAX_CHANGES_OF_ONE: usize = 100;
const MAX_OWNERS: usize = 8;
/// A change to an object's own spec shows within so long. One to its configuration may wait for the next restart.
const LATENCY_SECONDS: i64 = 3600;
/// Reasons for which more replicas are as likely to blame as other pods.
const CROWDING: [&str; 2] = ["Unschedulable", "FailedCreate"];

/// Adds sentences that name the change and the command that undoes it. Gives the change, if it can be undone.
pub async fn name(
    inquiry: &Inquiry<'_>,
    trouble: &Trouble,
    findings: &mut Vec<String>,
) -> Result<Option<Culprit>, Status> {
    let Some(seen) = find(inquiry, trouble).await? else { return Ok(None) };
    let Key { resource, namespace, name } = &seen.key;
    let deed = match seen.verb {
        _ if seen.begins_deletion() => "deleted",
        ChangeVerb::Created => "created",
        _ => "changed",
    };
    let fields = seen.as_shown(differences(&asked(&seen.key, &seen.before), &asked(&seen.key, &seen.after)));
    let fields =
        if deed == "changed" && !fields.is_empty() { format!(": {}", phrases(&fields)) } else { String::new() };
    let scope = if namespace.is_empty() { String::new() } else { format!(" -n {namespace}") };
    let who = familiar(&seen.author);
    let blame = format!("Most likely because {who} {deed} {} at {}{fields}.", seen.subject(), time::seconds(seen.at));
    let remedy = format!("To undo that: troupe rewind {resource}/{name} --revision {}{scope}", seen.revision.0 - 1);
    // A rewind of a Namespace would undo far more than this.
    let is_undoable = seen.shows_values && !namespace.is_empty();
    findings.push(blame.clone());
    findings.extend(is_undoable.then(|| remedy.clone()));
    Ok(is_undoable.then(|| Culprit { object: seen.subject(), revision: seen.revision, blame, remedy }))
}

async fn find(inquiry: &Inquiry<'_>, trouble: &Trouble) -> Result<Option<Seen>, Status> {
    let is_unwell = trouble.is_unwell(inquiry.state.time);
    if !is_unwell || trouble.root.key.is::<Node>() || trouble.root.meta.is_deleting() {
        return Ok(None);
    }
    let origin = top_owner(inquiry, &trouble.root);
    // Times in a status have whole seconds.
    let onset = time::after(trouble.since, 1);
    let mut latest: Option<Seen> = None;
    for key in [&origin.key].into_iter().chain(trouble.suspects.iter().take(MAX_SUSPECTS)) {
        // What has no time of its own counts from its creation, and may have been broken by any change since.
        let until = Some(onset).filter(|_| trouble.root.key.is::<Pod>());
        let (changes, _) = inquiry.read(EntryFilter::Of(key.clone(), until), None, MAX_CHANGES_OF_ONE).await?;
        let matters = |seen: &Seen| seen.was_asked() && (*key != origin.key || bears_on(seen, trouble));
        let found = changes.into_iter().find(matters).filter(|seen| inquiry.may_see(seen));
        latest = latest.into_iter().chain(found).max_by_key(|seen| seen.revision);
    }
    // Nobody needs telling that an object which has never worked was created.
    let is_news = |seen: &Seen| {
        seen.key != origin.key || (seen.verb != ChangeVerb::Created && time::after(seen.at, LATENCY_SECONDS) > onset)
    };
    Ok(latest.filter(is_news))
}

/// Where the object was asked for.
fn top_owner<'a>(inquiry: &'a Inquiry<'_>, object: &'a Arc<Object>) -> &'a Arc<Object> {
    let owner = |it: &&'a Arc<Object>| {
        let owner = it.meta.controller()?;
        let key = inquiry.owner_key(&it.key.namespace, &owner.api_version, &owner.kind, &owner.name)?;
        inquiry.state.cluster.get(&key).filter(|found| found.meta.uid == owner.uid)
    };
    std::iter::successors(Some(object), owner).take(MAX_OWNERS).last().unwrap_or(object)
}

/// `kubectl rollout restart` and `kubectl scale` only bring to light what was wrong before.
fn bears_on(seen: &Seen, trouble: &Trouble) -> bool {
    let essence = |object: &Value| {
        let mut spec = asked(&seen.key, object).remove("spec");
        if let Some(template) = spec.pointer_mut("/template/metadata") {
            template.remove("annotations");
        }
        if !CROWDING.contains(&trouble.reason.as_str()) && trouble.root.key.is::<Pod>() {
            spec.remove("replicas");
        }
        spec
    };
    seen.verb != ChangeVerb::Updated || essence(&seen.before) != essence(&seen.after)
}
