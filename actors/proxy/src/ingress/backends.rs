//! The connections to backends, pooled for each way of reaching one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use troupe_bus::tls::Trust;

use super::connector::Connector;
use super::options::BackendProtocol;
use super::targets::Target;

/// Shorter than most servers keep an idle connection, so that one is seldom reused just as it closes.
const KEEP_IDLE: Duration = Duration::from_secs(4);
const MAX_IDLE_PER_ENDPOINT: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Upstream {
    pub target: Target,
    pub protocol: BackendProtocol,
    /// Sent in a TLS handshake.
    pub server_name: ServerName<'static>,
}

type BackendClient = Client<HttpsConnector<Connector>, Incoming>;

pub struct Backends {
    tls: ClientConfig,
    /// Each with the time of its last use. A client's own pool goes by a request's host, which says nothing of the target.
    clients: Mutex<HashMap<Upstream, (BackendClient, Instant)>>,
}

impl Backends {
    pub fn new() -> Result<Self, rustls::Error> {
        Ok(Self { tls: Trust::Anyone.client()?.with_no_client_auth(), clients: Mutex::default() })
    }

    /// Asks `upstream` for `host`, if there is one.
    pub async fn send(
        &self,
        upstream: Upstream,
        host: Option<Authority>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, StatusCode> {
        let Upstream { target: Target { address, .. }, protocol, .. } = upstream;
        // HTTP/1 has the host in a header, so all hosts can share its connections.
        let host = host.filter(|_| protocol.http2);
        let authority = host.map_or_else(|| address.to_string(), |host| host.to_string());
        let uri = Uri::builder()
            .scheme(if protocol.tls { Scheme::HTTPS } else { Scheme::HTTP })
            .authority(authority)
            .path_and_query(request.uri().path_and_query().map_or("/", PathAndQuery::as_str));
        *request.uri_mut() = uri.build().or(Err(StatusCode::BAD_REQUEST))?;
        *request.version_mut() = if protocol.http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        self.client(upstream).request(request).await.map_err(|error| {
            tracing::debug!(%address, ?error, "a backend failed");
            StatusCode::BAD_GATEWAY
        })
    }

    fn client(&self, upstream: Upstream) -> BackendClient {
        let mut clients = self.clients.lock();
        // Sweeping only when the map would grow keeps the cost of a request constant.
        if clients.len() == clients.capacity() && !clients.contains_key(&upstream) {
            clients.retain(|_, (_, used)| used.elapsed() < KEEP_IDLE);
        }
        let (client, used) = clients.entry(upstream).or_insert_with_key(|it| (self.new_client(it), Instant::now()));
        *used = Instant::now();
        client.clone()
    }

    fn new_client(&self, Upstream { target, protocol, server_name }: &Upstream) -> BackendClient {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![if protocol.http2 { b"h2".into() } else { b"http/1.1".into() }];
        let name = Arc::new(FixedServerNameResolver::new(server_name.clone()));
        Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(KEEP_IDLE)
            .pool_max_idle_per_host(MAX_IDLE_PER_ENDPOINT)
            .http2_only(protocol.http2)
            .build(HttpsConnector::new(Connector(*target), tls, false, name))
    }
}
