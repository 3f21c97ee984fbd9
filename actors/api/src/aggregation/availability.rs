//! Probes each backend, keeps what it says of itself, and writes its APIService's `Available` condition.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use troupe_bus::{Backoff, Client, Follower};
use troupe_model::network::SERVICE_NAME_LABEL;
use troupe_model::{Action, Condition, Delta, Key, Object, Resource, Snapshot, Status, Timestamp};

use crate::api::Api;
use crate::backends::discovery::Resources;
use crate::backends::{AVAILABLE, ApiService, Backend, BackendClient, Findings};
use crate::outbound;

const PERIOD: Duration = Duration::from_secs(10);
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: PERIOD };
/// Each goes to an endpoint chosen afresh, so that one bad replica seldom takes the whole group away.
const ATTEMPTS: usize = 3;

/// Runs one [`watch`] for each backend.
pub async fn keep_probing(api: Arc<Api>) -> Result<Infallible, Status> {
    let mut follower = api.runtime.cache.follow(Resource::is::<APIService>);
    let mut watched: HashMap<Backend, AbortHandle> = HashMap::new();
    let mut watches = FuturesUnordered::new();
    loop {
        let changes = tokio::select! {
            changes = follower.next() => changes,
            Some(_) = watches.next() => continue,
        };
        let backends: HashSet<_> = ApiService::all(&changes.cluster).into_iter().map(|it| it.backend).collect();
        watched.extract_if(|backend, _| !backends.contains(backend)).for_each(|(_, watch)| watch.abort());
        api.backends.forget_all_but(&backends);
        for backend in backends {
            watched.entry(backend).or_insert_with_key(|backend| {
                let (watch, handle) = abortable(watch(&api, backend.clone()));
                watches.push(watch);
                handle
            });
        }
        let changed = changes.deltas.iter().filter_map(|delta| delta.after.as_ref());
        for local in changed.filter(|object| ApiService::of(object).is_none()) {
            let available = Condition::new(AVAILABLE, true, "Local", "Local APIServices are always available");
            report(&api, local, &available).await?;
        }
    }
}

/// A change of the condition does not wake it, or two api actors that disagree would write without rest.
async fn watch(api: &Api, backend: Backend) -> Infallible {
    let mut follower = api
        .runtime
        .cache
        .follow(|resource| resource.is::<APIService>() || resource.is::<Service>() || resource.is::<EndpointSlice>());
    let key = ApiService::key(&backend.group, &backend.version);
    let mut failures: u32 = 0;
    follower.next().await;
    loop {
        let available = probe(api, &backend).await;
        let cluster = api.runtime.cache.snapshot().await;
        let object = cluster.get(&key).filter(|it| ApiService::of(it).is_some_and(|it| it.backend == backend));
        let mut is_settled = available.status == "True";
        if let Some(object) = object {
            is_settled &= report(api, object, &available).await.is_ok_and(|was_right| was_right);
        }
        failures = if is_settled { 0 } else { failures.saturating_add(1) };
        tokio::select! {
            () = tokio::time::sleep(if is_settled { PERIOD } else { RETRY.after(failures) }) => {}
            () = moved(&mut follower, &key, &backend.service) => failures = 0,
        }
    }
}

/// Waits until the Service or its endpoints change, or the APIService is made anew.
async fn moved(follower: &mut Follower, api_service: &Key, service: &Key) {
    let is_slice = |slice: &Arc<Object>| {
        slice.key.namespace == service.namespace && slice.meta.labels.get(SERVICE_NAME_LABEL) == Some(&service.name)
    };
    let matters = |delta: &Delta| match (&delta.before, &delta.after) {
        (Some(before), Some(after)) if delta.key == *api_service => before.meta.uid != after.meta.uid,
        _ => delta.key == *service || delta.sides().any(is_slice),
    };
    while !follower.next().await.deltas.iter().any(matters) {}
}

/// The findings are kept before the condition is written, so whoever sees `Available` finds the group in discovery.
async fn probe(api: &Api, backend: &Backend) -> Condition {
    let cluster = api.runtime.cache.snapshot().await;
    let known = api.backends.findings(backend).unwrap_or_default();
    let (findings, available) = match check(api, &cluster, backend).await {
        Ok((client, resources)) => {
            let openapi = known.openapi.refreshed(&client, backend).await;
            let findings = Findings { has_passed: true, resources: resources.into(), openapi };
            (findings, Condition::new(AVAILABLE, true, "Passed", "all checks passed"))
        }
        Err(unavailable) => (Findings { has_passed: false, ..Findings::clone(&known) }, unavailable),
    };
    api.backends.record(backend.clone(), findings);
    available
}

async fn check(api: &Api, cluster: &Snapshot, backend: &Backend) -> Result<(BackendClient, Resources), Condition> {
    let Backend { service, port, .. } = backend;
    if let Err(error) = outbound::endpoint(cluster, service, &port.to_string()) {
        let Key { namespace, name, .. } = service;
        return Err(match error.is_not_found() {
            true => Condition::new(
                AVAILABLE,
                false,
                "ServiceNotFound",
                format!("service/{name} in {namespace:?} is not present"),
            ),
            false => Condition::new(AVAILABLE, false, "MissingEndpoints", format!("in {namespace:?}: {error}")),
        });
    }
    let discover = async || {
        let client = api.backends.client(cluster, backend)?;
        let resources = Resources::read(client.get(&backend.path()).await?)?;
        Ok::<_, Status>((client, resources))
    };
    let mut outcome = discover().await;
    for _ in 1..ATTEMPTS {
        if outcome.is_err() {
            outcome = discover().await;
        }
    }
    outcome.map_err(|error| {
        let message = format!("failing or missing response from {}: {error}", backend.path());
        Condition::new(AVAILABLE, false, "FailedDiscoveryCheck", message)
    })
}

/// Says whether the APIService had that condition already.
async fn report(api: &Api, api_service: &Object, available: &Condition) -> Result<bool, Status> {
    let before = api_service.field(&["status"]);
    let mut after = before.clone();
    available.set_in(&mut after, Timestamp::now());
    let Some(action) = Action::set_status(api_service, &before, &after) else { return Ok(true) };
    match Client::new(&api.runtime, "api", None).send(action, None).await {
        Err(error) if !error.is_conflict() && !error.is_not_found() => Err(error),
        _ => Ok(false),
    }
}
