//! The server's side of a WebSocket: its handshake, its limits and its end.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{Sink, SinkExt};
use http::{HeaderMap, HeaderValue, header};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Message, Role, WebSocketConfig};
use troupe_model::Status;

use super::Request;

const GUID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const MAX_MESSAGE_BYTES: usize = 4 << 20;
const READ_BUFFER_BYTES: usize = 32 << 10;
const SAY_GOODBYE_TIMEOUT: Duration = Duration::from_secs(30);

pub type Pipe = TokioIo<Upgraded>;

pub fn is_asked_for(request: &Request) -> bool {
    request.headers().get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// The subprotocols that the caller can speak, its favourite first.
pub fn offered(request: &Request) -> impl Iterator<Item = &str> {
    let lists = request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim).filter(|protocol| !protocol.is_empty())
}

/// The headers that complete the handshake.
pub fn accept(request: &Request, protocol: Option<&str>) -> Result<HeaderMap, Status> {
    let key = request.headers().get(header::SEC_WEBSOCKET_KEY);
    let key = key.ok_or_else(|| Status::bad_request("Sec-WebSocket-Key is missing"))?;
    let proof = STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key.as_bytes(), GUID].concat()));
    let fixed =
        [(header::CONNECTION, "Upgrade"), (header::UPGRADE, "websocket"), (header::SEC_WEBSOCKET_ACCEPT, &proof)];
    let headers = fixed.into_iter().chain(protocol.map(|protocol| (header::SEC_WEBSOCKET_PROTOCOL, protocol)));
    headers.map(|(name, value)| Ok((name, HeaderValue::from_str(value).map_err(Status::internal)?))).collect()
}

pub async fn open(caller: Pipe) -> WebSocketStream<Pipe> {
    let limits = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    WebSocketStream::from_raw_socket(caller, Role::Server, Some(limits)).await
}

/// Says that all has been sent, and then gives the caller time to hang up: closing first could take unread output away.
pub async fn say_goodbye(to_caller: &mut (impl Sink<Message, Error = Error> + Unpin)) -> Result<(), Error> {
    to_caller.send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await?;
    tokio::time::sleep(SAY_GOODBYE_TIMEOUT).await;
    Ok(())
}
