//! Opens the API's own connections. A host that is no node has no route to pods, so it asks their node's kubelet.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::{CONNECTION, UPGRADE};
use http::{Request, StatusCode, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use tower::{Service, ServiceExt};
use troupe_bus::Cache;
use troupe_model::Snapshot;
use troupe_model::network::{ROUTE_TABLE, kernel_routes};

use super::HttpClient;
use super::kubelets::Kubelets;
use crate::body::whole;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type DialError = Box<dyn Error + Send + Sync>;

/// The default one connects straight to every address.
#[derive(Clone, Default)]
pub struct Dialer(Option<Arc<Detour>>);

struct Detour {
    cache: Cache,
    own_address: IpAddr,
    kubelets: Arc<Kubelets>,
}

impl Dialer {
    pub fn reaching_pods(cache: Cache, own_address: IpAddr, kubelets: Arc<Kubelets>) -> Self {
        Self(Some(Arc::new(Detour { cache, own_address, kubelets })))
    }

    async fn dial(self, url: Uri) -> Result<DialedConnection, DialError> {
        if let Some(detour) = self.0
            && let Some(pod) = url.authority().and_then(|it| it.as_str().parse::<SocketAddr>().ok())
        {
            let cluster = detour.cache.snapshot().await;
            let routes = tokio::fs::read_to_string(ROUTE_TABLE).await.unwrap_or_default();
            if let Some(node) = relaying_node(&cluster, detour.own_address, pod.ip(), &routes) {
                let (client, kubelet) = detour.kubelets.of(&cluster, node)?;
                return relay(&client, kubelet, pod).await;
            }
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Ok(DialedConnection(Box::pin(tcp.oneshot(url).await?)))
    }
}

/// The node in whose CIDR `pod` is, unless this host is a node too, and so has a route there.
///
/// Any node can list this host's address as its own, so the kernel's `routes` must bear that out.
fn relaying_node<'a>(cluster: &'a Snapshot, own_address: IpAddr, pod: IpAddr, routes: &str) -> Option<&'a str> {
    let mut holder = None;
    let mut is_node = false;
    for (object, node) in cluster.all::<Node>(None).filter_map(|it| Some((it, it.decoded::<Node>().ok()?))) {
        let mut addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        is_node |= addresses.any(|it| it.address.parse() == Ok(own_address));
        let cidr = node.spec.as_ref().and_then(|spec| spec.pod_cidr.as_ref()?.parse::<IpNet>().ok());
        holder = holder.or(cidr.filter(|cidr| cidr.contains(&pod)).map(|cidr| (object.key.name.as_str(), cidr)));
    }
    let (node, cidr) = holder?;
    let leads_there = |route: IpNet| route.contains(&pod) && route.prefix_len() >= cidr.prefix_len();
    (!is_node || !kernel_routes(routes).map(|route| route.destination.into()).any(leads_there)).then_some(node)
}

async fn relay(kubelets: &HttpClient, kubelet: SocketAddr, pod: SocketAddr) -> Result<DialedConnection, DialError> {
    let request = Request::get(format!("https://{kubelet}/relay/{pod}"));
    let request = request.header(CONNECTION, "upgrade").header(UPGRADE, "tcp").body(whole(""))?;
    let response = tokio::time::timeout(CONNECT_TIMEOUT, kubelets.request(request)).await??;
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => Ok(DialedConnection(Box::pin(hyper::upgrade::on(response).await?))),
        code => Err(format!("the kubelet at {kubelet} cannot reach {pod}: {code}").into()),
    }
}

impl Service<Uri> for Dialer {
    type Response = DialedConnection;
    type Error = DialError;
    type Future = BoxFuture<'static, Result<DialedConnection, DialError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), DialError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        Box::pin(self.clone().dial(url))
    }
}

trait Stream: Read + Write + Send {}

impl<S: Read + Write + Send> Stream for S {}

/// A connection of either kind.
pub struct DialedConnection(Pin<Box<dyn Stream>>);

impl Connection for DialedConnection {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for DialedConnection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: ReadBufCursor) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(context, into)
    }
}

impl Write for DialedConnection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_kinds::fixture;

    use super::*;

    #[test]
    fn only_a_host_that_is_no_node_reaches_pods_through_a_kubelet() {
        let cluster = fixture::cluster([1, 2].map(|number| {
            json!({
                "apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("n{number}")},
                "spec": {"podCIDR": format!("10.244.{number}.0/24")},
                "status": {"addresses": [{"type": "InternalIP", "address": format!("192.0.2.{number}")}]},
            })
        }));
        let [network, mask] = [[10, 244, 1, 0], [255, 255, 255, 0]].map(u32::from_ne_bytes);
        let default = "eth0 00000000 010200C0 0003 0 0 0 00000000 0 0 0";
        let routed = &*format!("{default}\neth0 {network:08X} 010200C0 0003 0 0 2000 {mask:08X} 0 0 0");
        for (own, routes, target, node) in [
            ("192.0.2.9", default, "10.244.1.5", Some("n1")),
            ("192.0.2.2", routed, "10.244.1.5", None),
            ("192.0.2.2", default, "10.244.1.5", Some("n1")),
            ("192.0.2.9", default, "192.0.2.1", None),
        ] {
            assert_eq!(relaying_node(&cluster, own.parse().unwrap(), target.parse().unwrap(), routes), node);
        }
    }
}
