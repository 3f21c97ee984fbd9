//! Passes HTTP requests, and the connections that they upgrade, to the endpoints of Services.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, FORWARDED, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::Client;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::{Mutex, RwLock};
use percent_encoding::percent_decode_str;
use rand::seq::IndexedRandom;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::connector::Connector;
use super::routing::{IngressBackend, Routing};
use crate::catalog::{ServiceName, SharedCatalog, protocol_of};
use crate::services::usable;
use crate::sockets;

/// Shorter than most servers keep an idle connection, so that one is seldom reused just as it closes.
const KEEP_IDLE: Duration = Duration::from_secs(4);
const MAX_IDLE_PER_ENDPOINT: usize = 32;

type ProxyBody = Either<Incoming, Full<Bytes>>;
/// The client's and the backend's side of an upgraded connection.
type Tunnel = Mutex<Option<(OnUpgrade, OnUpgrade)>>;

pub struct IngressProxy {
    pub routing: RwLock<Routing>,
    /// By Secret.
    pub certificates: RwLock<HashMap<ServiceName, Arc<CertifiedKey>>>,
    shared_catalog: SharedCatalog,
    client: Client<Connector, Incoming>,
    retiring: CancellationToken,
}

impl IngressProxy {
    pub fn new(shared_catalog: SharedCatalog, retiring: CancellationToken) -> Self {
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(KEEP_IDLE)
            .pool_max_idle_per_host(MAX_IDLE_PER_ENDPOINT)
            .build(Connector);
        Self { routing: RwLock::default(), certificates: RwLock::default(), shared_catalog, client, retiring }
    }

    /// Serves one client's connection to its end.
    pub async fn serve<S>(&self, stream: S, client: SocketAddr, scheme: &'static str)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let tunnel = Tunnel::default();
        let respond = service_fn(|request| async {
            let mut response = self.forward(request, client, scheme, &tunnel).await.unwrap_or_else(refusal);
            // Unlike closing an idle connection, this cannot cross a request that is on its way.
            if self.retiring.is_cancelled() {
                response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let served = sockets::http_server().serve_connection(TokioIo::new(stream), respond).with_upgrades().await;
        if let Err(error) = served {
            return tracing::debug!(%client, %error, "a connection failed");
        }
        if let Some((near, far)) = tunnel.into_inner()
            && let Ok((near, far)) = tokio::try_join!(near, far)
            && let Err(error) = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await
        {
            tracing::debug!(%client, %error, "an upgraded connection failed");
        }
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        client: SocketAddr,
        scheme: &'static str,
        tunnel: &Tunnel,
    ) -> Result<Response<ProxyBody>, StatusCode> {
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
        if backend.is_closed {
            return Err(StatusCode::FORBIDDEN);
        }
        let endpoint = self.pick(&backend).ok_or(StatusCode::SERVICE_UNAVAILABLE)?;

        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        *request.uri_mut() = Uri::try_from(format!("http://{endpoint}{target}")).or(Err(StatusCode::BAD_REQUEST))?;
        *request.version_mut() = Version::HTTP_11;
        let near = hyper::upgrade::on(&mut request);
        let headers = request.headers_mut();
        // After any other upgrade, such as to HTTP/2, further requests would reach the backend past the rules.
        let upgrades = headers.get(UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        drop_hop_headers(headers, upgrades);
        // This is the first proxy on the way, so what a client says about earlier ones is not to be trusted.
        headers.remove(FORWARDED);
        let client = client.ip().to_string();
        let authority = authority.as_ref().map_or("", Authority::as_str);
        let told = [
            ("host", authority),
            ("x-forwarded-host", authority),
            ("x-forwarded-proto", scheme),
            ("x-forwarded-for", &client),
            ("x-real-ip", &client),
        ];
        for (name, value) in told {
            headers.insert(name, HeaderValue::from_str(value).or(Err(StatusCode::BAD_REQUEST))?);
        }

        let mut response = self.client.request(request).await.map_err(|error| {
            tracing::debug!(%endpoint, ?error, "a backend failed");
            StatusCode::BAD_GATEWAY
        })?;
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        match (switches, upgrades) {
            (true, true) => *tunnel.lock() = Some((near, hyper::upgrade::on(&mut response))),
            (true, false) => return Err(StatusCode::BAD_GATEWAY),
            (false, _) => *response.version_mut() = Version::HTTP_11,
        }
        drop_hop_headers(response.headers_mut(), switches);
        Ok(response.map(Either::Left))
    }

    fn pick(&self, backend: &IngressBackend) -> Option<SocketAddrV4> {
        let catalog = self.shared_catalog.latest()?;
        let entry = catalog.get(&backend.service.0, &backend.service.1)?;
        let port = entry.ports().find(|port| backend.means(port) && protocol_of(port) == "TCP")?;
        let endpoints: Vec<_> = entry.endpoints().filter(|endpoint| endpoint.target(port).is_some()).collect();
        usable(endpoints.iter()).choose(&mut rand::rng())?.target(port)
    }
}

fn refusal(status: StatusCode) -> Response<ProxyBody> {
    let mut response = Response::new(Either::Right(format!("{status}\n").into()));
    *response.status_mut() = status;
    response
}

/// Removes the headers that are about one connection only, apart from those of a websocket's handshake.
fn drop_hop_headers(headers: &mut HeaderMap, websocket: bool) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> = listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    let fixed = [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE];
    let others = ["keep-alive", "proxy-connection", "proxy-authorization"];
    for name in listed.iter().map(String::as_str).chain(fixed.iter().map(|name| name.as_str())).chain(others) {
        headers.remove(name);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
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
