//! A small HTTP client, for whole requests and whole answers.

use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::ClientConfig;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Debug)]
pub struct Web(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Web {
    pub fn new(tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        Self(Client::builder(TokioExecutor::new()).build(connector.wrap_connector(tcp)))
    }

    pub async fn exchange(&self, request: Request<Bytes>) -> Result<Response<Bytes>, NoAnswer> {
        let exchange = async {
            let (head, body) = self.0.request(request.map(Full::new)).await?.into_parts();
            Ok(Response::from_parts(head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes()))
        };
        let late = |_| Err("it took too long".into());
        tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(late).map_err(NoAnswer)
    }
}

/// Shows its deepest cause: hyper's own is only "client error".
#[derive(Debug, thiserror::Error)]
#[error("{}", self.cause())]
pub struct NoAnswer(pub Box<dyn Error + Send + Sync>);

impl NoAnswer {
    pub fn cause(&self) -> &(dyn Error + 'static) {
        let mut cause: &(dyn Error + 'static) = &*self.0;
        // An I/O error does not give the error that it wraps as its source.
        while let Some(deeper) = cause.downcast_ref().map_or(cause.source(), |error: &io::Error| Some(error.get_ref()?))
        {
            cause = deeper;
        }
        cause
    }
}
