//! A node's network: Services and NetworkPolicies as nftables rules,  routes to other nodes, DNS and Ingress.
//!
//! All of it outlives this process: the rules and routes live in the kernel, and DNS and Ingress in the [`dataplane`].

mod binary;
mod catalog;
pub mod dataplane;
mod dns;
mod error;
pub mod firewall;
mod forwarder;
mod health;
mod ingress;
mod metrics;
mod netlink;
mod nftables;
mod policy;
mod routes;
mod services;
mod sockets;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use troupe_bus::Runtime;

pub use self::catalog::Catalog;
use self::catalog::SharedCatalog;
pub use self::dns::answer_locally;
pub use self::error::Error;
pub use self::forwarder::Forwarder;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub node_name: String,
    /// The address at which other nodes reach this one.
    pub address: IpAddr,
    pub kubelet_port: u16,
    /// The CIDR of the whole cluster's pods.
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// An address in the service CIDR that only the `kube-dns` Service is given.
    pub cluster_dns: Ipv4Addr,
    pub cluster_domain: String,
    /// Whether pods are on Troupe's own bridge, with addresses from their node's CIDR, and not another plugin's.
    pub own_bridge: bool,
}

/// What each of the proxy's actors starts from.
#[derive(Clone)]
struct ProxyContext {
    runtime: Runtime,
    settings: Arc<Settings>,
    shared_catalog: SharedCatalog,
}

/// `dataplane` is the socket at which [`dataplane::serve`] listens. In the file `enforced` the proxy lists the pods
/// whose policies are in force, for the kubelet. It must not outlast a reboot, since the rules do not.
pub fn start(runtime: &Runtime, settings: Settings, dataplane: PathBuf, enforced: PathBuf) -> Result<(), Error> {
    binary::NFT.locate()?;
    binary::IP.locate()?;
    firewall::start(runtime, &settings);
    let context = ProxyContext {
        runtime: runtime.clone(),
        settings: Arc::new(settings),
        shared_catalog: SharedCatalog::default(),
    };
    runtime.supervisor.spawn("proxy/catalog", context.clone(), catalog::keep);
    runtime
        .supervisor
        .spawn("proxy/services", (context.clone(), enforced), |(context, file)| forwarder::run(context, file));
    runtime.supervisor.spawn("proxy/routes", context.clone(), routes::run);
    runtime
        .supervisor
        .spawn("proxy/dataplane", (context, dataplane), |(context, socket)| dataplane::feed(context, socket));
    Ok(())
}

/// Removes the proxy's table, routes, link and address. Without the programs that make them, there are none.
pub async fn reset() -> Result<(), Error> {
    if binary::NFT.locate().is_ok() {
        forwarder::remove().await?;
    }
    if binary::IP.locate().is_ok() {
        routes::remove().await?;
        dns::remove().await?;
    }
    Ok(())
}

#[cfg(test)]
mod testing;
