//! Builds responses.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{HeaderValue, StatusCode};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use troupe_model::Status;

use super::{HttpBody, Response, whole};
use crate::body::streamed;
use crate::read::view::Encoding;

/// Warnings are headers, and clients refuse a response whose headers are too large.
const MAX_WARNING_BYTES: usize = 1024;
const MAX_TOTAL_WARNING_BYTES: usize = 8192;

pub fn with(code: u16, content_type: &'static str, body: HttpBody) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
    response
}

pub fn text(code: u16, text: impl Into<Bytes>) -> Response {
    with(code, "text/plain; charset=utf-8", whole(text))
}

pub fn value(code: u16, encoding: Encoding, value: &Value) -> Result<Response, Status> {
    Ok(with(code, encoding.media_type(), whole(encoding.encode(value)?)))
}

pub fn stream(
    content_type: &'static str,
    pieces: impl Stream<Item = Result<Bytes, Status>> + Send + 'static,
) -> Response {
    with(200, content_type, streamed(pieces.map_err(std::io::Error::other)))
}

/// A stream keeps its place in its lane for as long as its body lives.
pub fn holding(response: Response, place: Arc<OwnedSemaphorePermit>) -> Response {
    response.map(|body| body.map_frame(move |frame| (frame, &place).0).boxed_unsync())
}

pub fn refusal(status: &Status) -> Response {
    let mut response = with(status.code, Encoding::Json.media_type(), whole(status.to_value().to_string() + "\n"));
    if let Some(seconds) = status.details.as_ref().and_then(|details| details.retry_after_seconds) {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

/// Adds each warning once. They quote users' text and end up on terminals, so control characters are left out.
pub fn warn(response: &mut Response, warnings: &[String]) {
    let mut seen = HashSet::new();
    let mut bytes = 0;
    for warning in warnings.iter().filter(|warning| seen.insert(*warning)) {
        let text = warning[..warning.floor_char_boundary(MAX_WARNING_BYTES)].replace(char::is_control, " ");
        let header = format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        bytes += header.len();
        match HeaderValue::from_bytes(header.as_bytes()) {
            Ok(header) if bytes <= MAX_TOTAL_WARNING_BYTES => drop(response.headers_mut().append(WARNING, header)),
            _ => break,
        }
    }
}
