//! `exec`, `attach` and `port-forward`. The runtime serves them on loopback, and the kubelet connects callers to it.
//!
//! Most protocols pass through as they are. The two that kubectl prefers are unknown to the runtime: WebSocket v5
//! is translated to SPDY, the only other that can close standard input, and the tunnel is unwrapped.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{SinkExt, StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use http_body_util::Empty;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Message, Role, WebSocketConfig, frame::coding::CloseCode};
use troupe_model::Status;

use super::{Answer, Query, Request, spdy, text};
use crate::http_client;
use crate::kubelet::Kubelet;
use crate::pod::Shown;
use crate::runtime::{Door, cri};

const CHANNELS_V5: &str = "v5.channel.k8s.io";
const CHANNELS_V4: &str = "v4.channel.k8s.io";
const TUNNEL: &str = "SPDY/3.1+portforward.k8s.io";
const PORT_FORWARD: &str = "portforward.k8s.io";
const STREAM_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
const WEBSOCKET_GUID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
/// In v5, a message on this channel closes the channel that it names.
const CLOSING: u8 = 255;
const MOST_STREAMS: usize = 1024;
const LARGEST_MESSAGE: usize = 4 << 20;
const CHUNK: usize = 32 << 10;
const TO_SAY_GOODBYE: Duration = Duration::from_secs(30);

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;
type Pipe = TokioIo<Upgraded>;

pub struct Streams(Arc<Semaphore>);

/// What is done between the caller and the runtime.
enum Relay {
    Untouched,
    /// With the WebSocket channel and the SPDY stream type of each stream, in the order in which they are opened.
    Channels(Vec<(u8, &'static str)>),
    Tunnel,
}

impl Default for Streams {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MOST_STREAMS)))
    }
}

impl Streams {
    pub async fn command(
        &self,
        kubelet: &Kubelet,
        request: Request,
        query: &Query,
        pod: &Shown,
        container: &str,
        attach: bool,
    ) -> Answer {
        let run = pod.observed.latest(container).filter(|run| run.is_running());
        let run = run.ok_or_else(|| Status::internal(format!("container not found ({container:?})")))?;
        let [stdin, stdout, tty] = ["input", "output", "tty"].map(|name| query.flag(name));
        let (container_id, stderr) = (run.id.clone(), query.flag("error") && !tty);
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
        let relay = if offers(&request, CHANNELS_V5) { Relay::Channels(streams) } else { Relay::Untouched };
        self.connect(kubelet, request, door, relay).await
    }

    pub async fn port_forward(&self, kubelet: &Kubelet, request: Request, query: &Query, pod: &Shown) -> Answer {
        let sandbox = pod.observed.live_sandbox().ok_or_else(|| Status::internal("the pod has no running sandbox"))?;
        let parse = |port: &str| {
            port.parse::<u16>().map(i32::from).map_err(|_| Status::bad_request(format!("{port:?} is not a port")))
        };
        let port = query.all("port").flat_map(|ports| ports.split(',')).map(parse).collect::<Result<_, _>>()?;
        let door = Door::PortForward(cri::PortForwardRequest { pod_sandbox_id: sandbox.id.clone(), port });
        let relay = if offers(&request, TUNNEL) { Relay::Tunnel } else { Relay::Untouched };
        self.connect(kubelet, request, door, relay).await
    }

    async fn connect(&self, kubelet: &Kubelet, request: Request, door: Door, relay: Relay) -> Answer {
        if !request.headers().contains_key(header::UPGRADE) {
            return Err(Status::bad_request("Upgrade request required"));
        }
        let busy = |_| Status::too_many_requests(format!("this node has {MOST_STREAMS} streams open"));
        let permit = self.0.clone().try_acquire_owned().map_err(busy)?;
        let (method, headers, accepted) = match &relay {
            Relay::Untouched => (request.method().clone(), request.headers().clone(), None),
            Relay::Channels(_) => (Method::POST, ask_for_spdy(CHANNELS_V4), Some(accept(&request, CHANNELS_V5)?)),
            Relay::Tunnel => (Method::POST, ask_for_spdy(PORT_FORWARD), Some(accept(&request, TUNNEL)?)),
        };
        let url = kubelet.runtime.open(door).await.map_err(|status| Status::internal(status.message()))?;
        let (theirs, runtime) = dial(&url, method, headers).await.map_err(Status::bad_request)?;
        tokio::spawn(async move {
            let ended = async { relay.run(TokioIo::new(hyper::upgrade::on(request).await?), runtime).await };
            if let Err(error) = ended.await {
                tracing::debug!(%error, "a stream ended badly");
            }
            drop(permit);
        });
        let mut response = text("");
        (*response.status_mut(), *response.headers_mut()) =
            (StatusCode::SWITCHING_PROTOCOLS, accepted.unwrap_or(theirs));
        Ok(response)
    }
}

fn offers(request: &Request, protocol: &str) -> bool {
    let lists = request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|offered| offered.trim() == protocol)
}

fn upgrade(to: &'static str, naming: HeaderName, protocol: &'static str) -> HeaderMap {
    let headers = [(header::CONNECTION, "Upgrade"), (header::UPGRADE, to), (naming, protocol)];
    headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
}

fn ask_for_spdy(protocol: &'static str) -> HeaderMap {
    upgrade("SPDY/3.1", STREAM_PROTOCOL, protocol)
}

/// The headers that complete a WebSocket's handshake.
fn accept(request: &Request, protocol: &'static str) -> Result<HeaderMap, Status> {
    let key = request
        .headers()
        .get(header::SEC_WEBSOCKET_KEY)
        .ok_or_else(|| Status::bad_request("Sec-WebSocket-Key is missing"))?;
    let proof = STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key.as_bytes(), WEBSOCKET_GUID].concat()));
    let mut headers = upgrade("websocket", header::SEC_WEBSOCKET_PROTOCOL, protocol);
    headers.insert(header::SEC_WEBSOCKET_ACCEPT, proof.try_into().map_err(Status::internal)?);
    Ok(headers)
}

async fn dial(url: &str, method: Method, mut headers: HeaderMap) -> Fallible<(HeaderMap, Pipe)> {
    let url: Uri = url.parse()?;
    let authority = url.authority().ok_or("the runtime's stream has no address")?.as_str();
    headers.remove(header::AUTHORIZATION);
    headers.insert(header::HOST, authority.parse()?);
    let mut request = http::Request::builder().method(method).uri(url.path()).body(Empty::new())?;
    *request.headers_mut() = headers;
    let stream = TcpStream::connect(authority).await?;
    stream.set_nodelay(true)?;
    let response = http_client::send(stream, request).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(format!("the container runtime refused the stream: {}", response.status()).into());
    }
    Ok((response.headers().clone(), TokioIo::new(hyper::upgrade::on(response).await?)))
}

impl Relay {
    async fn run(&self, mut caller: Pipe, mut runtime: Pipe) -> Fallible<()> {
        let streams = match self {
            Self::Untouched => return Ok(tokio::io::copy_bidirectional(&mut caller, &mut runtime).await.map(drop)?),
            Self::Channels(streams) => Some(streams),
            Self::Tunnel => None,
        };
        let numbered = || streams.into_iter().flatten().map(|(channel, _)| *channel).zip((1u32..).step_by(2));
        let stream_of = |channel: &u8| numbered().find(|(it, _)| it == channel).map(|(_, stream)| stream);
        runtime.write_all(&spdy::open_streams(streams.into_iter().flatten().map(|(_, kind)| *kind))).await?;
        let limits = WebSocketConfig::default()
            .read_buffer_size(CHUNK)
            .max_message_size(Some(LARGEST_MESSAGE))
            .max_frame_size(Some(LARGEST_MESSAGE));
        let (mut to_caller, mut from_caller) =
            WebSocketStream::from_raw_socket(caller, Role::Server, Some(limits)).await.split();
        let (from_runtime, mut to_runtime) = tokio::io::split(runtime);

        let inward = async {
            while let Some(message) = from_caller.try_next().await? {
                let Message::Binary(message) = message else { continue };
                let bytes = match &message[..] {
                    whole if streams.is_none() => Some(whole.to_vec()),
                    [CLOSING, channel] => stream_of(channel).map(spdy::close),
                    [channel, content @ ..] => stream_of(channel).map(|stream| spdy::data(stream, content)),
                    [] => None,
                };
                // A command may end with input unread, and its output and exit code are still to be delivered.
                let _ = to_runtime.write_all(&bytes.unwrap_or_default()).await;
            }
            Fallible::Ok(())
        };
        let outward = async {
            let mut from_runtime = BufReader::with_capacity(CHUNK, from_runtime);
            loop {
                let mut message = Vec::new();
                if streams.is_none() {
                    message.reserve(CHUNK);
                    if !from_runtime.read_buf(&mut message).await.is_ok_and(|length| length > 0) {
                        break;
                    }
                } else {
                    let Ok((stream, content)) = spdy::read_data(&mut from_runtime).await else { break };
                    let Some((channel, _)) = numbered().find(|(_, it)| *it == stream && !content.is_empty()) else {
                        continue;
                    };
                    message = [&[channel], &content[..]].concat();
                }
                to_caller.send(Message::binary(message)).await?;
            }
            to_caller.send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await?;
            // Closing the socket before the caller does could take unread output with it.
            tokio::time::sleep(TO_SAY_GOODBYE).await;
            Ok(())
        };
        tokio::select! {
            ended = inward => ended,
            ended = outward => ended,
        }
    }
}
