//! Carries a stream's bytes between its caller and the far end.
//!
//! Most protocols pass through as they are. The two that kubectl prefers are unknown to the runtime: WebSocket v5
//! is translated to SPDY, the only other that can close standard input, and the tunnel is unwrapped.

use std::error::Error;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_tungstenite::tungstenite::protocol::Message;
use troupe_bus::websocket;

use super::Pipe;
use super::spdy;

/// In v5, a message on this channel closes the channel that it names.
const CLOSING: u8 = 255;
const CHUNK: usize = 32 << 10;

pub type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub enum StreamRelay {
    Untouched,
    /// With the WebSocket channel and the SPDY stream type of each stream, in the order in which they are opened.
    Channels(Vec<(u8, &'static str)>),
    Tunnel,
}

impl StreamRelay {
    pub async fn run(self, mut caller: Pipe, mut runtime: impl AsyncRead + AsyncWrite + Unpin) -> Fallible<()> {
        let streams = match &self {
            Self::Untouched => return Ok(tokio::io::copy_bidirectional(&mut caller, &mut runtime).await.map(drop)?),
            Self::Channels(streams) => Some(streams),
            Self::Tunnel => None,
        };
        let numbered = || streams.into_iter().flatten().map(|(channel, _)| *channel).zip((1u32..).step_by(2));
        let stream_of = |channel: &u8| numbered().find(|(it, _)| it == channel).map(|(_, stream)| stream);
        runtime.write_all(&spdy::open_streams(streams.into_iter().flatten().map(|(_, kind)| *kind))).await?;
        let (mut to_caller, mut from_caller) = websocket::open(caller).await.split();
        let (from_runtime, mut to_runtime) = tokio::io::split(runtime);

        let inward = async {
            while let Some(message) = from_caller.try_next().await? {
                let message = match message {
                    Message::Binary(bytes) => bytes,
                    // The Python client sends a `str` so.
                    Message::Text(text) => Bytes::from(text),
                    _ => continue,
                };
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
            Ok(websocket::say_goodbye(&mut to_caller).await?)
        };
        tokio::select! {
            ended = inward => ended,
            ended = outward => ended,
        }
    }
}
