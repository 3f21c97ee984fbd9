//! Who gets in.
//!
//! A question to the cluster must carry the token in a header, which a page keeps in its origin's own storage. Browsers
//! send a cookie to every port of a host, and so to other people's servers on it. The cookie therefore holds a second
//! key, which opens the pages' files and nothing else.

use http::HeaderValue;
use http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN};
use http::request::Parts;
use ring::digest::{SHA256, digest};
use troupe_model::Status;

/// The reason by which a page tells this refusal from the cluster's.
const TOKEN_REQUIRED: &str = "TokenRequired";

pub struct Guard {
    port: u16,
    token: String,
    page_key: String,
}

impl Guard {
    pub fn new(port: u16) -> Self {
        let key = || format!("{:032x}", rand::random::<u128>());
        Self { port, token: key(), page_key: key() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}?token={}", self.port, self.token)
    }

    /// Refuses a name that someone has pointed at 127.0.0.1, and a script of another origin.
    pub fn check_address(&self, request: &Parts) -> Result<(), Status> {
        let host = text(request, HOST.as_str()).unwrap_or_default();
        let (name, port) = host.rsplit_once(':').unwrap_or((host, "80"));
        if !["127.0.0.1", "localhost"].contains(&name) || port != self.port.to_string() {
            return Err(forbidden("this console answers only as 127.0.0.1 or localhost"));
        }
        match text(request, ORIGIN.as_str()) {
            Some(origin) if origin.strip_prefix("http://") != Some(host) => Err(other_origin()),
            _ => Ok(()),
        }
    }

    pub fn check_call(&self, request: &Parts) -> Result<(), Status> {
        if text(request, "sec-fetch-site").is_some_and(|site| site != "same-origin") {
            return Err(other_origin());
        }
        match self.bears_token(request) {
            true => Ok(()),
            false => Err(Status::new(401, TOKEN_REQUIRED, "open the address that `troupe console` printed")),
        }
    }

    /// The cookie with which the browser may go on reading pages, if it may read this one.
    pub fn admit_reader(&self, request: &Parts) -> Option<HeaderValue> {
        let cookie = format!("troupe-console-{}={}", self.port, self.page_key);
        let mut cookies = text(request, COOKIE.as_str()).unwrap_or_default().split(';');
        let mut query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let is_admitted = cookies.any(|given| is_same(given.trim(), &cookie))
            || query.any(|(name, given)| name == "token" && is_same(&given, &self.token))
            || self.bears_token(request);
        // Lax, so that a link from a colleague works.
        is_admitted.then(|| format!("{cookie}; Path=/; HttpOnly; SameSite=Lax").try_into().ok())?
    }

    fn bears_token(&self, request: &Parts) -> bool {
        let given = text(request, AUTHORIZATION.as_str()).and_then(|it| it.strip_prefix("Bearer "));
        given.is_some_and(|given| is_same(given, &self.token))
    }
}

/// A header that is there but is not text is `""`.
fn text<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The time that comparing digests takes tells nothing of the key.
fn is_same(given: &str, key: &str) -> bool {
    digest(&SHA256, given.as_bytes()).as_ref() == digest(&SHA256, key.as_bytes()).as_ref()
}

fn other_origin() -> Status {
    forbidden("this console answers only its own pages")
}

fn forbidden(why: &str) -> Status {
    Status::new(403, "Forbidden", why)
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn guard() -> Guard {
        Guard { port: 7000, token: "token".into(), page_key: "key".into() }
    }

    fn request(uri: &str, headers: &[(&str, &str)]) -> Parts {
        let builder = headers.iter().fold(Request::get(uri), |builder, (name, value)| builder.header(*name, *value));
        builder.body(()).unwrap().into_parts().0
    }

    #[test]
    fn only_its_own_names_and_its_own_origin_are_answered() {
        let cases = [
            ("127.0.0.1:7000", None, true),
            ("localhost:7000", Some("http://localhost:7000"), true),
            ("127.0.0.1:7000", Some("http://127.0.0.1:7001"), false),
            ("127.0.0.1:7000", Some("null"), false),
            ("127.0.0.1:7001", None, false),
            ("127.0.0.1", None, false),
            ("rebound.test:7000", Some("http://rebound.test:7000"), false),
            ("localhost.rebound.test:7000", None, false),
        ];
        for (host, origin, is_answered) in cases {
            let headers = Vec::from_iter([("host", host)].into_iter().chain(origin.map(|origin| ("origin", origin))));
            assert_eq!(guard().check_address(&request("/", &headers)).is_ok(), is_answered, "{host} from {origin:?}");
        }
    }

    #[test]
    fn the_cookie_and_the_address_open_pages_but_only_the_header_reaches_the_cluster() {
        let cases: [(&str, &[(&str, &str)], _, _); 7] = [
            ("/", &[], false, Some(401)),
            ("/?token=wrong", &[("cookie", "troupe-console-7000=token")], false, Some(401)),
            ("/?at=1&token=token", &[], true, Some(401)),
            ("/", &[("cookie", "a=b; troupe-console-7000=key")], true, Some(401)),
            ("/", &[("authorization", "Bearer key")], false, Some(401)),
            ("/", &[("authorization", "Bearer token"), ("sec-fetch-site", "same-site")], true, Some(403)),
            ("/", &[("authorization", "Bearer token"), ("sec-fetch-site", "same-origin")], true, None),
        ];
        for (uri, headers, reads_pages, refusal) in cases {
            let request = request(uri, headers);
            let found =
                (guard().admit_reader(&request).is_some(), guard().check_call(&request).err().map(|it| it.code));
            assert_eq!(found, (reads_pages, refusal), "{uri} {headers:?}");
        }
    }
}
