//! The `httpGet` of a probe or a hook.

use std::io;
use std::sync::Arc;

use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use k8s_openapi::api::core::v1::HTTPGetAction;
use rustls::InvalidMessage;
use tokio_rustls::TlsConnector;
use troupe_bus::tls::Trust;
use url::{Position, Url};

use super::check::{CheckResult, dial};
use crate::http_client;

const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 10 << 10;
const REDIRECTS: [u16; 5] = [301, 302, 303, 307, 308];

pub struct HttpGet {
    url: Url,
    /// As the pod gives them.
    headers: HeaderMap,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Probe,
    Hook,
}

#[derive(Debug, thiserror::Error)]
#[error("http: server gave HTTP response to HTTPS client")]
struct NotTls;

impl HttpGet {
    pub fn new(action: &HTTPGetAction, authority: &str) -> CheckResult<Self> {
        let scheme = if action.scheme.as_deref() == Some("HTTPS") { "https" } else { "http" };
        let path = action.path.as_deref().unwrap_or_default().trim_start_matches('/');
        let mut url = Url::parse(&format!("{scheme}://{authority}/{path}"))?;
        if has_stray_percent(url.path()) {
            url.set_path(&url.path().replace('%', "%25"));
        }
        let mut headers = HeaderMap::new();
        for given in action.http_headers.iter().flatten() {
            headers.append(HeaderName::try_from(&given.name)?, HeaderValue::from_bytes(given.value.as_bytes())?);
        }
        Ok(Self { url, headers })
    }

    /// A probe passes on a good answer, which includes a redirect to another host.
    pub async fn probe(self) -> CheckResult<()> {
        match self.follow(Purpose::Probe).await? {
            200..400 => Ok(()),
            code => Err(format!("HTTP probe failed with statuscode: {code}").into()),
        }
    }

    /// A hook passes on any answer. Hooks once ignored their scheme, so many say HTTPS to a server that has no TLS.
    pub async fn hook(mut self) -> CheckResult<()> {
        match self.follow(Purpose::Hook).await {
            Err(error) if error.is::<NotTls>() => {}
            outcome => return outcome.map(drop),
        }
        let port = self.url.port_or_known_default();
        self.url.set_scheme("http").and_then(|()| self.url.set_port(port)).map_err(|()| NotTls)?;
        // It was not meant to go in the clear.
        self.headers.remove(header::AUTHORIZATION);
        self.follow(Purpose::Hook).await.map(drop)
    }

    /// The status code at the end of the redirects that stay on the same host.
    async fn follow(&self, purpose: Purpose) -> CheckResult<u16> {
        let mut url = self.url.clone();
        for _ in 0..MAX_REDIRECTS {
            let head = self.send(&url, purpose).await?;
            let code = head.status.as_u16();
            let Some(location) = head.headers.get(header::LOCATION).filter(|_| REDIRECTS.contains(&code)) else {
                return Ok(code);
            };
            url = url.join(&String::from_utf8_lossy(location.as_bytes()))?;
            if url.host() != self.url.host() {
                return Ok(code);
            }
        }
        Err(format!("stopped after {MAX_REDIRECTS} redirects").into())
    }

    async fn send(&self, url: &Url, purpose: Purpose) -> CheckResult<Parts> {
        let is_secure = match url.scheme() {
            "https" => true,
            "http" => false,
            other => return Err(format!("unsupported protocol scheme {other:?}").into()),
        };
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery]).body(Empty::new())?;
        *request.headers_mut() = self.headers_for(url, purpose)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let stream = dial(host, url.port_or_known_default().unwrap_or_default()).await?;
        let read = |response| read(response, purpose);
        if !is_secure {
            return Ok(http_client::send(stream, request, read).await?);
        }
        let connector = TlsConnector::from(Arc::new(Trust::Anyone.client()?.with_no_client_auth()));
        let name = host.to_owned().try_into()?;
        match connector.connect(name, stream).await {
            Ok(stream) => Ok(http_client::send(stream, request, read).await?),
            Err(error) if is_not_tls(&error) => Err(NotTls.into()),
            Err(error) => Err(error.into()),
        }
    }

    fn headers_for(&self, url: &Url, purpose: Purpose) -> CheckResult<HeaderMap> {
        let usual = [
            (header::HOST, &url[Position::BeforeHost..Position::AfterPort]),
            (header::USER_AGENT, if purpose == Purpose::Probe { "kube-probe/1.34" } else { "kube-lifecycle/1.34" }),
            (header::ACCEPT, "*/*"),
            (header::CONNECTION, "close"),
        ];
        let mut headers = self.headers.clone();
        for (name, value) in usual {
            // An empty value is how a pod asks for one of these to be left out.
            if headers.get(&name).is_none_or(|given| given.is_empty() && name == header::HOST) {
                headers.insert(name, value.parse()?);
            } else if headers.get(&name).is_some_and(HeaderValue::is_empty) {
                headers.remove(name);
            }
        }
        Ok(headers)
    }
}

/// Lets the server finish a short body: many log an error if their client hangs up first.
async fn read(response: Response<Incoming>, purpose: Purpose) -> hyper::Result<Parts> {
    let (head, mut body) = response.into_parts();
    let mut length = 0;
    while length < MAX_BODY_BYTES {
        match body.frame().await {
            Some(Ok(frame)) => length += frame.data_ref().map_or(0, |data| data.len()),
            Some(Err(error)) if purpose == Purpose::Probe => return Err(error),
            // A server that a hook tells to quit may well do so in the middle of its answer.
            _ => break,
        }
    }
    Ok(head)
}

fn is_not_tls(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)))
}

fn has_stray_percent(path: &str) -> bool {
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
    !path.split('%').skip(1).all(is_escape)
}

#[cfg(test)]
mod tests;
