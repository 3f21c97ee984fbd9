//! The server behind `troupe console`. It serves the pages in `web/`, and puts their questions to a cluster.
//!
//! It holds the user's credentials, and anyone on the machine can connect to it. So `guard` admits only the holder
//! of the token, and `operations` lists all that can be asked: it is no proxy for the rest of the API.

mod assets;
mod guard;
mod manual;
mod operations;
mod respond;

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use troupe_model::Status;

use crate::guard::Guard;
use crate::operations::Cluster;
use crate::respond::Response;

const MAX_CONNECTIONS: usize = 256;
/// It also ends a connection that has been idle this long.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// After a failure to accept, such as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Console {
    listener: TcpListener,
    site: Arc<Site>,
}

struct Site {
    guard: Guard,
    cluster: Cluster,
}

impl Console {
    /// Listens on 127.0.0.1. Port 0 is any that is free.
    pub async fn bind(port: u16, client: kube::Client) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let guard = Guard::new(listener.local_addr()?.port());
        Ok(Self { listener, site: Arc::new(Site { guard, cluster: Cluster(client) }) })
    }

    /// The address of a page, with the token. Whoever has it acts as the user.
    pub fn url(&self, path: &str) -> String {
        self.site.guard.url(path)
    }

    pub async fn serve(self) -> Infallible {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let (Ok(place), Ok((stream, _))) = (places.clone().acquire_owned().await, self.listener.accept().await)
            else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let site = self.site.clone();
            tokio::spawn(async move {
                let _place = place;
                let _ = stream.set_nodelay(true);
                let service = service_fn(|request| async { Ok::<_, Infallible>(site.handle(request).await) });
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
                // A browser that goes away is no news.
                let _ = http.serve_connection(TokioIo::new(stream), service).await;
            });
        }
    }
}

impl Site {
    async fn handle(&self, request: Request<Incoming>) -> Response {
        respond::hardened(self.route(request).await.unwrap_or_else(|status| respond::refusal(&status)))
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, Status> {
        let (head, body) = request.into_parts();
        self.guard.check_address(&head)?;
        if let Some(name) = head.uri.path().strip_prefix("/api/") {
            self.guard.check_call(&head)?;
            return match (&head.method, name) {
                (&Method::GET, "queries") => Ok(respond::json(200, &manual::queries())),
                _ => self.cluster.carry_out(&head.method, name, head.uri.query().unwrap_or_default(), body).await,
            };
        } else if head.method != Method::GET {
            return Err(Status::method_not_allowed("a page can only be read"));
        } else if head.uri.path() == "/locked.css" {
            return assets::named("styles/locked.css").ok_or_else(Status::no_such_path);
        }
        let Some(cookie) = self.guard.admit_reader(&head) else { return Ok(assets::locked()) };
        match head.uri.path().strip_prefix("/assets/") {
            Some(name) => assets::named(name).ok_or_else(Status::no_such_path),
            None => Ok(assets::page(cookie)),
        }
    }
}
