//! What browsers need, since they can neither stream an answer nor set a header: watches over a WebSocket, and a token
//! among its subprotocols.

use base64::prelude::*;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt, future};
use http::header::{AUTHORIZATION, CONTENT_TYPE, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec, LinesCodec};
use tokio_util::io::StreamReader;
use troupe_bus::websocket;
use troupe_model::Status;

use super::{Request, Response, header, whole};

const BEARER: &str = "base64url.bearer.authorization.k8s.io.";

/// Moves a token to the header in which it usually is, so that it is not passed on as a subprotocol.
pub fn lift_token(request: &mut Request) -> Result<(), Status> {
    if !websocket::is_asked_for(request) {
        return Ok(());
    }
    let (tokens, others): (Vec<_>, Vec<_>) = websocket::offered(request).partition(|it| it.starts_with(BEARER));
    let token = match tokens[..] {
        [] => return Ok(()),
        [only] => BASE64_URL_SAFE_NO_PAD.decode(&only[BEARER.len()..]).map_err(|_| Status::unauthorized())?,
        _ => return Err(Status::unauthorized()),
    };
    if others.is_empty() {
        return Err(Status::bad_request("a subprotocol is needed beside the token, since that one is not sent back"));
    }
    let values = [[b"Bearer ", &token[..]].concat(), others.join(", ").into()];
    for (name, value) in [AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL].into_iter().zip(values) {
        request.headers_mut().insert(name, HeaderValue::from_bytes(&value).map_err(|_| Status::unauthorized())?);
    }
    Ok(())
}

/// A watch's request for a WebSocket.
pub struct WatchSocket {
    handshake: HeaderMap,
    upgrade: OnUpgrade,
}

impl WatchSocket {
    pub fn asked_for(request: &mut Request) -> Result<Option<Self>, Status> {
        if !websocket::is_asked_for(request) {
            return Ok(None);
        }
        let handshake = websocket::accept(request, websocket::offered(request).next())?;
        Ok(Some(Self { handshake, upgrade: hyper::upgrade::on(request) }))
    }

    /// Sends each event of `watch` as one message, until either side ends or the caller is `revoked`.
    pub fn carry(self, watch: Response, revoked: impl Future<Output = ()> + Send + 'static) -> Response {
        let Self { handshake, upgrade } = self;
        let mut events = messages(watch);
        tokio::spawn(async move {
            let Ok(caller) = upgrade.await else { return };
            let (mut to_caller, from_caller) = websocket::open(TokioIo::new(caller)).await.split();
            let send = async {
                to_caller.send_all(&mut events).await?;
                websocket::say_goodbye(&mut to_caller).await
            };
            tokio::select! {
                _ = send => {}
                // Reading is also what answers its pings.
                _ = from_caller.try_for_each(|_| future::ok(())) => {}
                () = revoked => {}
            }
        });
        let mut response = Response::new(whole(""));
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *response.headers_mut() = handshake;
        response
    }
}

fn messages(watch: Response) -> BoxStream<'static, Result<Message, Error>> {
    let is_json = header(watch.headers(), CONTENT_TYPE) == "application/json";
    let bytes = StreamReader::new(watch.into_body().into_data_stream());
    if is_json {
        let lines = FramedRead::new(bytes, LinesCodec::new()).map_ok(|line| Message::text(line + "\n"));
        return lines.map_err(|error| std::io::Error::other(error).into()).boxed();
    }
    FramedRead::new(bytes, LengthDelimitedCodec::new()).map_ok(Message::binary).err_into().boxed()
}
