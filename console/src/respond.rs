//! Builds responses.

use std::error::Error;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderName};
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use serde_json::Value;
use troupe_model::Status;

type BodyError = Box<dyn Error + Send + Sync>;
pub type Response = http::Response<UnsyncBoxBody<Bytes, BodyError>>;

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain; charset=utf-8";

/// With Trusted Types required and no policy allowed, the browser itself refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HARDENING: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub fn with(
    status: StatusCode,
    content_type: &'static str,
    body: impl Body<Data = Bytes, Error: Into<BodyError>> + Send + 'static,
) -> Response {
    let mut response = Response::new(body.map_err(Into::into).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(code: u16, value: &Value) -> Response {
    with(StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), JSON, Full::from(value.to_string()))
}

pub fn refusal(status: &Status) -> Response {
    json(status.code, &status.to_value())
}

pub fn hardened(mut response: Response) -> Response {
    let headers = HARDENING.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}
