//! Lets a plugin register whatever it sends as `:authority`.
//!
//! One that dials the bare path of the socket, as NVIDIA's does, sends that path. It is no URI authority, so `h2` resets
//! the stream. The service has a single method and reads no header, so each block of headers is replaced unread.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::protocol::REGISTER;

const PREFACE_BYTES: u64 = 24;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// Copies a client's HTTP/2 frames until it hangs up.
pub async fn replace(mut client: impl AsyncRead + Unpin, mut server: impl AsyncWrite + Unpin) -> io::Result<()> {
    // In HPACK: `:method: POST` and `:scheme: http` from the static table, and a literal value for its `:path`.
    let block = [&[0x83, 0x86, 0x04, REGISTER.len() as u8], REGISTER.as_bytes()].concat();
    tokio::io::copy(&mut (&mut client).take(PREFACE_BYTES), &mut server).await?;
    loop {
        let mut head = [0; 9];
        client.read_exact(&mut head).await?;
        let [high, middle, low, kind, flags, stream @ ..] = head;
        let mut payload = (&mut client).take(u32::from_be_bytes([0, high, middle, low]).into());
        if kind == HEADERS {
            let head = [0, 0, block.len() as u8, HEADERS, flags & END_STREAM | END_HEADERS];
            server.write_all(&[&head[..], &stream, &block].concat()).await?;
        }
        if matches!(kind, HEADERS | CONTINUATION) {
            tokio::io::copy(&mut payload, &mut tokio::io::sink()).await?;
        } else {
            server.write_all(&head).await?;
            tokio::io::copy(&mut payload, &mut server).await?;
        }
    }
}
