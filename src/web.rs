//! A small HTTP client, for whole requests and whole answers.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::request::Builder;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::ClientConfig;

const PATIENCE: Duration = Duration::from_secs(60);
const LARGEST_ANSWER: usize = 256 << 20;

pub struct Web(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Web {
    pub fn new(tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        Self(Client::builder(TokioExecutor::new()).build(connector.wrap_connector(tcp)))
    }

    /// The answer's code and body, or the deepest cause of there being none: hyper's own is only "client error".
    pub async fn exchange(&self, request: Builder, body: Bytes) -> Result<(StatusCode, Bytes), String> {
        let exchange = async {
            let (head, body) = self.0.request(request.body(body.into())?).await?.into_parts();
            Ok::<_, Box<dyn Error + Send + Sync>>((
                head.status,
                Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes(),
            ))
        };
        tokio::time::timeout(PATIENCE, exchange).await.map_err(|_| "it took too long")?.map_err(|error| {
            let causes = std::iter::successors(Some(&*error as &dyn Error), |error| (*error).source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        })
    }
}
