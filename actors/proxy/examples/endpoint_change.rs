//! How long one endpoint's change takes to reach the kernel, among 500 Services and among 5,000.
//!
//! `cargo run --release -p troupe-proxy --example endpoint_change`, as root. It works in a network namespace of its own.

use std::error::Error;
use std::time::Duration;

use serde_json::{Value, json};

mod rig;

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
        "metadata": {"name": format!("web-{number}"), "labels": {troupe_model::network::SERVICE_NAME_LABEL: format!("web-{number}")}},
        "ports": [{"port": 8080}], "endpoints": (0..endpoints).map(endpoint).collect::<Value>(),
    })
}

/// The median time from a slice's write into the cache until the kernel has its fourth endpoint.
async fn measure(services: u32) -> Result<Duration, Box<dyn Error>> {
    let objects = (0..services).flat_map(|number| [service(number), slice(number, 3)]).collect();
    let (load, median) =
        rig::measure(objects, (0..CHANGES).map(|change| slice(change * services / CHANGES, 4))).await?;
    println!("{services:>5} Services: loaded in {load:.2?}; one endpoint change takes {median:.2?}");
    Ok(median)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    rig::isolate()?;
    let few = measure(500).await?;
    let many = measure(5000).await?;
    println!("ratio: {:.2}", many.as_secs_f64() / few.as_secs_f64());
    Ok(())
}
