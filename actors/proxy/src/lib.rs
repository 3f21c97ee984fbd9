//! A node's network: Services as nftables rules, routes to other nodes' pods, cluster DNS and Ingress.
//!
//! All of it outlives this process: the rules and routes live in the kernel, and DNS and Ingress in the [`dataplane`].

mod catalog;
pub mod dataplane;
mod dns;
mod error;
pub mod firewall;
mod health;
mod ingress;
mod netlink;
mod program;
mod routes;
mod services;
mod sockets;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use troupe_bus::Stage;

pub use self::catalog::Catalog;
use self::catalog::Directory;
pub use self::error::Error;
pub use self::services::Forwarder;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub node_name: String,
    /// The address at which other nodes reach this one.
    pub address: IpAddr,
    pub kubelet_port: u16,
    /// The range of the whole cluster's pods.
    pub pod_range: Ipv4Net,
    pub service_range: Ipv4Net,
    /// An address in the service range that no Service is given.
    pub cluster_dns: Ipv4Addr,
    pub cluster_domain: String,
}

/// What each of the proxy's actors starts from.
#[derive(Clone)]
struct Context {
    stage: Stage,
    settings: Arc<Settings>,
    directory: Directory,
}

/// `dataplane` is the socket at which [`dataplane::serve`] listens.
pub fn start(stage: &Stage, settings: Settings, dataplane: PathBuf) -> Result<(), Error> {
    program::NFT.locate()?;
    program::IP.locate()?;
    firewall::start(stage, &settings);
    let context = Context { stage: stage.clone(), settings: Arc::new(settings), directory: Directory::default() };
    stage.supervisor.spawn("proxy/catalog", context.clone(), catalog::keep);
    stage.supervisor.spawn("proxy/services", context.clone(), services::run);
    stage.supervisor.spawn("proxy/routes", context.clone(), routes::run);
    stage
        .supervisor
        .spawn("proxy/dataplane", (context, dataplane), |(context, socket)| dataplane::feed(context, socket));
    Ok(())
}

/// Removes the proxy's table, routes, link and address. Without the programs that make them, there are none.
pub async fn reset() -> Result<(), Error> {
    if program::NFT.locate().is_ok() {
        services::remove().await?;
    }
    if program::IP.locate().is_ok() {
        routes::remove().await?;
        dns::remove().await?;
    }
    Ok(())
}

#[cfg(test)]
mod testing;
