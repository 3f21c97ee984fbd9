//! The calls that the API makes itself: to kubelets, webhooks, and the pods and Services that it proxies.

mod dialer;
pub mod kubelets;
pub mod webhook;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use troupe_bus::Cache;
use troupe_bus::tls::Trust;

use troupe_model::network::SERVICE_NAME_LABEL;
use troupe_model::{Key, Snapshot, Status};
use troupe_pki::KeyError;

use self::dialer::Dialer;
use self::kubelets::Kubelets;
use crate::body::HttpBody;
use crate::keyring::Keyring;

/// The name under which the API calls aggregated API servers.
pub const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
const MAX_WEBHOOK_CLIENTS: usize = 256;

pub type HttpClient = hyper_util::client::legacy::Client<HttpsConnector<Dialer>, HttpBody>;

pub struct Outbound {
    pub kubelets: Arc<Kubelets>,
    /// For proxying to pods, whose certificates nobody vouches for. It carries no credentials.
    pub pods: HttpClient,
    /// By the bundle that is trusted and the name that is expected.
    webhooks: Mutex<HashMap<(Vec<u8>, String), HttpClient>>,
    dialer: Dialer,
}

impl Outbound {
    pub fn new(keyring: Arc<Keyring>, cache: Cache, own_address: IpAddr) -> Result<Self, KeyError> {
        let kubelets = Arc::new(Kubelets::new(keyring));
        let dialer = Dialer::reaching_pods(cache, own_address, kubelets.clone());
        let pods = client(dialer.clone(), Trust::Anyone.client()?.with_no_client_auth(), None);
        Ok(Self { kubelets, pods, webhooks: Mutex::default(), dialer })
    }

    /// A client that expects `name` at whatever address it is sent to, and trusts `bundle` or else this host's roots.
    pub fn trusting(&self, bundle: Vec<u8>, name: String) -> Result<HttpClient, KeyError> {
        let mut clients = self.webhooks.lock();
        let key = (bundle, name);
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let name = ServerName::try_from(key.1.clone()).map_err(KeyError::unreadable)?;
        let tls = Trust::bundle(&key.0)?.client()?.with_no_client_auth();
        if clients.len() >= MAX_WEBHOOK_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(key).or_insert(client(self.dialer.clone(), tls, Some(name))).clone())
    }

    /// A client with its own connections, that expects `name` at whatever address it is sent to.
    pub fn expecting(&self, name: ServerName<'static>, tls: ClientConfig) -> HttpClient {
        client(self.dialer.clone(), tls, Some(name))
    }
}

fn client(dialer: Dialer, tls: ClientConfig, name: Option<ServerName<'static>>) -> HttpClient {
    let mut connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = name {
        connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    builder
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(32)
        .build(connector.enable_http1().wrap_connector(dialer))
}

/// An error with all of its causes: hyper's own message is only "client error".
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// `host:port` of one ready endpoint of a Service. Its ClusterIP is not used, because only nodes have rules for that.
///
/// `port` is the number or name of one of the Service's ports, or empty for the first.
pub fn endpoint(cluster: &Snapshot, key: &Key, port: &str) -> Result<String, Status> {
    let spec = cluster.get(key).ok_or_else(|| Status::not_found(key))?.decoded::<Service>()?.spec.as_ref();
    if let Some(host) = spec.and_then(|spec| spec.external_name.as_ref()) {
        return Ok(format!("{host}:{port}"));
    }
    let mut ports = spec.into_iter().flat_map(|spec| spec.ports.iter().flatten());
    let found =
        ports.find(|found| port.is_empty() || found.port.to_string() == port || found.name.as_deref() == Some(port));
    let found = found
        .ok_or_else(|| Status::unavailable(format_args!("no service port {port} found for service {:?}", key.name)))?;
    let mut ready = Vec::new();
    for slice in cluster.all::<EndpointSlice>(Some(&key.namespace)) {
        if slice.meta.labels.get(SERVICE_NAME_LABEL) != Some(&key.name) {
            continue;
        }
        let slice = slice.decoded::<EndpointSlice>()?;
        let same_name =
            |name: &Option<String>| name.as_deref().unwrap_or_default() == found.name.as_deref().unwrap_or_default();
        let number = slice
            .ports
            .iter()
            .flatten()
            .find(|port| same_name(&port.name))
            .and_then(|port| u16::try_from(port.port?).ok());
        let serving = slice
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.conditions.as_ref().is_none_or(|state| state.ready != Some(false)));
        ready.extend(
            serving.filter_map(|endpoint| Some(SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, number?))),
        );
    }
    let none = || Status::unavailable(format_args!("no endpoints available for service {:?}", key.name));
    ready.choose(&mut rand::rng()).map(SocketAddr::to_string).ok_or_else(none)
}
