//! What people changed lately, and the marks on the time bar.

use std::cmp::Reverse;
use std::time::Duration;

use serde::Serialize;
use smol_str::SmolStr;
use troupe_model::history::{ChangeVerb, EntryFilter, Subject};
use troupe_model::past::{Mark, ReadMarks};
use troupe_model::{Key, Revision, Status, Timestamp};

use crate::inquiry::{Backends, Inquiry, Seen, namespace_of};
use crate::scene::Viewer;
use crate::state::{Scope, revision_at};
use crate::summary::summarize;

const MAX_CHANGES: usize = 12;
const SLOTS: u32 = 240;
const MAX_MARKS: u32 = 1500;
/// Of those who see only some namespaces, each is read apart, up to so many.
const MAX_NAMESPACES: usize = 16;

#[derive(Debug, Serialize)]
pub struct RecentChange {
    pub revision: Revision,
    pub time: Timestamp,
    pub author: String,
    pub verb: ChangeVerb,
    pub object: Subject,
    /// Of an update, the fields that it changed.
    pub summary: String,
}

#[derive(Debug, Serialize)]
pub struct Timeline {
    /// Where the history begins.
    pub begins: Timestamp,
    pub now: Timestamp,
    /// The newest comes first.
    pub marks: Vec<Mark>,
}

/// What the store is asked about, one by one. `None` is the whole cluster.
fn parts(viewer: Viewer, namespace: &str) -> Result<Vec<Option<SmolStr>>, Status> {
    Ok(match viewer.scope(namespace)? {
        Scope::Namespaces(names) if names.len() <= MAX_NAMESPACES => names.into_iter().map(Some).collect(),
        _ => vec![None],
    })
}

/// The last changes that people and their tools asked for, up to a moment. The newest comes first.
pub async fn recent_changes(
    sources: Backends<'_>,
    viewer: Viewer<'_>,
    namespace: &str,
    until: Option<Timestamp>,
) -> Result<Vec<RecentChange>, Status> {
    let parts = parts(viewer, namespace)?;
    let inquiry = Inquiry::about(sources, viewer.present.clone(), viewer.user, Key::default());
    let before = match until {
        Some(time) => Some(revision_at(sources.bus, namespace, time).await?.next()),
        None => None,
    };
    let mut found = Vec::new();
    for part in parts {
        let wanted = part.map_or(EntryFilter::Asked, EntryFilter::AskedIn);
        found.extend(inquiry.search(wanted, before, MAX_CHANGES, Seen::was_asked).await?.0);
    }
    found.sort_by_key(|seen| Reverse(seen.revision));
    Ok(found.iter().take(MAX_CHANGES).map(recent_change).collect())
}

fn recent_change(seen: &Seen) -> RecentChange {
    let verb = if seen.begins_deletion() { ChangeVerb::Deleted } else { seen.verb };
    RecentChange {
        revision: seen.revision,
        time: seen.at,
        author: seen.author.clone(),
        verb,
        object: seen.subject(),
        summary: if verb == ChangeVerb::Updated && !seen.is_partial() { summarize(seen).text } else { String::new() },
    }
}

/// The changes and the failures of the last `span`, in the resources that the user may list.
pub async fn timeline(
    sources: Backends<'_>,
    viewer: Viewer<'_>,
    namespace: &str,
    span: Duration,
) -> Result<Timeline, Status> {
    let inquiry = Inquiry::about(sources, viewer.present.clone(), viewer.user, Key::default());
    let now = sources.env.now();
    let from = now.checked_sub(span).unwrap_or(Timestamp::UNIX_EPOCH);
    let mut timeline = Timeline { begins: now, now, marks: Vec::new() };
    for namespace in parts(viewer, namespace)? {
        let page = sources.bus.ask(ReadMarks { namespace, from, slots: SLOTS, limit: MAX_MARKS }).await?;
        timeline.begins = timeline.begins.min(page.begins);
        for (key, mark) in page.marks {
            let collection = key.resource.key(&key.namespace, "");
            // A right in the whole cluster reaches back without limit, which spares the question.
            if !viewer.may("list", &key.resource.key("", "")) {
                inquiry.learn_beginning(namespace_of(&collection)).await?;
            }
            if inquiry.may_then("list", &collection, mark.revision, mark.time) {
                timeline.marks.push(mark);
            }
        }
    }
    timeline.marks.sort_by_key(|mark| Reverse(mark.revision));
    timeline.marks.truncate(MAX_MARKS as usize);
    Ok(timeline)
}
