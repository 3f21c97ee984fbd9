//! A small blocking HTTPS client, for what `kubectl` hides or does too slowly: codes, revisions, watches, load.

use std::error::Error;
use std::sync::Arc;

use base64::Engine;
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use troupe_bus::tls::{Trust, identity};

use super::TIMEOUT;

/// No answer came.
type Broken = Box<dyn Error + Send + Sync>;

/// One connection, made again whenever it has broken. Give each thread its own.
pub struct Api {
    runtime: Runtime,
    server: Server,
    connection: Option<SendRequest<Full<Bytes>>>,
}

#[derive(Clone)]
struct Server {
    url: Uri,
    tls: Arc<ClientConfig>,
    token: Option<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    /// A body that is no JSON comes as a string.
    pub body: Value,
}

impl Api {
    /// A client for the first cluster of a kubeconfig, as its first user or else as the holder of `token`.
    pub fn new(kubeconfig: &str, token: Option<&str>) -> Self {
        let kubeconfig: Value = serde_saphyr::from_str(kubeconfig).unwrap();
        let cluster = &kubeconfig["clusters"][0]["cluster"];
        let user = &kubeconfig["users"][0]["user"];
        let pem = |field: &Value| base64::engine::general_purpose::STANDARD.decode(field.as_str().unwrap()).unwrap();
        let tls = Trust::bundle(&pem(&cluster["certificate-authority-data"])).unwrap().client().unwrap();
        let tls = if token.is_some() {
            tls.with_no_client_auth()
        } else {
            let (chain, key) =
                identity(&pem(&user["client-certificate-data"]), &pem(&user["client-key-data"])).unwrap();
            tls.with_client_auth_cert(chain, key).unwrap()
        };
        let url = cluster["server"].as_str().unwrap().parse().unwrap();
        Self::to(Server { url, tls: Arc::new(tls), token: token.map(String::from) })
    }

    fn to(server: Server) -> Self {
        Self { runtime: Builder::new_current_thread().enable_all().build().unwrap(), server, connection: None }
    }

    /// Another client for the same server and user.
    pub fn another(&self) -> Self {
        Self::to(self.server.clone())
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Value {
        self.expect("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn post(&mut self, path: &str, object: &Value) -> Value {
        self.expect("POST", path, object)
    }

    /// Sends a merge patch.
    #[track_caller]
    pub fn patch(&mut self, path: &str, patch: &Value) -> Value {
        self.expect("PATCH", path, patch)
    }

    #[track_caller]
    pub fn delete(&mut self, path: &str) -> Value {
        self.expect("DELETE", path, &Value::Null)
    }

    #[track_caller]
    fn expect(&mut self, method: &str, path: &str, body: &Value) -> Value {
        let reply = self.call(method, path, body).unwrap();
        assert!(reply.code < 300, "{method} {path}: {reply:?}");
        reply.body
    }

    /// Any request, with whatever answer it gets. A `null` body is none.
    pub fn call(&mut self, method: &str, path: &str, body: &Value) -> Result<Reply, Broken> {
        let (head, body) = self.send(method, path, body)?.into_parts();
        let bytes = self.runtime.block_on(async { timeout(TIMEOUT, body.collect()).await })??.to_bytes();
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Ok(Reply { code: head.status.as_u16(), body })
    }

    /// Watches a collection, on a connection of its own. `query` is such as `resourceVersion=7`.
    pub fn watch(&self, path: &str, query: &str) -> Result<Watch, Broken> {
        let mut api = self.another();
        let response = api.send("GET", &format!("{path}?watch=true&{query}"), &Value::Null)?;
        if !response.status().is_success() {
            return Err(format!("the watch was answered with {}", response.status()).into());
        }
        Ok(Watch { api, body: response.into_body(), unread: Vec::new() })
    }

    fn send(&mut self, method: &str, path: &str, body: &Value) -> Result<Response<Incoming>, Broken> {
        let Self { runtime, server, connection } = self;
        let form = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let mut request = Request::builder().method(method).uri(path).header("content-type", form);
        request = request.header("host", server.url.authority().unwrap().as_str());
        if let Some(token) = &server.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(if body.is_null() { Full::default() } else { body.to_string().into() })?;
        let exchange = async {
            // Lets the connection's task see a close that came while nothing was running it.
            tokio::task::yield_now().await;
            let mut sender = match connection.take() {
                Some(sender) if !sender.is_closed() => sender,
                _ => server.connect().await?,
            };
            sender.ready().await?;
            let response = sender.send_request(request).await?;
            *connection = Some(sender);
            Ok(response)
        };
        runtime.block_on(async { timeout(TIMEOUT, exchange).await })?
    }
}

impl Server {
    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>, Broken> {
        let stream = TcpStream::connect(self.url.authority().unwrap().as_str()).await?;
        stream.set_nodelay(true)?;
        let name = ServerName::try_from(self.url.host().unwrap().to_owned())?;
        let stream = TlsConnector::from(self.tls.clone()).connect(name, stream).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// Gives each event's type and object until the watch ends or breaks. Silence fails the test.
pub struct Watch {
    api: Api,
    body: Incoming,
    unread: Vec<u8>,
}

impl Iterator for Watch {
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let mut event: Value = serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap();
                return Some((event["type"].as_str().unwrap().into(), event["object"].take()));
            }
            let frame = self.api.runtime.block_on(async { timeout(TIMEOUT, self.body.frame()).await });
            self.unread.extend(frame.expect("the watch is silent")?.ok()?.into_data().ok()?);
        }
    }
}

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

#[track_caller]
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// The names of a list's items.
#[track_caller]
pub fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(name).collect()
}

/// The `resourceVersion` of an object or a list.
#[track_caller]
pub fn revision(object: &Value) -> i64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}
