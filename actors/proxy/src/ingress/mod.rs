//! The built-in Ingress controller. Every node serves every Ingress of our class, and only then holds its ports.

mod backends;
mod certificates;
mod connection;
mod connector;
mod headers;
mod options;
mod proxy;
mod routing;
mod targets;

use std::net::SocketAddr;
use std::sync::Arc;

use http::uri::Scheme;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use troupe_bus::tls;
use troupe_model::Snapshot;
use troupe_model::ingress::{HTTP_PORT, HTTPS_PORT};

pub use self::certificates::{Certificates, KeyPair};
use self::proxy::IngressProxy;
use self::routing::Routing;
use crate::catalog::{ServiceName, SharedCatalog};
use crate::dns::DnsServer;
use crate::error::Error;
use crate::sockets::{self, CLIENT_TIMEOUT};

const MAX_CONNECTIONS: usize = 4096;

#[derive(Clone)]
pub struct IngressServer {
    proxy: Arc<IngressProxy>,
    tls: TlsAcceptor,
    retiring: CancellationToken,
}

impl IngressServer {
    pub fn new(shared_catalog: SharedCatalog, dns: Arc<DnsServer>, retiring: CancellationToken) -> Result<Self, Error> {
        let proxy = Arc::new(IngressProxy::new(shared_catalog, dns)?);
        let tls = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
        let mut tls = tls.with_no_client_auth().with_cert_resolver(proxy.clone());
        tls.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        Ok(Self { proxy, tls: Arc::new(tls).into(), retiring })
    }

    /// Follows the Ingresses of `cluster`, and forgets the certificates that none of them names.
    pub fn route(&self, cluster: &Snapshot) {
        *self.proxy.routing.write() = Routing::of(cluster);
        let named = certificates::named(cluster);
        self.proxy.certificates.write().retain(|secret, _| named.contains(secret));
    }

    pub fn certify(&self, secret: ServiceName, pair: Option<&KeyPair>) {
        match pair.and_then(|pair| pair.certified().ok()) {
            Some(key) => self.proxy.certificates.write().insert(secret, Arc::new(key)),
            None => self.proxy.certificates.write().remove(&secret),
        };
    }

    /// The ports that its Ingresses need.
    pub fn ports(&self) -> Vec<u16> {
        let routing = self.proxy.routing.read();
        let needs = [(HTTP_PORT, routing.has_rules()), (HTTPS_PORT, routing.has_certificates())];
        needs.into_iter().filter_map(|(port, needed)| needed.then_some(port)).collect()
    }

    pub async fn serve(self, listener: TcpListener, port: u16) {
        let serve = |stream, client: SocketAddr| {
            let Self { proxy, tls, retiring } = self.clone();
            async move {
                if port == HTTP_PORT {
                    connection::serve(proxy, stream, client.ip(), Scheme::HTTP, retiring).await;
                } else if let Ok(Ok(stream)) = timeout(CLIENT_TIMEOUT, tls.accept(stream)).await {
                    connection::serve(proxy, stream, client.ip(), Scheme::HTTPS, retiring).await;
                }
            }
        };
        sockets::accept(listener, MAX_CONNECTIONS, self.retiring.clone(), serve).await;
    }
}

#[cfg(test)]
mod tests;
