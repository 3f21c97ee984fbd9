//! Accepts connections: TLS with optional client certificates, then HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use http::Method;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use troupe_pki::KeyError;

use super::certificate::ServingCertificate;
use super::connections::Connections;
use super::handler_chain;
use crate::api::Api;
use crate::authn::Certified;
use crate::request_body::RequestBody;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// It also ends an HTTP/1.1 connection that has been idle this long.
const HEAD_TIMEOUT: Duration = Duration::from_secs(90);
const STREAMS_PER_CONNECTION: u32 = 1000;

pub fn start(api: &Arc<Api>, listener: TcpListener) -> Result<(), KeyError> {
    let state = (
        api.clone(),
        Arc::new(listener),
        ServingCertificate::keep(api)?,
        Connections::new(api.settings.limits.connections),
    );
    super::usage::start(api);
    api.runtime.supervisor.spawn("api/https", state, |(api, listener, tls, open)| accept(api, listener, tls, open));
    Ok(())
}

/// An error, such as running out of descriptors, ends this; the supervisor starts it again after a wait.
async fn accept(
    api: Arc<Api>,
    listener: Arc<TcpListener>,
    tls: Arc<ServingCertificate>,
    connections: Arc<Connections>,
) -> std::io::Result<Infallible> {
    loop {
        let (stream, peer) = listener.accept().await?;
        let Some(admitted) = connections.admit(peer.ip()) else {
            tracing::debug!(%peer, "a connection was closed: too many are open");
            continue;
        };
        let api = api.clone();
        let tls = tls.clone();
        tokio::spawn(async move {
            let _admitted = admitted;
            tokio::select! {
                served = serve(&api, &tls, stream) => if let Err(error) = served {
                    tracing::debug!(%peer, %error, "a connection failed");
                },
                () = api.runtime.supervisor.stopping() => {}
            }
        });
    }
}

async fn serve(
    api: &Arc<Api>,
    tls: &ServingCertificate,
    stream: TcpStream,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let keys = api.keyring.subscribe();
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.acceptor(api)?.accept(stream)).await??;
    let certified = stream.get_ref().1.peer_certificates().and_then(|chain| Certified::new(chain, keys)).map(Arc::new);
    let revoked = OptionFuture::from(certified.as_ref().map(|certified| certified.revoked(&api.runtime.cache)));
    let service = service_fn(|request| {
        let request = RequestBody::wrap(request);
        let api = api.clone();
        let certified = certified.clone();
        // A deletion may be several commits, so it is finished even if its client hangs up.
        let must_finish = request.method() == Method::DELETE || request.uri().path().ends_with("/eviction");
        let answer = async move { Ok(handler_chain::handle(&api, certified, request).await) }.boxed();
        if must_finish { tokio::spawn(answer).map(Result::flatten).boxed() } else { answer }
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(HEAD_TIMEOUT)
        .max_concurrent_streams(STREAMS_PER_CONNECTION);
    tokio::select! {
        served = http.serve_connection_with_upgrades(TokioIo::new(stream), service) => served,
        Some(()) = revoked => Err("its certificate has been revoked".into()),
    }
}
