//! The api actor: HTTPS, and the I/O around the pipeline that every write takes, whether a user or an actor asks for it.
//!
//! It keeps nothing of its own. It reads from the process's cache and commits through the store, so any number of
//! api actors can serve side by side.

mod aggregation;
mod api;
mod authn;
mod backends;
mod body;
mod bootstrap;
mod commands;
mod documents;
mod env;
mod http;
mod keyring;
mod limits;
mod metrics;
mod nodes;
mod oidc;
mod outbound;
mod problems;
mod read;
mod request_body;
mod rotation;
mod settings;
mod turnstiles;
mod uploads;
mod write;

use std::net::SocketAddr;
use std::sync::Arc;

use ipnet::Ipv4Net;
use troupe_bus::{BusError, Runtime};
use troupe_model::Status;
use troupe_pipeline::{Env, Pipeline};
use troupe_pki::KeyError;

use crate::api::Api;
pub use crate::keyring::KeyFiles;
use crate::keyring::{Keyring, KeyringError};
pub use crate::limits::Limits;
pub use crate::oidc::OidcSettings;
pub use crate::settings::Settings;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: std::io::Error },
    #[error("the service CIDR {0} is too small; use one of at least 16 addresses")]
    ServiceCidr(Ipv4Net),
    #[error(transparent)]
    Keys(#[from] KeyError),
    #[error(transparent)]
    Keyring(#[from] KeyringError),
    #[error("OIDC cannot be set up: {0}")]
    Oidc(#[from] oidc::SettingsError),
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error("the built-in objects cannot be made: {0}")]
    Bootstrap(Status),
}

/// Waits for a store, loads or makes the cluster's keys and built-in objects, and serves until the runtime stops.
///
/// It gives its pipeline and that one's world, with which writes can be tried on a copy of the cluster.
pub async fn start(runtime: &Runtime, settings: Settings) -> Result<(Arc<Pipeline>, Arc<dyn Env + Send>), Error> {
    if settings.service_cidr.prefix_len() > 28 {
        return Err(Error::ServiceCidr(settings.service_cidr));
    }
    let address = settings.listen;
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|source| Error::Listen { address, source })?;
    let oidc = settings.oidc.clone().map(oidc::Provider::new).transpose()?;
    let keyring = Keyring::open(&runtime.bus, settings.key_files.clone()).await?;
    let api = Arc::new(Api::new(runtime.clone(), settings, keyring.into(), oidc)?);
    bootstrap::start(&api).await.map_err(Error::Bootstrap)?;
    commands::start(&api);
    aggregation::start(&api);
    nodes::start(&api).await?;
    http::start(&api, listener)?;
    api.write_kubeconfig()?;
    rotation::start(&api);
    problems::start(&api);
    Ok((api.pipeline.clone(), api))
}
