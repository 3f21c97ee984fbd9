//! The kubelet's own ports: one with TLS for the API server and monitoring, and one on loopback for health checks.

mod access;
mod cadvisor;
pub mod logs;
mod metrics;
mod page;
mod relay;
mod spdy;
mod stats;
mod streams;
mod tls;

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use troupe_bus::Runtime;
use troupe_bus::metrics::{Endpoint, Metrics};
use troupe_model::storage::{KEPT_VOLUMES_PATH, KeptVolume};
use troupe_model::{Json, Object, Status};

use crate::Settings;
use crate::api::ApiWriter;
use crate::error::{At, Error, Result};
use crate::host::Host;
use crate::metrics::METRICS;
use crate::pod::{WorkerStatus, Workers};
use crate::runtime::ContainerRuntime;
use crate::volumes::kept;

const MAX_CONNECTIONS: usize = 2048;
const SHAKE_HANDS_TIMEOUT: Duration = Duration::from_secs(10);

type Pipe = TokioIo<hyper::upgrade::Upgraded>;
type Request = http::Request<Incoming>;
type Response = http::Response<UnsyncBoxBody<Bytes, std::io::Error>>;
/// A refusal is sent as its code and its plain message.
type HttpResult = Result<Response, Status>;

#[derive(Clone)]
pub struct Listeners {
    secure: Arc<std::net::TcpListener>,
    health: Arc<std::net::TcpListener>,
}

/// What requests are answered from.
pub struct ServerContext {
    pub host: Arc<Host>,
    pub runtime: Arc<dyn ContainerRuntime>,
    pub api: Arc<dyn ApiWriter>,
    pub workers: Arc<Workers>,
}

struct KubeletServer {
    backend: Arc<ServerContext>,
    process_metrics: Metrics,
    rates: stats::Rates,
    streams: streams::Streams,
}

struct QueryPairs(Vec<(String, String)>);

impl Listeners {
    pub fn bind(settings: &Settings) -> Result<Self> {
        let bind = |address: IpAddr, port: u16, setting| {
            let bound =
                std::net::TcpListener::bind((address, port)).and_then(|it| it.set_nonblocking(true).map(|()| it));
            bound.map(Arc::new).map_err(|source| Error::Port { port, setting, source })
        };
        let everywhere =
            if settings.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        Ok(Self {
            secure: bind(everywhere, settings.tuning.port, "port")?,
            health: bind(Ipv4Addr::LOCALHOST.into(), settings.tuning.health_port, "health_port")?,
        })
    }
}

pub async fn serve_health(ports: Listeners) -> Result<()> {
    let health = async |request: Request| match request.uri().path() {
        "/healthz" => Ok(text("ok")),
        _ => Err(Status::no_such_path()),
    };
    accept(&ports.health, |stream| converse(stream, health)).await
}

pub async fn serve(backend: Arc<ServerContext>, actor_runtime: Runtime, ports: Listeners) -> Result<()> {
    let identity = tls::ServingIdentity::obtain(&actor_runtime, &backend.host.settings).await?;
    let process_metrics = actor_runtime.metrics.clone();
    let server =
        Arc::new(KubeletServer { backend, process_metrics, rates: Default::default(), streams: Default::default() });
    let connections = accept(&ports.secure, |stream| {
        let handshake = identity.acceptor().accept(stream);
        let server = server.clone();
        async move {
            let Ok(Ok(stream)) = tokio::time::timeout(SHAKE_HANDS_TIMEOUT, handshake).await else { return };
            let user = access::certified(stream.get_ref().1.peer_certificates());
            let answer = move |request: Request| {
                let server = server.clone();
                let user = user.clone();
                let (head, body) = request.into_parts();
                async move {
                    access::authorize(&server.backend, user.as_ref(), &head).await?;
                    server.route(Request::from_parts(head, body)).await
                }
            };
            converse(stream, answer).await;
        }
    });
    tokio::select! {
        ended = connections => ended,
        never = identity.renew(&actor_runtime, &server.backend.host.settings) => match never {},
    }
}

async fn accept<F>(port: &std::net::TcpListener, handle: impl Fn(TcpStream) -> F) -> Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = port.try_clone().and_then(TcpListener::from_std).at("listening")?;
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(stream.set_nodelay(true).map(|()| connections.spawn(handle(stream)))),
                // Most likely no file can be opened for now. The connections that are open should live on.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn converse<F>(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, answer: impl Fn(Request) -> F)
where
    F: Future<Output = HttpResult>,
{
    let service = hyper::service::service_fn(|request| {
        let answer = answer(request);
        async { Ok::<_, Infallible>(answer.await.unwrap_or_else(refusal)) }
    });
    let connection = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.with_upgrades().await {
        tracing::debug!(%error, "a connection ended badly");
    }
}

impl KubeletServer {
    async fn route(&self, request: Request) -> HttpResult {
        let uri = request.uri().clone();
        let backend = &self.backend;
        let query =
            QueryPairs(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect());
        let path: Vec<_> = uri.path().split('/').filter(|part| !part.is_empty()).collect();
        match path[..] {
            [verb @ ("exec" | "attach"), namespace, pod, container] => {
                let worker_status = self.find(namespace, pod)?.1;
                self.streams.command(backend, request, &query, &worker_status, container, verb == "attach").await
            }
            ["portForward", namespace, pod] => {
                self.streams.port_forward(backend, request, &query, &self.find(namespace, pod)?.1).await
            }
            ["relay", address] => self.streams.dial(backend, request, address).await,
            [KEPT_VOLUMES_PATH] if [Method::GET, Method::DELETE].contains(request.method()) => {
                self.kept_volumes(&query, request.method() == Method::DELETE).await
            }
            _ if request.method() != Method::GET => Err(Status::method_not_allowed("only GET is served at this path")),
            ["containerLogs", namespace, pod, container] => {
                let (pod, worker_status) = self.find(namespace, pod)?;
                let reader = logs::open(backend, &pod, &worker_status, container, &query).await?;
                logs::serve(&self.streams, request, reader)
            }
            ["healthz"] => Ok(text("ok")),
            ["pods"] => Ok(document(&self.pods())),
            ["stats", "summary"] => Ok(document(&self.summary(!query.flag("only_cpu_and_memory")).await?)),
            ["metrics"] => {
                let of_process = self.process_metrics.page(Endpoint::Kubelet).map_err(Status::internal)?;
                Ok(text(metrics::of_kubelet(backend).await.map_err(Status::internal)? + &of_process))
            }
            ["metrics", "cadvisor"] => Ok(text(cadvisor::page(backend).await.map_err(Status::internal)?)),
            ["metrics", "probes"] => Ok(text(METRICS.of_probes().map_err(Status::internal)?)),
            ["metrics", "resource"] => Ok(text(metrics::of_resources(&self.summary(false).await?))),
            _ => Err(Status::no_such_path()),
        }
    }

    /// Lists or erases those of a namespace, or of one claim there, that were deleted `since` a time.
    async fn kept_volumes(&self, query: &QueryPairs, erases: bool) -> HttpResult {
        let namespace: String = query.parsed("namespace")?.unwrap_or_default();
        let claim: Option<String> = query.parsed("claim")?;
        let since = query.parsed("since")?.unwrap_or_default();
        let is_meant = move |kept: &KeptVolume| {
            kept.namespace == namespace && claim.as_ref().is_none_or(|it| *it == kept.claim) && kept.deleted_at >= since
        };
        let host = self.backend.host.clone();
        let work = move || match erases {
            true => kept::erase(&host.settings, is_meant).map(Value::from),
            false => Ok(json!(Vec::from_iter(kept::list(&host.settings)?.into_iter().filter(is_meant)))),
        };
        Ok(document(&crate::host::blocking(work).await.map_err(Status::internal)?))
    }

    /// For a moment there may be two pods of one name. The one that is not stopping is the one that is meant.
    fn find(&self, namespace: &str, name: &str) -> Result<(Arc<Object>, WorkerStatus), Status> {
        let named = self
            .backend
            .workers
            .roster()
            .into_iter()
            .filter(|(pod, _)| pod.key.namespace == namespace && pod.key.name == name);
        let found = named.max_by_key(|(pod, worker_status)| (pod.meta.created, !worker_status.stopping));
        found.ok_or_else(|| Status::new(404, "NotFound", format!("pod {name:?} does not exist")))
    }

    async fn summary(&self, with_storage: bool) -> Result<Value, Status> {
        stats::summary(&self.backend, &self.rates, with_storage).await.map_err(Status::internal)
    }

    fn pods(&self) -> Value {
        let pods = self.backend.workers.roster().into_iter().filter_map(|(object, worker_status)| {
            let mut pod = object.to_value().ok()?;
            pod.set("status", json!(worker_status.status.as_deref()));
            Some(pod)
        });
        json!({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": Vec::from_iter(pods)})
    }
}

impl QueryPairs {
    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    fn flag(&self, name: &str) -> bool {
        self.all(name).any(|value| !matches!(value, "0" | "false" | "False"))
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Status> {
        let parse = |value: &str| value.parse().map_err(|_| Status::bad_request(format!("{name} cannot be {value:?}")));
        self.all(name).next().map(parse).transpose()
    }
}

fn with_type(kind: &'static str, body: UnsyncBoxBody<Bytes, std::io::Error>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
    response
}

fn whole(kind: &'static str, content: impl Into<Bytes>) -> Response {
    with_type(kind, Full::new(content.into()).map_err(|never| match never {}).boxed_unsync())
}

fn text(content: impl Into<Bytes>) -> Response {
    whole("text/plain; charset=utf-8", content)
}

fn document(content: &Value) -> Response {
    whole("application/json", content.to_string())
}

fn refusal(status: Status) -> Response {
    let mut response = text(status.message);
    *response.status_mut() = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}
