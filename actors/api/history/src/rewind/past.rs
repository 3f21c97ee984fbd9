//! The objects that a rewind covers, as they were.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Event, Namespace, PersistentVolumeClaim};
use troupe_model::history::{ChangeVerb, EntryFilter};
use troupe_model::{Key, Object, Revision, Status};

use crate::inquiry::{Inquiry, Seen};

/// Of the objects that have changed since, with those that controllers own.
const MAX_OBJECTS: usize = 20_000;
/// Of the past versions that a rewind holds in memory.
const MAX_BYTES: usize = 64 << 20;
const PAGE_LENGTH: usize = 500;

/// An object's version at the revision, which is `None` if it had none, or was being deleted.
pub type Past = BTreeMap<Key, Option<Arc<Object>>>;

pub async fn read(inquiry: &Inquiry<'_>, revision: Revision) -> Result<Past, Status> {
    let mut past = own_past(inquiry, revision).await?;
    // A namespace that was not there yet takes its contents with it.
    if inquiry.key.is::<Namespace>() && past.values().all(Option::is_some) {
        past.extend(past_of_contents(inquiry, revision).await?);
    }
    Ok(past)
}

fn version(seen: &Seen) -> Option<Arc<Object>> {
    let object = Object::new(seen.key.clone(), seen.revision, Object::encode(&seen.after));
    (seen.verb != ChangeVerb::Deleted && !object.meta.is_deleting()).then(|| Arc::new(object))
}

async fn own_past(inquiry: &Inquiry<'_>, revision: Revision) -> Result<Past, Status> {
    let key = &inquiry.key;
    if inquiry.cluster.get(key).is_none() {
        let (own, kept_since) = inquiry.own(None, None, 1).await?;
        own.first().ok_or_else(|| inquiry.never_heard_of(kept_since))?;
    }
    let (then, _) = inquiry.read(EntryFilter::Of(key.clone(), None), Some(revision.next()), 1).await?;
    if then.first().is_some_and(|seen| seen.verb != ChangeVerb::Deleted && !inquiry.may_see(seen)) {
        return Err(Status::forbidden(key, "that moment belongs to an earlier namespace of this name"));
    }
    Ok(Past::from([(key.clone(), then.first().and_then(version))]))
}

/// All in the namespace that has changed since.
async fn past_of_contents(inquiry: &Inquiry<'_>, revision: Revision) -> Result<Past, Status> {
    let namespace = &inquiry.key.name;
    let cluster = &inquiry.cluster;
    let live = cluster.resources().flat_map(|resource| cluster.list(resource, Some(namespace)));
    let changed = live.filter(|object| object.revision > revision && keeper(object).is_none());
    let mut past: Past = changed.map(|object| (object.key.clone(), None)).collect();
    let mut before = None;
    let mut count = 0;
    let mut bytes = 0;
    loop {
        let (page, _) = inquiry.read(EntryFilter::AsOf(namespace.clone(), revision), before, PAGE_LENGTH).await?;
        let Some(last) = page.last() else { return Ok(past) };
        before = Some(last.revision);
        count += page.len();
        for seen in &page {
            let then = version(seen);
            if then.as_ref().is_some_and(|then| keeper(then).is_some() && !holds_data(then)) {
                past.remove(&seen.key);
                continue;
            }
            bytes += then.as_ref().map_or(0, |then| then.body().len());
            past.insert(seen.key.clone(), then);
        }
        if count > MAX_OBJECTS || bytes > MAX_BYTES {
            let why = format!("more than {MAX_OBJECTS} objects or {} MiB have changed since then", MAX_BYTES >> 20);
            return Err(Status::too_large(format_args!("{why}. Rewind them one by one")));
        }
    }
}

/// Who keeps the object as it should be, if that is not a person.
pub fn keeper(object: &Object) -> Option<String> {
    let key = &object.key;
    let is_the_clusters = key.is::<Event>()
        || key.is::<Lease>()
        || (key.is::<ConfigMap>() && key.name == "kube-root-ca.crt")
        || (key.is::<Endpoints>() && object.meta.labels.get("endpoints.kubernetes.io/managed-by").is_some());
    let owner = object.meta.controller().map(|owner| format!("{} {}: rewind that", owner.kind, owner.name));
    owner.or_else(|| is_the_clusters.then(|| "the cluster".into()))
}

/// A claim's controller would make it anew, but empty. That is right only for a pod's ephemeral volume.
pub fn holds_data(object: &Object) -> bool {
    object.key.is::<PersistentVolumeClaim>() && object.meta.controller().is_none_or(|owner| owner.kind != "Pod")
}
