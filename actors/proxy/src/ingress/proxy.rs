//! Passes one HTTP request to the backend that the Ingresses name for it.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{HOST, LOCATION};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use parking_lot::{Mutex, RwLock};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::Semaphore;

use super::backends::{Backends, Upstream};
use super::headers;
use super::routing::{IngressBackend, Routing};
use super::targets::{self, Target};
use crate::catalog::{ServiceName, SharedCatalog};
use crate::dns::DnsServer;
use crate::netlink;
use crate::policy::Sender;

/// Each may hold a connection to a backend, and one of HTTP/2's connections carries many.
const MAX_REQUESTS: usize = 4096;

type ProxyResponse = Response<BoxBody<Bytes, hyper::Error>>;

/// The client's end of a connection.
pub struct Caller {
    pub address: IpAddr,
    pub scheme: Scheme,
    /// The client's and the backend's side, once the connection is upgraded.
    pub tunnel: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

pub struct IngressProxy {
    pub routing: RwLock<Routing>,
    /// By Secret.
    pub certificates: RwLock<HashMap<ServiceName, Arc<CertifiedKey>>>,
    shared_catalog: SharedCatalog,
    dns: Arc<DnsServer>,
    backends: Backends,
    requests: Arc<Semaphore>,
}

impl IngressProxy {
    pub fn new(shared_catalog: SharedCatalog, dns: Arc<DnsServer>) -> Result<Self, rustls::Error> {
        Ok(Self {
            routing: RwLock::default(),
            certificates: RwLock::default(),
            shared_catalog,
            dns,
            backends: Backends::new()?,
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
        })
    }

    pub async fn answer(&self, request: Request<Incoming>, caller: &Caller) -> ProxyResponse {
        self.route(request, caller).await.unwrap_or_else(plain)
    }

    async fn route(&self, request: Request<Incoming>, caller: &Caller) -> Result<ProxyResponse, StatusCode> {
        let named = || Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok();
        let authority = request.uri().authority().cloned().or_else(named);
        let path = request.uri().path();
        // The backend would resolve `..` to a path that no rule may have exposed.
        let climbs = percent_decode_str(path).decode_utf8_lossy().split('/').any(|segment| segment == "..");
        if climbs || request.method() == Method::CONNECT {
            return Err(StatusCode::BAD_REQUEST);
        }
        let host = authority.as_ref().map_or("", Authority::host);
        let backend = self.routing.read().backend(host, path).cloned().ok_or(StatusCode::NOT_FOUND)?;
        if backend.options.is_closed {
            return Err(StatusCode::FORBIDDEN);
        }
        if caller.scheme == Scheme::HTTP && self.routing.read().redirects(&backend, host, path) {
            return redirect(host, request.uri());
        }
        let permit = self.requests.clone().try_acquire_owned().or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
        let response = self.forward(request, authority, &backend, caller).await?;
        // The request counts until its body is dropped.
        let counted = move |error| {
            let _held = &permit;
            error
        };
        Ok(response.map(|body| body.map_err(counted).boxed()))
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        authority: Option<Authority>,
        backend: &IngressBackend,
        caller: &Caller,
    ) -> Result<Response<Incoming>, StatusCode> {
        let mut upstream = self.upstream(backend).await?;
        let near = hyper::upgrade::on(&mut request);
        let is_grpc = request.version() == Version::HTTP_2 && headers::is_grpc(request.headers());
        let headers = request.headers_mut();
        let upgrades = headers::asks_for_websocket(headers);
        upstream.protocol.http2 = (upstream.protocol.http2 || is_grpc) && !upgrades;
        headers::drop_hop_by_hop(headers, upgrades);
        headers::join_cookies(headers);
        headers::tell_origin(
            headers,
            caller.address,
            &caller.scheme,
            authority.as_ref().map_or("", Authority::as_str),
        )?;
        if upstream.target.sender == Sender::Stranger {
            headers::break_loop(headers)?;
        }
        let host = backend.options.upstream_host.as_ref().and_then(|host| host.parse().ok()).or(authority);
        headers.remove(HOST);
        if !upstream.protocol.http2 {
            let host = HeaderValue::from_str(host.as_ref().map_or("", Authority::as_str));
            headers.insert(HOST, host.or(Err(StatusCode::BAD_REQUEST))?);
        }

        let mut response = self.backends.send(upstream, host, request).await?;
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        match (switches, upgrades) {
            (true, true) => *caller.tunnel.lock() = Some((near, hyper::upgrade::on(&mut response))),
            (true, false) => return Err(StatusCode::BAD_GATEWAY),
            (false, _) => *response.version_mut() = Version::HTTP_11,
        }
        headers::drop_hop_by_hop(response.headers_mut(), switches);
        Ok(response)
    }

    async fn upstream(&self, backend: &IngressBackend) -> Result<Upstream, StatusCode> {
        const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
        let (namespace, name) = &backend.service;
        let catalog = self.shared_catalog.latest().ok_or(UNAVAILABLE)?;
        let service = catalog.get(namespace, name).ok_or(UNAVAILABLE)?;
        let port = targets::tcp_port(service, |port| backend.means(port));
        let (target, server_name) = match service.external_name() {
            None => {
                let address = port.and_then(|port| targets::endpoint(service, port)).ok_or(UNAVAILABLE)?;
                (Target { address, sender: Sender::Ingress }, format!("{name}.{namespace}.svc"))
            }
            Some(external_name) => {
                let number = backend.external_port(port).ok_or(UNAVAILABLE)?;
                let address = self.dns.address_of(&external_name).await.ok_or(UNAVAILABLE)?;
                let own_addresses = netlink::own_addresses().or(Err(UNAVAILABLE))?;
                let target = targets::external(SocketAddrV4::new(address, number), namespace, &catalog, &own_addresses);
                (target?, external_name)
            }
        };
        let server_name = ServerName::try_from(server_name).unwrap_or_else(|_| (*target.address.ip()).into());
        Ok(Upstream { target, protocol: backend.options.protocol(port), server_name })
    }
}

fn plain(status: StatusCode) -> ProxyResponse {
    let mut response = Response::new(Full::from(format!("{status}\n")).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    response
}

/// Unlike 301, this has the client keep its method and body.
fn redirect(host: &str, uri: &Uri) -> Result<ProxyResponse, StatusCode> {
    let location = format!("https://{host}{}", uri.path_and_query().map_or("/", PathAndQuery::as_str));
    let location = HeaderValue::try_from(location).ok().filter(|_| !host.is_empty()).ok_or(StatusCode::BAD_REQUEST)?;
    let mut response = plain(StatusCode::PERMANENT_REDIRECT);
    response.headers_mut().insert(LOCATION, location);
    Ok(response)
}

impl ResolvesServerCert for IngressProxy {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let routing = self.routing.read();
        self.certificates.read().get(routing.certificate(hello.server_name().unwrap_or_default())?).cloned()
    }
}

/// Shows no keys.
impl fmt::Debug for IngressProxy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("IngressProxy").finish_non_exhaustive()
    }
}
