//! The HTTPS side: everything between a TCP connection and the pipeline or the cache.

mod accept;
mod aggregated;
mod caller;
mod certificate;
mod connections;
mod discovery;
mod gzip;
mod handler_chain;
mod history;
mod links;
mod logins;
mod openapi;
mod parameters;
mod query;
mod reads;
mod respond;
mod route;
mod server;
mod stalled;
mod system;
mod tunnel;
mod usage;
mod views;
mod websocket;
mod writes;

pub use self::server::start;
use crate::body::{HttpBody, whole};
use crate::request_body::RequestBody;

type Request = http::Request<RequestBody>;
type Response = http::Response<HttpBody>;

/// A header as text. One that is missing or not text is `""`.
fn header(headers: &http::HeaderMap, name: http::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
