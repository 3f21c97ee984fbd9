//! `exec`, `attach` and `port-forward`, which the runtime serves on loopback, and plain connections to pods for an API
//! server that has no route to them. The kubelet connects each caller to the far end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use troupe_bus::websocket;
use troupe_model::Status;

use super::Pipe;
use super::ServerContext;
use super::relay::{Fallible, StreamRelay};
use super::{HttpResult, QueryPairs, Request, Response, text};
use crate::http_client;
use crate::pod::WorkerStatus;
use crate::runtime::{Door, cri};

const CHANNELS_V5: &str = "v5.channel.k8s.io";
const CHANNELS_V4: &str = "v4.channel.k8s.io";
const TUNNEL: &str = "SPDY/3.1+portforward.k8s.io";
const PORT_FORWARD: &str = "portforward.k8s.io";
const STREAM_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
const MAX_STREAMS: usize = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Streams(Arc<Semaphore>);

impl Default for Streams {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_STREAMS)))
    }
}

impl Streams {
    pub async fn command(
        &self,
        backend: &ServerContext,
        request: Request,
        query: &QueryPairs,
        pod: &WorkerStatus,
        container: &str,
        attach: bool,
    ) -> HttpResult {
        let instance = pod.observed.latest(container).filter(|instance| instance.is_running());
        let instance = instance.ok_or_else(|| Status::internal(format!("container not found ({container:?})")))?;
        let [stdin, stdout, tty] = ["input", "output", "tty"].map(|name| query.flag(name));
        let container_id = instance.id.clone();
        let stderr = query.flag("error") && !tty;
        if !(stdin || stdout || stderr) {
            return Err(Status::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
        }
        let cmd = query.all("command").map(str::to_owned).collect();
        let door = match attach {
            true => Door::Attach(cri::AttachRequest { container_id, stdin, stdout, stderr, tty }),
            false => Door::Exec(cri::ExecRequest { container_id, cmd, stdin, stdout, stderr, tty }),
        };
        let streams = [
            (true, (3, "error")),
            (stdin, (0, "stdin")),
            (stdout, (1, "stdout")),
            (stderr, (2, "stderr")),
            (tty, (4, "resize")),
        ];
        let streams = streams.into_iter().filter_map(|(wanted, stream)| wanted.then_some(stream)).collect();
        let relay = if offers(&request, CHANNELS_V5) { StreamRelay::Channels(streams) } else { StreamRelay::Untouched };
        self.connect(backend, request, door, relay).await
    }

    pub async fn port_forward(
        &self,
        backend: &ServerContext,
        request: Request,
        query: &QueryPairs,
        pod: &WorkerStatus,
    ) -> HttpResult {
        let sandbox = pod.observed.live_sandbox().ok_or_else(|| Status::internal("the pod has no running sandbox"))?;
        let parse = |port: &str| {
            port.parse::<u16>().map(i32::from).map_err(|_| Status::bad_request(format!("{port:?} is not a port")))
        };
        let port = query.all("port").flat_map(|ports| ports.split(',')).map(parse).collect::<Result<_, _>>()?;
        let door = Door::PortForward(cri::PortForwardRequest { pod_sandbox_id: sandbox.id.clone(), port });
        let relay = if offers(&request, TUNNEL) { StreamRelay::Tunnel } else { StreamRelay::Untouched };
        self.connect(backend, request, door, relay).await
    }

    /// Connects to `address`, which must be that of a pod on this node.
    pub async fn dial(&self, backend: &ServerContext, request: Request, address: &str) -> HttpResult {
        let address: SocketAddr =
            address.parse().map_err(|_| Status::bad_request(format!("{address:?} is not IP:PORT")))?;
        let permit = self.admit(&request)?;
        let ip = address.ip().to_string();
        if !backend
            .workers
            .roster()
            .iter()
            .any(|(_, pod)| pod.observed.live_sandbox().is_some_and(|it| it.addresses.contains(&ip)))
        {
            return Err(Status::new(403, "Forbidden", format!("no pod on this node has the address {ip}")));
        }
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        let stream = connected.unwrap_or_else(|late| Err(late.into())).and_then(|it| it.set_nodelay(true).map(|()| it));
        let stream = stream.map_err(|error| Status::new(502, "BadGateway", format!("dial tcp {address}: {error}")))?;
        Ok(switch(request, permit, upgrade("tcp", []), |caller| StreamRelay::Untouched.run(caller, stream)))
    }

    pub fn admit(&self, request: &Request) -> Result<OwnedSemaphorePermit, Status> {
        if !request.headers().contains_key(header::UPGRADE) {
            return Err(Status::bad_request("Upgrade request required"));
        }
        let busy = |_| Status::too_many_requests(format!("this node has {MAX_STREAMS} streams open"));
        self.0.clone().try_acquire_owned().map_err(busy)
    }

    async fn connect(&self, backend: &ServerContext, request: Request, door: Door, relay: StreamRelay) -> HttpResult {
        let permit = self.admit(&request)?;
        let (method, headers, accepted) = match &relay {
            StreamRelay::Untouched => (request.method().clone(), request.headers().clone(), None),
            StreamRelay::Channels(_) => {
                (Method::POST, ask_for_spdy(CHANNELS_V4), Some(websocket::accept(&request, Some(CHANNELS_V5))?))
            }
            StreamRelay::Tunnel => {
                (Method::POST, ask_for_spdy(PORT_FORWARD), Some(websocket::accept(&request, Some(TUNNEL))?))
            }
        };
        let url = backend.runtime.open(door).await.map_err(|status| Status::internal(status.message()))?;
        let (theirs, runtime) = enter(&url, method, headers).await.map_err(Status::bad_request)?;
        Ok(switch(request, permit, accepted.unwrap_or(theirs), |caller| relay.run(caller, runtime)))
    }
}

/// The answer that upgrades the caller's connection, which then goes to `serve`.
pub fn switch<F: Future<Output = Fallible<()>> + Send>(
    request: Request,
    permit: OwnedSemaphorePermit,
    headers: HeaderMap,
    serve: impl FnOnce(Pipe) -> F + Send + 'static,
) -> Response {
    tokio::spawn(async move {
        let ended = async {
            let caller = hyper::upgrade::on(request).await?;
            serve(TokioIo::new(caller)).await
        };
        if let Err(error) = ended.await {
            tracing::debug!(%error, "a stream ended badly");
        }
        drop(permit);
    });
    let mut response = text("");
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    *response.headers_mut() = headers;
    response
}

fn offers(request: &Request, protocol: &str) -> bool {
    websocket::offered(request).any(|offered| offered == protocol)
}

fn upgrade(to: &'static str, protocol: impl IntoIterator<Item = (HeaderName, &'static str)>) -> HeaderMap {
    let headers = [(header::CONNECTION, "Upgrade"), (header::UPGRADE, to)];
    headers.into_iter().chain(protocol).map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
}

fn ask_for_spdy(protocol: &'static str) -> HeaderMap {
    upgrade("SPDY/3.1", [(STREAM_PROTOCOL, protocol)])
}

/// Opens the stream that the runtime has at `url`.
async fn enter(url: &str, method: Method, mut headers: HeaderMap) -> Fallible<(HeaderMap, Pipe)> {
    let url: Uri = url.parse()?;
    let authority = url.authority().ok_or("the runtime's stream has no address")?.as_str();
    headers.remove(header::AUTHORIZATION);
    headers.insert(header::HOST, authority.parse()?);
    let mut request = http::Request::builder().method(method).uri(url.path()).body(Empty::new())?;
    *request.headers_mut() = headers;
    let stream = TcpStream::connect(authority).await?;
    stream.set_nodelay(true)?;
    let response = http_client::send(stream, request, futures::future::ok).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(format!("the container runtime refused the stream: {}", response.status()).into());
    }
    Ok((response.headers().clone(), TokioIo::new(hyper::upgrade::on(response).await?)))
}
