//! A webhook that runs inside the test.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::prelude::*;
use rcgen::CertificateParams;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use troupe_bus::tls;

/// From the `request` of a review to its `response`.
pub type Answer = fn(&Value) -> Value;

pub struct HookServer {
    pub port: u16,
    pub bundle: String,
}

impl HookServer {
    /// Its certificate is good for `127.0.0.1` and for the Service `hook` in `default`.
    pub fn start(answer: Answer) -> Self {
        let key = tls::new_key().unwrap();
        let names = ["127.0.0.1", "hook.default.svc"].map(String::from);
        let certificate = CertificateParams::new(names).unwrap().self_signed(&key).unwrap().pem();
        Self::with_identity(answer, &certificate, &key.serialize_pem(), &certificate)
    }

    /// All three are PEM.
    pub fn with_identity(answer: Answer, certificate: &str, key: &str, ca: &str) -> Self {
        let config = Arc::new(tls::server(certificate, key, ca).unwrap());
        let listener = TcpListener::bind("0.0.0.0:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let config = config.clone();
                thread::spawn(move || serve(config, stream, answer));
            }
        });
        Self { port, bundle: BASE64_STANDARD.encode(ca) }
    }

    pub fn client_config(&self) -> Value {
        json!({"url": format!("https://127.0.0.1:{}/", self.port), "caBundle": self.bundle})
    }
}

fn serve(config: Arc<ServerConfig>, stream: TcpStream, answer: Answer) -> io::Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config).unwrap(), stream));
    let head: Vec<String> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut review: Value = serde_json::from_reader((&mut stream).take(length.unwrap_or_default()))?;

    let request = review["request"].take();
    review["response"] = answer(&request);
    review["response"]["uid"] = request["uid"].clone();
    let body = review.to_string();
    write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
    stream.get_mut().flush()
}
