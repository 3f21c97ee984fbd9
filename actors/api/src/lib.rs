//! The api actor: HTTPS, and the one pipeline that every write takes, whether a user or an actor asks for it.
//!
//! It keeps nothing of its own. It reads from the process's cache and commits through the store, so any number of
//! api actors can serve side by side.

mod admission;
mod api;
mod auth;
mod bootstrap;
mod commands;
mod http;
mod keys;
mod limits;
mod metrics;
mod nodes;
mod outbound;
mod past;
mod pipeline;
mod read;
mod registry;
mod signer;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use troupe_bus::{BusError, Stage};
use troupe_model::Status;

use crate::api::Api;
pub use crate::keys::KeyError;
use crate::keys::Keys;
pub use crate::keys::root::RootKeys;
pub use crate::limits::Limits;

#[derive(Clone)]
pub struct Settings {
    pub listen: SocketAddr,
    /// The address at which other hosts reach this one.
    pub advertise: IpAddr,
    /// The address that the administrator's kubeconfig names.
    pub admin_address: IpAddr,
    pub host_name: String,
    /// See [`RootKeys`]. Every api actor of a cluster needs the same.
    pub root_keys: Vec<[u8; 32]>,
    pub pod_range: Ipv4Net,
    pub service_range: Ipv4Net,
    pub cluster_domain: String,
    /// Of a joined node's certificate.
    pub node_credential_lifetime: Duration,
    pub limits: Limits,
}

pub struct Started {
    pub admin_kubeconfig: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: std::io::Error },
    #[error("the service range {0} is too small; use one of at least 16 addresses")]
    ServiceRange(Ipv4Net),
    #[error(transparent)]
    Keys(#[from] KeyError),
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error("the built-in objects cannot be made: {0}")]
    Bootstrap(Status),
}

/// Waits for a store, loads or makes the cluster's keys and built-in objects, and serves until the stage stops.
pub async fn start(stage: &Stage, settings: Settings) -> Result<Started, Error> {
    if settings.service_range.prefix_len() > 28 {
        return Err(Error::ServiceRange(settings.service_range));
    }
    let address = settings.listen;
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|source| Error::Listen { address, source })?;
    let keys = Keys::load(&stage.bus, &settings.root_keys).await?;
    let api = Arc::new(Api::new(stage.clone(), settings, keys)?);
    bootstrap::start(&api).await.map_err(Error::Bootstrap)?;
    commands::start(&api);
    nodes::start(&api).await?;
    registry::naming::start(stage);
    signer::start(&api);
    http::start(&api, listener)?;
    Ok(Started { admin_kubeconfig: api.admin_kubeconfig()? })
}
