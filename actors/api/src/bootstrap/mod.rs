//! Makes the built-in objects that are missing, at each start. Default roles also get the rules that they lack.

mod endpoints;

use std::convert::Infallible;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Service};
use serde_json::Value;
use troupe_bus::Backoff;
use troupe_model::{Snapshot, Status, Timestamp};
use troupe_pipeline::bootstrap;

use crate::api::Api;
use crate::{commands, rotation};

const AT_ONCE: usize = 256;

/// Outwaits a slow or absent store.
pub async fn start(api: &Arc<Api>) -> Result<(), Status> {
    for failures in 1.. {
        match make_all(api).await {
            Ok(()) => break,
            Err(error) if !matches!(error.code, 429 | 503 | 504) => return Err(error),
            Err(error) => tracing::warn!(%error, "waiting to make the built-in objects"),
        }
        tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
    }
    endpoints::start(api);
    api.runtime.supervisor.spawn("api/built-in-objects", api.clone(), keep);
    Ok(())
}

async fn make_all(api: &Api) -> Result<(), Status> {
    let cluster = api.runtime.cache.catch_up().await?;
    ensure(api, &cluster, bootstrap::namespaces()).await?;
    rotation::publish(api).await?;
    ensure(api, &cluster, bootstrap::objects(&api.pipeline, api.advertised().port(), Timestamp::now())?).await
}

/// Puts back what pods and nodes cannot do without, as soon as it is deleted.
async fn keep(api: Arc<Api>) -> Result<Infallible, Status> {
    let mut follower = api.runtime.cache.follow(|resource| resource.is::<Namespace>() || resource.is::<Service>());
    loop {
        let changes = follower.next().await;
        if changes.deltas.iter().any(|delta| delta.after.is_none()) {
            let service = bootstrap::service(&api.pipeline, api.advertised().port());
            ensure(&api, &changes.cluster, [bootstrap::namespaces(), vec![service]].concat()).await?;
        }
    }
}

async fn ensure(api: &Api, cluster: &Snapshot, objects: Vec<Value>) -> Result<(), Status> {
    let creations: Vec<_> =
        bootstrap::missing(cluster, objects).into_iter().map(|action| commands::act(api, action)).collect();
    stream::iter(creations).buffer_unordered(AT_ONCE).try_collect().await
}
