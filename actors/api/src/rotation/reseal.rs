//! Writes Secrets again that are stored under an earlier key, or with less sealed than is now.

use std::convert::Infallible;
use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use troupe_model::{Action, Object, Snapshot, Status, Typed};

use crate::api::Api;
use crate::commands;

const AT_ONCE: usize = 16;

/// Sees to what an earlier release or an interrupted rotation left, and to what an actor that was behind has written.
pub async fn keep_sealed(api: Arc<Api>) -> Result<Infallible, Status> {
    let mut follower = api.runtime.cache.follow(|resource| resource.is::<Secret>());
    loop {
        let changes = follower.next().await;
        reseal(&api, &changes.cluster, changes.deltas.into_iter().filter_map(|delta| delta.after).collect()).await?;
    }
}

pub async fn all(api: &Api) -> Result<(), Status> {
    let cluster = api.runtime.cache.catch_up().await?;
    reseal(api, &cluster, cluster.all::<Secret>(None).cloned().collect()).await
}

/// One that is refused, as by a webhook, does not hold up the others.
async fn reseal(api: &Api, cluster: &Snapshot, secrets: Vec<Arc<Object>>) -> Result<(), Status> {
    api.keyring.catch_up(cluster).await?;
    let served = &api.pipeline.registry.find(cluster, &Secret::RESOURCE, None)?;
    let rewrite = |secret: Arc<Object>| async move {
        if !served.is_outdated(api, &secret) {
            return Ok(());
        }
        match commands::act(api, Action::patch(&secret, json!({}))).await {
            Err(error) if !error.is_not_found() => {
                Err(Status { message: format!("{} cannot be sealed again: {}", secret.key, error.message), ..error })
            }
            _ => Ok(()),
        }
    };
    let outcomes = stream::iter(secrets).map(rewrite).buffer_unordered(AT_ONCE);
    outcomes.fold(Ok(()), |first, next| std::future::ready(first.and(next))).await
}
