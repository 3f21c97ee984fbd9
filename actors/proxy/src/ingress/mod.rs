//! The built-in Ingress controller. Every node serves every Ingress of our class, and only then holds its ports.

mod certificates;
mod gateway;
mod routing;

use std::sync::Arc;

use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use troupe_bus::tls;
use troupe_model::Snapshot;

pub use self::certificates::{Certificates, KeyPair};
use self::gateway::Gateway;
use self::routing::Routing;
use crate::catalog::{Directory, Name};
use crate::error::Error;
use crate::sockets::{self, CLIENT_PATIENCE};

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;
const MOST_CONNECTIONS: usize = 4096;

#[derive(Clone)]
pub struct Server {
    gateway: Arc<Gateway>,
    tls: TlsAcceptor,
    retiring: CancellationToken,
}

impl Server {
    pub fn new(directory: Directory, retiring: CancellationToken) -> Result<Self, Error> {
        let gateway = Arc::new(Gateway::new(directory, retiring.clone()));
        let tls = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
        let tls = tls.with_no_client_auth().with_cert_resolver(gateway.clone());
        Ok(Self { gateway, tls: Arc::new(tls).into(), retiring })
    }

    /// Follows the Ingresses of `cluster`, and forgets the certificates that none of them names.
    pub fn route(&self, cluster: &Snapshot) {
        *self.gateway.routing.write() = Routing::of(cluster);
        let named = certificates::named(cluster);
        self.gateway.certificates.write().retain(|secret, _| named.contains(secret));
    }

    pub fn certify(&self, secret: Name, pair: Option<&KeyPair>) {
        match pair.and_then(|pair| pair.certified().ok()) {
            Some(key) => self.gateway.certificates.write().insert(secret, Arc::new(key)),
            None => self.gateway.certificates.write().remove(&secret),
        };
    }

    /// The ports that its Ingresses need.
    pub fn ports(&self) -> Vec<u16> {
        let routing = self.gateway.routing.read();
        let needs = [(HTTP_PORT, routing.has_rules()), (HTTPS_PORT, routing.has_certificates())];
        needs.into_iter().filter_map(|(port, needed)| needed.then_some(port)).collect()
    }

    pub async fn serve(self, listener: TcpListener, port: u16) {
        let serve = |stream, client| {
            let Self { gateway, tls, .. } = self.clone();
            async move {
                if port == HTTP_PORT {
                    gateway.serve(stream, client, "http").await;
                } else if let Ok(Ok(stream)) = timeout(CLIENT_PATIENCE, tls.accept(stream)).await {
                    gateway.serve(stream, client, "https").await;
                }
            }
        };
        sockets::accept(listener, MOST_CONNECTIONS, self.retiring.clone(), serve).await;
    }
}

#[cfg(test)]
mod tests;
