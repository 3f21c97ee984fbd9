//! Erases an object's past values, and what is kept for rewinding it.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use troupe_bus::stream;
use troupe_model::rewind::{Forget, ForgetScope};
use troupe_model::{Revision, Status};
use troupe_pipeline::auth::Access;

use crate::inquiry::Inquiry;
use crate::{accesses, kubelets};

/// Says how many versions and volumes it has erased. That it was done, and by whom, goes on record first.
pub async fn forget(inquiry: &Inquiry<'_>) -> Result<i64, Status> {
    let Inquiry { sources, user, cluster, key, .. } = inquiry;
    for verb in ["update", "delete"] {
        sources.pipeline.authorizer(cluster).require(user, Access::to(verb, key, ""))?;
    }
    let (own, kept_since) = inquiry.own(None, None, 1).await?;
    if own.is_empty() {
        return Err(inquiry.never_heard_of(kept_since));
    }
    accesses::record(sources.bus, user, "forget", key.clone(), String::new()).await?;
    let since = inquiry.reach("delete");
    let is_namespace = key.is::<Namespace>();
    let mut erased = erase_values(inquiry, ForgetScope::Object(key.clone()), since).await?;
    if is_namespace {
        erased += erase_values(inquiry, ForgetScope::Contents(key.name.clone()), since).await?;
    }
    stream::purge(sources.bus).await.map_err(Status::unavailable)?;
    let (namespace, claim) = if is_namespace { (&key.name, None) } else { (&key.namespace, Some(key.name.as_str())) };
    if is_namespace || key.is::<PersistentVolumeClaim>() {
        let own = cluster.find::<Namespace>("", namespace).filter(|_| since > Revision::default());
        erased += kubelets::erase(inquiry, namespace, claim, own.map(|it| it.meta.created).unwrap_or_default()).await?;
    }
    Ok(erased)
}

/// From the history and the log. It stops at the present, which writers might otherwise keep ahead of it.
async fn erase_values(inquiry: &Inquiry<'_>, scope: ForgetScope, mut since: Revision) -> Result<i64, Status> {
    let mut erased = 0;
    while since <= inquiry.cluster.revision()
        && let Some(forgotten) = inquiry.sources.bus.ask(Forget { scope: scope.clone(), since }).await?
    {
        erased += forgotten.versions;
        since = forgotten.reached.next();
    }
    Ok(erased)
}
