//! One client's connection, in HTTP/1 or HTTP/2, from its first byte to its end.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;

use http::header::CONNECTION;
use http::uri::Scheme;
use http::{HeaderValue, Request, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::proxy::{Caller, IngressProxy};
use crate::sockets::CLIENT_TIMEOUT;

const MAX_STREAMS: u32 = 128;

pub async fn serve<S>(proxy: Arc<IngressProxy>, stream: S, address: IpAddr, scheme: Scheme, retiring: CancellationToken)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let caller = Arc::new(Caller { address, scheme, tunnel: Default::default() });
    let (requested, requests) = watch::channel(Version::HTTP_11);
    let respond = service_fn(|request: Request<Incoming>| {
        let version = request.version();
        requested.send_replace(version);
        let (proxy, caller, retiring) = (proxy.clone(), caller.clone(), retiring.clone());
        async move {
            let mut response = proxy.answer(request, &caller).await;
            // Unlike closing an idle connection, this cannot cross a request that is on its way.
            if retiring.is_cancelled() && version < Version::HTTP_2 {
                response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new()).header_read_timeout(CLIENT_TIMEOUT);
    server.http2().timer(TokioTimer::new()).keep_alive_interval(CLIENT_TIMEOUT).max_concurrent_streams(MAX_STREAMS);
    let mut connection = pin!(server.serve_connection_with_upgrades(TokioIo::new(stream), respond));
    let served = tokio::select! {
        served = &mut connection => served,
        () = time_to_leave(requests, &retiring) => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = served {
        return tracing::debug!(%address, %error, "a connection failed");
    }
    let tunnel = caller.tunnel.lock().take();
    if let Some((near, far)) = tunnel
        && let Ok((near, far)) = tokio::try_join!(near, far)
        && let Err(error) = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await
    {
        tracing::debug!(%address, %error, "an upgraded connection failed");
    }
}

/// Ends when the connection is to take no more requests. Those under way, such as gRPC's streams, go on to their end.
///
/// hyper closes an idle connection only once it is known to speak HTTP/1.
async fn time_to_leave(mut requests: watch::Receiver<Version>, retiring: &CancellationToken) {
    if timeout(CLIENT_TIMEOUT, requests.changed()).await.is_err() {
        return;
    }
    if *requests.borrow() < Version::HTTP_2 {
        return std::future::pending().await;
    }
    let idle = async { while let Ok(Ok(())) = timeout(CLIENT_TIMEOUT, requests.changed()).await {} };
    retiring.run_until_cancelled(idle).await;
}
