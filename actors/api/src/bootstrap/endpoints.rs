//! Makes the `kubernetes` Service lead to every api actor that is alive.
//!
//! Each holds a lease named after its address, and keeps that address listed. Each also asks for the leases of the
//! others, which it gets only when their holder is gone, and then strikes the address out.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Endpoints;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Value, json};
use troupe_bus::{Client, Follower};
use troupe_model::network::SERVICE_NAME_LABEL;
use troupe_model::store::Fence;
use troupe_model::{Action, Json, Key, Snapshot, Status, Verb};

use crate::api::Api;

const NAMESPACE: &str = "default";
const NAME: &str = "kubernetes";

pub fn start(api: &Arc<Api>) {
    // The API refuses a loopback address there, which no pod could reach anyway.
    if !api.advertised().ip().is_loopback() {
        api.runtime.supervisor.spawn("api/endpoints", api.clone(), |api| async move {
            let own = lease(api.advertised());
            tokio::select! {
                failed = api.runtime.leases.hold(&own, |fence| stay_listed(&api, fence)) => failed,
                failed = strike_out_the_dead(&api) => failed,
            }
        });
    }
}

fn lease(address: SocketAddr) -> String {
    format!("api/{address}")
}

fn follow(api: &Api) -> Follower {
    api.runtime.cache.follow(|resource| resource.is::<Endpoints>() || resource.is::<EndpointSlice>())
}

/// The cluster, once one of the Service's own objects has changed.
async fn changed(follower: &mut Follower) -> Snapshot {
    loop {
        let changes = follower.next().await;
        if changes.deltas.iter().any(|delta| delta.key.namespace == NAMESPACE && delta.key.name == NAME) {
            return changes.cluster;
        }
    }
}

async fn stay_listed(api: &Api, fence: Fence) -> Result<Infallible, Status> {
    let mut follower = follow(api);
    let mut cluster = follower.next().await.cluster;
    loop {
        let mut addresses = listed(&cluster);
        addresses.insert(api.advertised());
        publish(api, &fence, &cluster, &addresses).await?;
        cluster = changed(&mut follower).await;
    }
}

async fn strike_out_the_dead(api: &Api) -> Result<Infallible, Status> {
    let mut follower = follow(api);
    let mut cluster = follower.next().await.cluster;
    loop {
        let strike_out = |address: SocketAddr| async move {
            let term = |fence| async move {
                let cluster = api.runtime.cache.snapshot().await;
                let mut addresses = listed(&cluster);
                addresses.remove(&address);
                publish(api, &fence, &cluster, &addresses).await
            };
            api.runtime.leases.hold(&lease(address), term).await
        };
        let others = listed(&cluster).into_iter().filter(|address| *address != api.advertised());
        let mut vigils: FuturesUnordered<_> = others.map(strike_out).collect();
        cluster = loop {
            tokio::select! {
                cluster = changed(&mut follower) => break cluster,
                Some(struck) = vigils.next() => struck?,
            }
        };
    }
}

fn listed(cluster: &Snapshot) -> BTreeSet<SocketAddr> {
    let subsets = cluster.find::<Endpoints>(NAMESPACE, NAME).map(|found| found.field(&["subsets"])).unwrap_or_default();
    let addresses = subsets.items().iter().flat_map(|subset| {
        let port = u16::try_from(subset["ports"][0]["port"].integer()).ok();
        subset["addresses"]
            .items()
            .iter()
            .filter_map(move |at| Some(SocketAddr::new(at["ip"].text().parse().ok()?, port?)))
    });
    addresses.collect()
}

/// A write that loses a race needs no retry, since the winner's write wakes every api actor.
async fn publish(api: &Api, fence: &Fence, cluster: &Snapshot, addresses: &BTreeSet<SocketAddr>) -> Result<(), Status> {
    let client = Client::new(&api.runtime, "api", Some(fence.clone()));
    for (key, object) in objects(addresses) {
        let action = match cluster.get(&key) {
            Some(found) => Action::on(found, Verb::Replace(object)),
            None => Action::create(key, object),
        };
        match client.send(action, None).await {
            Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// A slice has one port for all of its addresses, so it leaves out those with another port than the first.
fn objects(addresses: &BTreeSet<SocketAddr>) -> Vec<(Key, Value)> {
    let Some(first) = addresses.first() else { return Vec::new() };
    let ports = |port: u16| json!([{"name": "https", "port": port}]);
    let on = |port: u16| addresses.iter().filter(move |address| address.port() == port).map(SocketAddr::ip);
    let subset =
        |port| json!({"addresses": on(port).map(|ip| json!({"ip": ip})).collect::<Value>(), "ports": ports(port)});
    let endpoints = json!({
        "metadata": {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
        "subsets": addresses.iter().map(SocketAddr::port).collect::<BTreeSet<_>>().into_iter().map(subset).collect::<Value>(),
    });
    let alike = on(first.port()).filter(|ip| ip.is_ipv4() == first.is_ipv4());
    let slice = json!({
        "metadata": {"labels": {SERVICE_NAME_LABEL: NAME}},
        "addressType": if first.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": alike.map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}})).collect::<Value>(),
        "ports": ports(first.port()),
    });
    vec![(Key::of::<Endpoints>(NAMESPACE, NAME), endpoints), (Key::of::<EndpointSlice>(NAMESPACE, NAME), slice)]
}
