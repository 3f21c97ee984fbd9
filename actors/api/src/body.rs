//! The body of every HTTP message that this actor sends.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

pub type HttpBody = UnsyncBoxBody<Bytes, std::io::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> HttpBody {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed(pieces: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static) -> HttpBody {
    StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync()
}

pub enum Gathered {
    Small(Bytes),
    /// All of it, with what has been read put back.
    Large(HttpBody),
}

/// Reads `body` until it ends, or has more than `limit` bytes.
pub async fn gather(body: HttpBody, limit: usize) -> std::io::Result<Gathered> {
    let mut rest = body.into_data_stream();
    let mut read = Vec::new();
    let mut length = 0;
    while let Some(piece) = rest.try_next().await? {
        length += piece.len();
        read.push(piece);
        if length > limit {
            return Ok(Gathered::Large(streamed(stream::iter(read).map(Ok).chain(rest))));
        }
    }
    Ok(Gathered::Small(read.concat().into()))
}
