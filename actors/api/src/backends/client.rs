//! Calls a backend, with the front proxy's certificate.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rustls::pki_types::ServerName;
use serde_json::Value;
use troupe_bus::tls::{self, Trust};
use troupe_model::pki::MASTERS;
use troupe_model::{Json, Status, User, names};
use troupe_pki::ca::{CertificateProfile, KeyPairPem};
use troupe_pki::{KeyError, Keys};

use super::{Backend, identity};
use crate::body::whole;
use crate::outbound::{FRONT_PROXY_CLIENT, HttpClient, Outbound, explain};

/// Who the API's own calls are from.
const AGGREGATOR: &str = "system:kube-aggregator";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_CLIENTS: usize = 256;
const JSON: &str = "application/json";
/// What cannot stand in a segment of a path as it is.
const RESERVED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'?').add(b'`');

pub struct Clients {
    identity: KeyPairPem,
    by_backend: Mutex<HashMap<Backend, HttpClient>>,
}

impl Clients {
    pub fn new(Keys { front_proxy_ca, .. }: &Keys) -> Result<Arc<Self>, KeyError> {
        let profile = CertificateProfile::client(FRONT_PROXY_CLIENT, FRONT_PROXY_CLIENT).for_this_process();
        Ok(Arc::new(Self { identity: front_proxy_ca.issue(profile)?, by_backend: Mutex::default() }))
    }

    pub fn of(&self, outbound: &Outbound, backend: &Backend) -> Result<HttpClient, KeyError> {
        let mut clients = self.by_backend.lock();
        if let Some(client) = clients.get(backend) {
            return Ok(client.clone());
        } else if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        let name = format!("{}.{}.svc", backend.service.name, backend.service.namespace);
        let name = ServerName::try_from(name).map_err(KeyError::unreadable)?;
        let trust = backend.ca_bundle.as_deref().map_or(Ok(Trust::Anyone), Trust::bundle)?;
        let (chain, key) = tls::identity(self.identity.certificate.as_bytes(), self.identity.key.as_bytes())?;
        let client = outbound.expecting(name, trust.client()?.with_client_auth_cert(chain, key)?);
        Ok(clients.entry(backend.clone()).or_insert(client).clone())
    }
}

/// One ready endpoint of a backend.
pub struct BackendClient {
    pub http: HttpClient,
    pub origin: String,
}

impl BackendClient {
    pub async fn get(&self, path: &str) -> Result<Value, Status> {
        self.get_as(JSON, path).await
    }

    /// `accept` names types of JSON.
    pub async fn get_as(&self, accept: &'static str, path: &str) -> Result<Value, Status> {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]);
        decode(self.call(Method::GET, path, headers, String::new()).await?.body())
    }

    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, Status> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let headers = [(ACCEPT, JSON), (CONTENT_TYPE, content_type)];
        let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
        decode(self.call(method, path, headers, body.to_string()).await?.body())
    }

    /// The whole answer to a call of the API's own. One of 400 or above is an error.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: String,
    ) -> Result<Response<Bytes>, Status> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.origin));
        let mut request = request.body(whole(body)).map_err(Status::bad_request)?;
        *request.headers_mut() = headers;
        identity::assert(request.headers_mut(), &User::new(AGGREGATOR, [MASTERS]))?;
        let exchange = async {
            let response = self.http.request(request).await.map_err(|error| Status::unavailable(explain(&error)))?;
            let (head, body) = response.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(Status::unavailable)?;
            Ok::<_, Status>(Response::from_parts(head, body.to_bytes()))
        };
        let late = |_| Status::unavailable(format_args!("no answer within {TIMEOUT:?}"));
        let response = tokio::time::timeout(TIMEOUT, exchange).await.map_err(late)??;
        if response.status().as_u16() < 400 { Ok(response) } else { Err(refusal(&response)) }
    }
}

fn decode(body: &[u8]) -> Result<Value, Status> {
    serde_json::from_slice(body).map_err(|error| Status::unavailable(format_args!("the answer is not JSON: {error}")))
}

fn refusal(response: &Response<Bytes>) -> Status {
    let status = decode(response.body()).unwrap_or_default();
    let message = status["message"].as_str().map_or_else(|| response.status().to_string(), String::from);
    let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
    Status::new(response.status().as_u16(), status["reason"].text(), message)
}

/// A path below the backend's own. Users choose some of the `segments`, and none may lead elsewhere.
pub fn path_of(backend: &Backend, segments: &[&str]) -> Result<String, Status> {
    segments.iter().try_fold(backend.path(), |path, segment| {
        let invalid = |why| Status::bad_request(format_args!("the name {segment:?} is invalid: {why}"));
        match names::path_segment(segment) {
            Err(why) => Err(invalid(why)),
            Ok(()) if segment.is_empty() => Err(invalid("may not be empty".into())),
            Ok(()) => Ok(format!("{path}/{}", utf8_percent_encode(segment, RESERVED))),
        }
    })
}
