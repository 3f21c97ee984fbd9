//! The body of every HTTP message that this actor sends.

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub type HttpBody = UnsyncBoxBody<Bytes, std::io::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> HttpBody {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}
