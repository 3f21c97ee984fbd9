//! What a proxy changes in the headers that it passes on. No I/O.

use std::net::IpAddr;

use http::header::{CONNECTION, CONTENT_TYPE, COOKIE, FORWARDED, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::Scheme;
use http::{HeaderMap, HeaderValue, StatusCode};

/// RFC 8586's header, in which each proxy on the way names itself.
const LOOP: &str = "cdn-loop";
const OWN_NAME: &str = "troupe";

/// The items of all the headers of one name.
fn listed<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|items| items.split(',')).map(str::trim)
}

/// After any other upgrade, such as to HTTP/2, further requests would reach the backend past the rules.
pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Not gRPC-Web, which needs no HTTP/2.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    listed(headers, CONTENT_TYPE.as_str()).any(|kind| kind.split(['+', ';']).next() == Some("application/grpc"))
}

/// Removes the headers that are about one connection only, apart from those of a websocket's handshake.
pub fn drop_hop_by_hop(headers: &mut HeaderMap, websocket: bool) {
    let named: Vec<_> = listed(headers, CONNECTION.as_str()).map(str::to_owned).collect();
    let takes_trailers = listed(headers, TE.as_str()).any(|coding| coding.eq_ignore_ascii_case("trailers"));
    let fixed = [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE];
    let others = ["keep-alive", "proxy-connection", "proxy-authorization"];
    for name in named.iter().map(String::as_str).chain(fixed.iter().map(|name| name.as_str())).chain(others) {
        headers.remove(name);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
    // gRPC's servers insist on it.
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// HTTP/2 lets a client send each cookie by itself, where HTTP/1 allows only one header.
pub fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}

/// This is the first proxy on the way, so what a client says about earlier ones is not to be trusted.
pub fn tell_origin(headers: &mut HeaderMap, client: IpAddr, scheme: &Scheme, host: &str) -> Result<(), StatusCode> {
    headers.remove(FORWARDED);
    let client = client.to_string();
    let told = [
        ("x-forwarded-host", host),
        ("x-forwarded-proto", scheme.as_str()),
        ("x-forwarded-for", &client),
        ("x-real-ip", &client),
    ];
    for (name, value) in told {
        headers.insert(name, HeaderValue::from_str(value).or(Err(StatusCode::BAD_REQUEST))?);
    }
    Ok(())
}

/// An ExternalName may lead back here, through a router or a balancer, and one request would then use every connection.
pub fn break_loop(headers: &mut HeaderMap) -> Result<(), StatusCode> {
    if listed(headers, LOOP).any(|name| name == OWN_NAME) {
        return Err(StatusCode::LOOP_DETECTED);
    }
    headers.append(LOOP, HeaderValue::from_static(OWN_NAME));
    Ok(())
}
