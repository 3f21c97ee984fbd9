//! The files under `web/`.

use http::header::SET_COOKIE;
use http::{HeaderValue, StatusCode};
use http_body_util::Full;

use crate::respond::{self, Response};

const HTML: &str = "text/html; charset=utf-8";

/// Each with its path.
static FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

pub fn named(name: &str) -> Option<Response> {
    let (_, text) = FILES.iter().find(|(path, _)| *path == name)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some(respond::with(StatusCode::OK, content_type, Full::from(*text)))
}

/// Every address has the same document, whose script draws the view that the address names.
pub fn page(cookie: HeaderValue) -> Response {
    let mut response = respond::with(StatusCode::OK, HTML, Full::from(include_str!("../web/index.html")));
    response.headers_mut().insert(SET_COOKIE, cookie);
    response
}

pub fn locked() -> Response {
    respond::with(StatusCode::UNAUTHORIZED, HTML, Full::from(include_str!("../web/locked.html")))
}
