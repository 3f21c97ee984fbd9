//! The HTTPS side: everything between a TCP connection and the pipeline or the cache.

mod accept;
mod discovery;
mod gate;
mod openapi;
mod query;
mod reads;
mod respond;
mod route;
mod server;
mod system;
mod tunnel;
mod usage;
mod writes;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub use self::server::start;

pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;
type Request = http::Request<hyper::body::Incoming>;
type Response = http::Response<Body>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// A header as text. One that is missing or not text is `""`.
fn header(headers: &http::HeaderMap, name: http::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
