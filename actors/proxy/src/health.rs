//! `healthCheckNodePort`: tells an outside load balancer whether this node has a ready endpoint of a Service.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::catalog::{Catalog, SharedCatalog};
use crate::{Settings, sockets};

const MAX_CONNECTIONS: usize = 64;

fn report(catalog: &Catalog, port: u16, node: &str) -> Response<Full<Bytes>> {
    let service = catalog.health_ports.iter().find(|(number, _)| *number == port).map(|(_, name)| name.clone());
    let (namespace, name) = service.unwrap_or_default();
    let endpoints = catalog.get(&namespace, &name).into_iter().flat_map(|entry| entry.endpoints());
    let local: BTreeSet<_> = endpoints.filter(|it| it.is_ready() && it.is_on(node)).map(|it| it.address).collect();
    let body = json!({"service": {"namespace": namespace, "name": name}, "localEndpoints": local.len()});
    let mut response = Response::new(body.to_string().into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if local.is_empty() {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    response
}

pub async fn serve(
    listener: TcpListener,
    port: u16,
    settings: Arc<Settings>,
    shared_catalog: SharedCatalog,
    retiring: CancellationToken,
) {
    let answer = service_fn(move |_| {
        let report = report(&shared_catalog.latest().unwrap_or_default(), port, &settings.node_name);
        std::future::ready(Ok::<_, Infallible>(report))
    });
    // One answer for each connection, so that none stays with a process that has retired.
    let serve = move |stream, _| {
        sockets::http_server().keep_alive(false).serve_connection(TokioIo::new(stream), answer.clone())
    };
    sockets::accept(listener, MAX_CONNECTIONS, retiring, serve).await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scenario, endpoint, service};

    #[test]
    fn only_a_node_with_a_ready_endpoint_is_healthy() {
        let spec = json!({"clusterIP": "10.96.0.5", "healthCheckNodePort": 30100});
        let unready = json!({"addresses": ["10.244.1.2"], "nodeName": "there", "conditions": {"ready": false}});
        let objects = service("web", spec, [endpoint("10.244.0.2", "here"), unready]);
        let mut scenario = Scenario::of(objects.clone());
        assert_eq!(["here", "there"].map(|node| report(&scenario.catalog, 30100, node).status().as_u16()), [200, 503]);
        scenario.delete(objects);
        assert!(scenario.catalog.health_ports.is_empty());
    }
}
