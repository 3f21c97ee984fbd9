//! Gathers the changes that explain an object: what led to it, its own, and what it led to.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use troupe_model::history::{ChangeVerb, EntryFilter, Explanation, FollowCauses, Towards};
use troupe_model::{Json, Key, Object, Revision, Status};

use crate::diagnosis::Trouble;
use crate::inquiry::{Inquiry, Seen};
use crate::story::Story;
use crate::summary::{addresses, counted, summarize};
use crate::{culprit, findings, report, survey};

const MAX_OWN_CHANGES: usize = 100;
const MAX_EVENTS: usize = 100;
const MAX_EFFECTS: u32 = 400;
const MAX_EFFECTS_OF_ONE: u32 = 20;
/// A rollout is one long chain. It is followed this far, and only its two ends are read.
const MAX_CHAIN_LENGTH: u32 = 10_000;
const NEAREST_CAUSES: usize = 24;
const FURTHEST_CAUSES: usize = 4;
const MAX_SLICES: usize = 4;
const MAX_SLICE_CHANGES: usize = 20;

pub async fn explain(inquiry: &Inquiry<'_>) -> Result<Explanation, Status> {
    let (mut own, kept_since) = inquiry.own(None, None, MAX_OWN_CHANGES).await?;
    let latest = own.first().cloned().ok_or_else(|| inquiry.never_heard_of(kept_since))?;
    let is_pod = inquiry.key.is::<Pod>();
    // A pod is told from its creation. Anything else is told from what was last asked of it.
    let beginning = own.iter().position(|seen| seen.verb == ChangeVerb::Created || (!is_pod && is_request(seen)));
    own.truncate(beginning.map_or(own.len(), |place| place + 1));
    let first = own.last().unwrap_or(&latest).revision;
    let deletion = own.iter().find(|seen| seen.begins_deletion()).map(|seen| seen.revision);

    let mut story = Story { abridged: beginning.is_none(), ..Story::default() };
    // Beyond a pod's direct effects lie the counts of its owners, and then the lives of other pods.
    let causes = own.iter().map(|seen| seen.revision).collect();
    let depth = if is_pod { 1 } else { MAX_EFFECTS };
    story.add(own);
    let effects =
        follow(inquiry, Towards::EffectsOf { causes, depth, breadth: MAX_EFFECTS_OF_ONE }, MAX_EFFECTS).await?;
    story.abridged |= effects.len() >= MAX_EFFECTS as usize;
    load(inquiry, &mut story, effects).await?;
    story.abridged |= has_full_branch(&story);
    for revision in [Some(first), deletion, Some(latest.revision)].into_iter().flatten() {
        trace(inquiry, &mut story, revision).await?;
    }
    if is_pod {
        add_endpoints(inquiry, &mut story, &latest).await?;
    }

    let deletion = deletion.and_then(|revision| story.changes.get(&revision));
    let origin = deletion.and_then(|seen| story.causes(seen).last()).filter(|origin| inquiry.may_see(origin));
    let trouble = diagnose(inquiry);
    let mut nodes = Vec::new();
    let mut culprit = None;
    let mut findings = match &trouble {
        None => findings::about(&latest, deletion, origin, &events(inquiry, &latest).await?),
        Some(trouble) => {
            let mut findings = report::findings(inquiry, trouble).await;
            nodes = report::verdicts(inquiry, trouble, &mut findings).await;
            findings.extend(Some(trouble.advice.clone()).filter(|advice| !advice.is_empty()));
            findings.extend(deletion.map(|deletion| findings::deletion(deletion, origin)));
            culprit = culprit::name(inquiry, trouble, &mut findings).await?;
            findings
        }
    };
    let (steps, hidden) = story.tell(&inquiry.key, |seen| inquiry.may_see(seen));
    if hidden > 0 {
        findings.push(format!("Left out: {} to objects that you may not read.", counted(hidden as i64, "change")));
    }
    let problem = trouble.as_ref().map(survey::problem);
    Ok(Explanation { object: latest.subject(), problem, culprit, findings, nodes, steps, abridged: story.abridged })
}

fn diagnose(inquiry: &Inquiry<'_>) -> Option<Trouble> {
    let scene = inquiry.scene();
    let object = scene.cluster().get(&inquiry.key).filter(|object| scene.shows("get", &object.key))?;
    scene.examining(|examiner| examiner.examine(object))
}

/// Whether a change asked something new of an object, rather than reporting on it or finishing its deletion.
fn is_request(seen: &Seen) -> bool {
    let [before, after] = [&seen.before, &seen.after].map(|object| &object["metadata"]["generation"]);
    let is_marked = !seen.after["metadata"]["deletionTimestamp"].is_null();
    match seen.verb {
        _ if seen.begins_deletion() => true,
        ChangeVerb::Updated if is_marked => false,
        ChangeVerb::Updated if after.is_null() => !summarize(seen).is_report,
        // A Deployment's generation also rises when its controller annotates it.
        ChangeVerb::Updated => before != after && (seen.cause.is_none() || seen.before["spec"] != seen.after["spec"]),
        ChangeVerb::Created | ChangeVerb::Deleted => false,
    }
}

/// Whether some change had as many effects as are read of one, and so perhaps more.
fn has_full_branch(story: &Story) -> bool {
    let mut causes: Vec<Revision> = story.changes.values().filter_map(|seen| seen.cause).collect();
    causes.sort();
    causes.chunk_by(Revision::eq).any(|effects| effects.len() >= MAX_EFFECTS_OF_ONE as usize)
}

async fn follow(inquiry: &Inquiry<'_>, towards: Towards, limit: u32) -> Result<Vec<Revision>, Status> {
    Ok(inquiry.sources.bus.ask(FollowCauses { towards, limit }).await?)
}

async fn load(inquiry: &Inquiry<'_>, story: &mut Story, mut revisions: Vec<Revision>) -> Result<(), Status> {
    revisions.retain(|revision| !story.changes.contains_key(revision));
    revisions.retain(|revision| inquiry.state.past_revision().is_none_or(|moment| *revision <= moment));
    let wanted = revisions.len();
    if wanted > 0 {
        let (found, _) = inquiry.read(EntryFilter::Revisions(revisions), None, wanted).await?;
        story.abridged |= found.len() < wanted;
        story.add(found);
    }
    Ok(())
}

/// Adds what led to a change that the story has.
async fn trace(inquiry: &Inquiry<'_>, story: &mut Story, revision: Revision) -> Result<(), Status> {
    let earliest = story.changes.get(&revision).map(|seen| story.causes(seen).last().unwrap_or(seen));
    let Some(earliest) = earliest.filter(|seen| seen.cause.is_some()) else { return Ok(()) };
    let mut chain = follow(inquiry, Towards::OriginOf(earliest.revision), MAX_CHAIN_LENGTH).await?;
    if let Some(known) = chain.iter().position(|revision| story.changes.contains_key(revision)) {
        chain.truncate(known + 1);
    }
    if chain.len() > NEAREST_CAUSES + FURTHEST_CAUSES {
        chain.drain(NEAREST_CAUSES..chain.len() - FURTHEST_CAUSES);
        story.bridges.insert(chain[NEAREST_CAUSES - 1], chain[NEAREST_CAUSES]);
        story.abridged = true;
    }
    load(inquiry, story, chain).await
}

/// Adds the changes that made a pod an endpoint. One write serves all pods that became ready together, and records
/// only the last of them as its cause; a Service that came later is a cause of its own.
async fn add_endpoints(inquiry: &Inquiry<'_>, story: &mut Story, pod: &Seen) -> Result<(), Status> {
    let address = pod.after["status"]["podIP"].text();
    if address.is_empty() {
        return Ok(());
    }
    let slices = inquiry.state.cluster.all::<EndpointSlice>(Some(&pod.key.namespace));
    let lists_pod =
        |slice: &&Arc<Object>| slice.field(&["endpoints"]).items().iter().any(|it| it["targetRef"]["uid"] == pod.uid());
    for slice in slices.filter(lists_pod).take(MAX_SLICES) {
        let (changes, _) = inquiry.read(EntryFilter::Of(slice.key.clone(), None), None, MAX_SLICE_CHANGES).await?;
        let state = |slice| addresses(slice).get(address).copied();
        let change = changes.iter().find(|seen| state(&seen.before) != state(&seen.after));
        let Some(change) = change.filter(|seen| !story.changes.contains_key(&seen.revision)) else { continue };
        let own = story.changes.range(..change.revision).rfind(|(_, seen)| seen.key == pod.key);
        if let Some((own, _)) = own.filter(|_| change.verb != ChangeVerb::Created) {
            story.bridges.insert(change.revision, *own);
        }
        story.add([change.clone()]);
        trace(inquiry, story, change.revision).await?;
    }
    Ok(())
}

/// The object's Events, newest first, even those that have expired.
async fn events(inquiry: &Inquiry<'_>, object: &Seen) -> Result<Vec<Seen>, Status> {
    let namespace = if object.key.namespace.is_empty() { "default" } else { &object.key.namespace };
    let named = EntryFilter::NamedAfter(Key::of::<Event>(namespace, &object.key.name));
    let (mut events, _) = inquiry.read(named, None, MAX_EVENTS).await?;
    let is_about =
        |event: &Seen| event.verb != ChangeVerb::Deleted && event.after["involvedObject"]["uid"] == object.uid();
    events.retain(|event| is_about(event) && inquiry.may_see(event));
    Ok(events)
}
