//! An aggregated API server that runs inside the test. It keeps geese, and serves the three metrics APIs.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use base64::prelude::*;
use rcgen::CertificateParams;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use troupe_bus::tls;

pub struct ExtensionServer {
    pub port: u16,
    pub bundle: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// By namespace and name.
    pub geese: BTreeMap<(String, String), Value>,
    /// It then takes requests, and answers none.
    pub hangs: bool,
}

impl ExtensionServer {
    /// Its certificate is good for the Service `farm` in `default`. It serves only clients of `front_proxy_ca`.
    pub fn start(front_proxy_ca: &str) -> Self {
        let key = tls::new_key().unwrap();
        let certificate = CertificateParams::new(["farm.default.svc".into()]).unwrap().self_signed(&key).unwrap().pem();
        let (chain, key) = tls::identity(certificate.as_bytes(), key.serialize_pem().as_bytes()).unwrap();
        let config =
            ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(tls::clients_of(front_proxy_ca).unwrap());
        let config = Arc::new(config.with_single_cert(chain, key).unwrap());
        let listener = TcpListener::bind("0.0.0.0:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, bundle: BASE64_STANDARD.encode(certificate), state: Arc::default() };
        let state = server.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let config = config.clone();
                let state = state.clone();
                thread::spawn(move || serve(config, stream, &state));
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve(config: Arc<ServerConfig>, stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config).unwrap(), stream));
    let head: Vec<String> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = serde_json::from_reader((&mut stream).take(length.unwrap_or_default())).unwrap_or_default();
    if state.lock().unwrap().hangs {
        return io::copy(&mut stream, &mut io::sink()).map(drop);
    }
    let (code, answer) = match stream.get_ref().conn.peer_certificates() {
        Some(_) => state.lock().unwrap().answer(&head, body),
        None => (401, json!({})),
    };
    let answer = answer.to_string();
    let location = if code == 302 { "location: /version\r\n" } else { "" };
    let headers =
        format!("{location}connection: close\r\ncontent-type: application/json\r\ncontent-length: {}", answer.len());
    write!(stream.get_mut(), "HTTP/1.1 {code} \r\n{headers}\r\n\r\n{answer}")?;
    stream.get_mut().flush()
}

impl State {
    fn answer(&mut self, head: &[String], body: Value) -> (u16, Value) {
        let mut words = head[0].split([' ', '?']);
        let method = words.next().unwrap();
        let segments = Vec::from_iter(words.next().unwrap().split('/').skip(1));
        let found = match segments[..] {
            ["openapi", "v2"] => Some(json!({
                "paths": {"/apis/farm.test/v1/geese": {"get": {"responses": {"200": {"schema": {"$ref": "#/definitions/Goose"}}}}}},
                "definitions": {"Goose": {"type": "object"}},
            })),
            ["openapi", "v3"] => {
                Some(json!({"paths": {"apis/farm.test/v1": {"serverRelativeURL": "/elsewhere?hash=1"}}}))
            }
            ["openapi", "v3", "apis", "farm.test", "v1"] => Some(json!({"info": {"title": "farm"}})),
            ["apis", "farm.test", "v1"] => {
                let verbs = ["create", "delete", "get", "list", "patch"];
                Some(json!({"resources": [{"name": "geese", "kind": "Goose", "namespaced": true, "verbs": verbs}]}))
            }
            ["apis", _, _] => Some(json!({"resources": []})),
            ["apis", "farm.test", "v1", "headers"] => Some(json!(head[1..])),
            ["apis", "farm.test", "v1", "redirects"] => return (302, json!({})),
            ["apis", "farm.test", "v1", "geese"] => Some(self.list(None)),
            ["apis", "farm.test", "v1", "namespaces", namespace, "geese", ref name @ ..] => {
                self.goose(method, namespace, name.first().copied(), body)
            }
            ["apis", group, _, "namespaces", "default", ref rest @ ..] => metrics(group, rest),
            _ => None,
        };
        found.map_or((404, json!({"kind": "Status", "reason": "NotFound"})), |found| (200, found))
    }

    fn list(&self, namespace: Option<&str>) -> Value {
        let geese = self.geese.iter().filter(|((found, _), _)| namespace.is_none_or(|namespace| found == namespace));
        json!({"apiVersion": "farm.test/v1", "kind": "GooseList", "items": Vec::from_iter(geese.map(|(_, goose)| goose))})
    }

    fn goose(&mut self, method: &str, namespace: &str, name: Option<&str>, mut body: Value) -> Option<Value> {
        let key = |name: &str| (namespace.to_owned(), name.to_owned());
        match (method, name) {
            ("POST", None) => {
                let name = body["metadata"]["name"].as_str()?.to_owned();
                let metadata = json!({"namespace": namespace, "uid": format!("uid-{name}"), "resourceVersion": "1"});
                json_patch::merge(
                    &mut body,
                    &json!({"apiVersion": "farm.test/v1", "kind": "Goose", "metadata": metadata}),
                );
                Some(self.geese.entry(key(&name)).or_insert(body).clone())
            }
            (_, None) => Some(self.list(Some(namespace))),
            ("DELETE", Some(name)) => self.geese.remove(&key(name)),
            (_, Some(name)) => {
                let goose = self.geese.get_mut(&key(name))?;
                if method == "PATCH" {
                    json_patch::merge(goose, &body);
                }
                Some(goose.clone())
            }
        }
    }
}

/// The pod `busy` uses 4Mi of memory, the Service `farm` has 20 `hits`, and the `queue` is 30 long.
fn metrics(group: &str, path: &[&str]) -> Option<Value> {
    let item = match (group, path) {
        ("metrics.k8s.io", ["pods"]) => json!({
            "metadata": {"name": "busy"}, "timestamp": jiff::Timestamp::now(), "window": "1m0.5s",
            "containers": [{"name": "main", "usage": {"cpu": "400000000n", "memory": "4Mi"}}],
        }),
        ("custom.metrics.k8s.io", ["services", "farm", "hits"]) => json!({"value": "20"}),
        ("external.metrics.k8s.io", ["queue"]) => json!({"value": "30"}),
        _ => return None,
    };
    Some(json!({"items": [item]}))
}
