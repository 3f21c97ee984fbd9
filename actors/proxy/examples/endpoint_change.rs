//! How long one endpoint's change takes to reach the kernel, among 500 Services and among 5,000.
//!
//! `cargo run --release -p troupe-proxy --example endpoint_change`, as root. It works in a network namespace of its own.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use serde_json::{Value, json};
use troupe_kinds::fixture;
use troupe_model::Snapshot;
use troupe_proxy::{Catalog, Forwarder, Settings};

const CHANGES: u32 = 101;

fn service(number: u32) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": format!("web-{number}")},
        "spec": {"clusterIP": format!("10.96.{}.{}", 1 + number / 250, 1 + number % 250), "ports": [{"port": 80}]},
    })
}

fn slice(number: u32, endpoints: u32) -> Value {
    let endpoint = |index| {
        let pod = number * 4 + index;
        json!({"addresses": [format!("10.244.{}.{}", pod / 250, 2 + pod % 250)], "nodeName": format!("node-{}", pod / 250)})
    };
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": format!("web-{number}"), "labels": {"kubernetes.io/service-name": format!("web-{number}")}},
        "ports": [{"port": 8080}], "endpoints": (0..endpoints).map(endpoint).collect::<Value>(),
    })
}

/// The median time from a slice's write into the cache until the kernel has its fourth endpoint.
async fn measure(services: u32, settings: Arc<Settings>) -> Result<Duration, Box<dyn Error>> {
    let mut cluster = Snapshot::default();
    let mut catalog = Catalog::default();
    let mut forwarder = Forwarder::new(settings.clone())?;
    let mut write = async |objects: Vec<Value>| {
        let began = Instant::now();
        let older = cluster.clone();
        objects.into_iter().for_each(|object| drop(fixture::put(&mut cluster, object)));
        for delta in cluster.changes_since(&older, |_| true) {
            catalog.apply(&delta, &settings.node_name);
        }
        forwarder.sync(&catalog).await.map(|()| began.elapsed())
    };
    let load = write((0..services).flat_map(|number| [service(number), slice(number, 3)]).collect()).await?;
    let mut times = Vec::new();
    for change in 0..CHANGES {
        times.push(write(vec![slice(change * services / CHANGES, 4)]).await?);
    }
    times.sort();
    let median = times[times.len() / 2];
    println!("{services:>5} Services: loaded in {load:.2?}; one endpoint change takes {median:.2?}");
    Ok(median)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    unshare(CloneFlags::CLONE_NEWNET)
        .map_err(|error| format!("cannot make a network namespace; are you root? {error}"))?;
    let settings = Arc::new(Settings {
        node_name: "node-0".into(),
        address: "192.0.2.2".parse()?,
        kubelet_port: 10250,
        pod_cidr: "10.244.0.0/16".parse()?,
        service_cidr: "10.96.0.0/16".parse()?,
        cluster_dns: "10.96.0.10".parse()?,
        cluster_domain: "cluster.local".into(),
    });
    let few = measure(500, settings.clone()).await?;
    let many = measure(5000, settings).await?;
    println!("ratio: {:.2}", many.as_secs_f64() / few.as_secs_f64());
    Ok(())
}
