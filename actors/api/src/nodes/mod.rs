//! Hosts that have joined: how they get credentials, and the requests that they may make over the bus.

pub mod join;
mod relay;
mod view;

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Endpoints, Node};
use troupe_bus::{BusError, NodeRpc};
use troupe_model::command::Command;
use troupe_model::node::NodeId;
use troupe_model::pki::{ReadCa, SignNodeCertificate};
use troupe_model::store::{Origin, ReadHead, StoreError};
use troupe_model::{Json, Object, Snapshot, Status};

use self::relay::ViewRelay;
use crate::api::Api;
use crate::commands::{self, MAX_WAITING};
use troupe_model::user::NODE_PREFIX;

/// Without Troupe's accounts nothing would confine a node, so none is served.
pub async fn start(api: &Arc<Api>) -> Result<(), BusError> {
    let bus = &api.runtime.bus;
    let actors = &api.runtime.supervisor;
    actors.serve(bus, MAX_WAITING, api.clone(), |api, request| async move { join::mint_token(&api, &request) });
    let Some(accounts) = bus.accounts() else { return Ok(()) };
    let node_rpc = NodeRpc::open(accounts).await?;
    let relay = Arc::new(ViewRelay::new(api.clone(), node_rpc.server.clone()));
    node_rpc.serve(actors, MAX_WAITING, relay, |relay, node, request| async move { relay.read(&node, request).await });
    node_rpc.serve(actors, MAX_WAITING, api.clone(), |api, node, Command { origin, action }| async move {
        api.decide(|cluster| require_member(cluster, &node)).await?;
        let origin = Origin {
            author: format!("{NODE_PREFIX}{}", node.name).into(),
            impersonator: None,
            cause: origin.cause,
            fence: None,
        };
        commands::carry_out(&api, Command { origin, action }).await
    });
    node_rpc.serve(actors, MAX_WAITING, api.clone(), |api, _, ReadHead| async move {
        Ok::<_, StoreError>(api.runtime.cache.catch_up().await?.revision())
    });
    node_rpc.serve(actors, MAX_WAITING, api.clone(), |api, _, ReadCa| async move {
        Ok(api.keyring.get().ca.bundle().into())
    });
    node_rpc.serve(actors, MAX_WAITING, api.clone(), |api, node, request: SignNodeCertificate| async move {
        api.decide(|cluster| require_member(cluster, &node)).await?;
        let request = SignNodeCertificate { node: node.name.into(), ..request };
        refuse_api_names(&api, &api.runtime.cache.snapshot().await, &request.node, &request.addresses)?;
        commands::sign_node_certificate(&api, &request)
    });
    Ok(())
}

/// Credentials count for as long as the very Node that they were issued for exists.
pub fn require_member(cluster: &Snapshot, node: &NodeId) -> Result<Arc<Object>, Status> {
    match cluster.find::<Node>("", &node.name) {
        Some(found) if found.meta.uid == node.uid => Ok(found.clone()),
        _ => Err(Status::new(401, "Unauthorized", format_args!("the Node {:?} has been deleted", node.name))),
    }
}

/// One CA vouches for the API and for kubelets, so a node with the API's name or address could pose as it.
fn refuse_api_names(api: &Api, cluster: &Snapshot, name: &str, addresses: &[IpAddr]) -> Result<(), Status> {
    let replicas = cluster.find::<Endpoints>("default", "kubernetes").map(|found| found.field(&["subsets"]));
    let replicas = replicas.iter().flat_map(Json::items).flat_map(|subset| subset["addresses"].items());
    let reserved: Vec<IpAddr> = (replicas.filter_map(|address| address["ip"].text().parse().ok()))
        .chain([api.settings.advertise, api.settings.listen.ip(), api.pipeline.service_address().into()])
        .collect();
    let taken = if ["localhost", "kubernetes", &api.settings.host_name].contains(&name)
        || name.starts_with("kubernetes.default")
    {
        format!("the name {name:?} is the API server's: choose another with TROUPE_NODE_NAME")
    } else if let Some(address) = addresses.iter().find(|address| address.is_loopback() || reserved.contains(address)) {
        format!("the address {address} is the API server's: choose another with TROUPE_ADVERTISE")
    } else {
        return Ok(());
    };
    Err(Status::new(403, "Forbidden", taken))
}
