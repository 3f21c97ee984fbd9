//! `healthCheckNodePort`: tells an outside load balancer whether this node has a ready endpoint of a Service.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use troupe_bus::shell::{self, Reconciler, Turn};
use troupe_model::{Event, Resource, Snapshot};

use crate::catalog::{Catalog, Directory};
use crate::sockets::{self, OpenPorts};
use crate::{Context, Error, Settings};

const MOST_CONNECTIONS: usize = 64;

struct Health {
    settings: Arc<Settings>,
    directory: Directory,
    ports: OpenPorts,
}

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

impl Reconciler for Health {
    type Key = ();
    type Error = Error;

    fn watches(&self, _: &Resource) -> bool {
        false
    }

    fn wakes(&self, _: &Event, _: &Snapshot) -> Vec<()> {
        Vec::new()
    }

    async fn reconcile(&self, _: Turn<()>) -> Result<Option<Duration>, Error> {
        let wanted = self.directory.latest().unwrap_or_default().health_ports.iter().map(|(port, _)| *port).collect();
        let serve = |port, listener| {
            let (directory, settings) = (self.directory.clone(), self.settings.clone());
            let answer = service_fn(move |_| {
                let report = report(&directory.latest().unwrap_or_default(), port, &settings.node_name);
                std::future::ready(Ok::<_, Infallible>(report))
            });
            sockets::accept(listener, MOST_CONNECTIONS, move |stream, _| {
                sockets::http_server().serve_connection(TokioIo::new(stream), answer.clone())
            })
        };
        self.ports.set(wanted, serve).await.map(|()| None)
    }
}

pub(crate) async fn run(Context { stage, settings, directory }: Context) -> Result<(), Error> {
    let wakes = directory.changes();
    let health = Health { settings, directory, ports: OpenPorts::default() };
    Err(shell::run(&stage.cache, Arc::new(health), wakes).await.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{World, endpoint, service};

    #[test]
    fn only_a_node_with_a_ready_endpoint_is_healthy() {
        let spec = json!({"clusterIP": "10.96.0.5", "healthCheckNodePort": 30100});
        let unready = json!({"addresses": ["10.244.1.2"], "nodeName": "there", "conditions": {"ready": false}});
        let objects = service("web", spec, [endpoint("10.244.0.2", "here"), unready]);
        let mut world = World::of(objects.clone());
        assert_eq!(["here", "there"].map(|node| report(&world.catalog, 30100, node).status().as_u16()), [200, 503]);
        world.delete(objects);
        assert!(world.catalog.health_ports.is_empty());
    }
}
