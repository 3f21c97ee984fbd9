//! Accepts connections: TLS with optional client certificates, then HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::gate;
use crate::api::Api;
use crate::auth::authenticate;
use crate::keys::KeyError;
use crate::keys::authority::Profile;

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);
/// It also ends an HTTP/1.1 connection that has been idle this long.
const LONGEST_HEAD: Duration = Duration::from_secs(90);
const STREAMS_PER_CONNECTION: u32 = 1000;

pub fn start(api: &Arc<Api>, listener: TcpListener) -> Result<(), KeyError> {
    let state = (api.clone(), Arc::new(listener), TlsAcceptor::from(Arc::new(tls(api)?)));
    api.stage.supervisor.spawn("api/https", state, |(api, listener, tls)| accept(api, listener, tls));
    Ok(())
}

/// An error, such as running out of descriptors, ends this; the supervisor starts it again after a wait.
async fn accept(api: Arc<Api>, listener: Arc<TcpListener>, tls: TlsAcceptor) -> std::io::Result<Infallible> {
    loop {
        let (stream, peer) = listener.accept().await?;
        let (api, tls) = (api.clone(), tls.clone());
        tokio::spawn(async move {
            tokio::select! {
                served = serve(&api, tls, stream) => if let Err(error) = served {
                    tracing::debug!(%peer, %error, "a connection failed");
                },
                () = api.stage.supervisor.stopping() => {}
            }
        });
    }
}

async fn serve(
    api: &Arc<Api>,
    tls: TlsAcceptor,
    stream: TcpStream,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(LONGEST_HANDSHAKE, tls.accept(stream)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certified = Arc::new(certificate.and_then(|certificate| authenticate::certificate(certificate)));
    let api = api.clone();
    let service = service_fn(move |request| {
        let (api, certified) = (api.clone(), certified.clone());
        async move { Ok::<_, Infallible>(gate::handle(&api, certified.as_ref().as_ref(), request).await) }.boxed()
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(LONGEST_HEAD);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(LONGEST_HEAD)
        .max_concurrent_streams(STREAMS_PER_CONNECTION);
    http.serve_connection_with_upgrades(TokioIo::new(stream), service).await
}

fn tls(api: &Api) -> Result<ServerConfig, KeyError> {
    let settings = &api.settings;
    let in_cluster = format!("kubernetes.default.svc.{}", settings.cluster_domain);
    let hosts =
        ["localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", &in_cluster, &settings.host_name];
    let addresses: [IpAddr; 5] = [
        settings.advertise,
        settings.listen.ip(),
        api.service_address().into(),
        Ipv4Addr::LOCALHOST.into(),
        Ipv6Addr::LOCALHOST.into(),
    ];
    let own = api.keys.authority.issue(Profile::server("kube-apiserver", &hosts, &addresses))?;
    let mut config = troupe_bus::tls::server(&own.certificate, &own.key, api.keys.authority.pem())?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
