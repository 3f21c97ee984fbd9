//! Which revision a rewind goes back to.

use k8s_openapi::api::core::v1::Namespace;
use troupe_model::history::EntryFilter;
use troupe_model::rewind::{Moment, ResolveMoment};
use troupe_model::store::StoreError;
use troupe_model::{Json, Revision, Status};

use crate::asked::REWINDING_TO;
use crate::inquiry::{Inquiry, Seen};

pub async fn resolve(inquiry: &Inquiry<'_>, moment: Option<Moment>) -> Result<Revision, Status> {
    let key = &inquiry.key;
    let moment = match moment {
        Some(moment) => moment,
        None => Moment::Revision(before_last_change(inquiry).await?),
    };
    let namespace = if key.is::<Namespace>() { key.name.clone() } else { key.namespace.clone() };
    let head = inquiry.cluster.revision();
    match inquiry.sources.bus.ask(ResolveMoment { namespace, moment }).await {
        Ok(revision) if revision > head && matches!(moment, Moment::Revision(_)) => {
            Err(Status::bad_request(format_args!("there is no revision {revision} yet: the latest is {head}")))
        }
        Err(StoreError::Compacted { oldest, .. }) => {
            Err(Status::expired(format_args!("the history goes back only to revision {oldest}")))
        }
        answer => Ok(answer?),
    }
}

async fn before_last_change(inquiry: &Inquiry<'_>) -> Result<Revision, Status> {
    let key = &inquiry.key;
    let live = inquiry.cluster.get(key).filter(|object| !object.meta.is_deleting());
    let unfinished = live.map(|object| object.field(&["metadata", "annotations", REWINDING_TO]));
    if let Some(revision) = unfinished.filter(|_| key.is::<Namespace>()).and_then(|it| Revision::parse(it.text())) {
        return Ok(revision);
    }
    // A deletion counts even if a controller made it, as the garbage collector does.
    let counts = |seen: &Seen| if live.is_some() { seen.was_asked() } else { seen.begins_deletion() };
    let mut last = inquiry.search(EntryFilter::Of(key.clone(), None), None, 1, counts).await?.0.pop();
    if key.is::<Namespace>() && live.is_some() {
        let inside = inquiry.search(EntryFilter::AskedIn(key.name.clone()), None, 1, Seen::was_asked).await?.0.pop();
        last = last.into_iter().chain(inside).max_by_key(|seen| seen.revision);
    }
    let Some(last) = last else {
        let why = format!("the history has no change that was asked of {} {:?}", key.resource, key.name);
        return Err(Status::new(404, "NotFound", format_args!("{why}. Name a moment with --to or --revision")));
    };
    // The writes of one rewind have its first as their cause, and are undone together.
    let first = last.cause.filter(|_| key.is::<Namespace>() && live.is_some()).unwrap_or(last.revision);
    Ok(Revision(first.0 - 1))
}
