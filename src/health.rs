//! The port on which a supervisor asks whether this process is alive and ready, whichever roles it plays.
//!
//! It also has the metrics of a process that has no other port for them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use troupe_bus::Runtime;
use troupe_bus::metrics::{self, Endpoint};

use crate::error::{Error, Result};

const MAX_CONNECTIONS: usize = 256;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
/// Accepting fails while the process is out of files, and would fail again at once.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Has the process's runtime once every role has started.
#[derive(Clone, Default)]
pub struct HealthEndpoint(Arc<OnceLock<Runtime>>);

impl HealthEndpoint {
    pub fn started(&self, actor_runtime: &Runtime) {
        self.0.get_or_init(|| actor_runtime.clone());
    }

    /// Answers at `address`, if there is one. It ends only if it cannot listen there.
    pub async fn serve(self, address: Option<SocketAddr>) -> Result<Infallible> {
        if let Some(address) = address {
            let taken = |source| Error::Port { address, variable: "TROUPE_HEALTH_LISTEN", source };
            let listener = TcpListener::bind(address).await.map_err(taken)?;
            let connections = futures::stream::repeat(()).then(|()| accept(&listener));
            connections.for_each_concurrent(MAX_CONNECTIONS, |stream| self.converse(stream)).await;
        }
        std::future::pending().await
    }

    async fn converse(&self, stream: TcpStream) {
        let service = service_fn(|request: Request<Incoming>| async move {
            if request.uri().path() == "/metrics" {
                return self.metrics();
            }
            let (status, text) = self.answer(request.uri().path()).await;
            Response::builder().status(status).body(format!("{text}\n"))
        });
        let mut http = http1::Builder::new();
        // A prober that hangs up or says nothing is no concern of ours.
        let _ =
            timeout(CONNECTION_TIMEOUT, http.keep_alive(false).serve_connection(TokioIo::new(stream), service)).await;
    }

    fn metrics(&self) -> http::Result<Response<String>> {
        match self.0.get().and_then(|runtime| runtime.metrics.page(Endpoint::Health).ok()) {
            Some(page) => Response::builder().header(CONTENT_TYPE, metrics::CONTENT_TYPE).body(page),
            None => Response::builder().status(StatusCode::SERVICE_UNAVAILABLE).body(String::new()),
        }
    }

    /// Liveness does not ask the store: no restart of this process mends an outage of NATS or Postgres.
    async fn answer(&self, path: &str) -> (StatusCode, &'static str) {
        match (path, self.0.get()) {
            ("/livez", _) => (StatusCode::OK, "ok"),
            ("/readyz", None) => (StatusCode::SERVICE_UNAVAILABLE, "still starting"),
            ("/readyz", Some(runtime)) => match timeout(STORE_TIMEOUT, runtime.cache.catch_up()).await {
                Ok(Ok(_)) => (StatusCode::OK, "ok"),
                _ => (StatusCode::SERVICE_UNAVAILABLE, "cannot catch up with the store"),
            },
            _ => (StatusCode::NOT_FOUND, "ask for /livez, /readyz or /metrics"),
        }
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(AFTER_FAILED_ACCEPT).await,
        }
    }
}
