//! How long one pod's change takes to reach the kernel, with 100 policies and 1,000 pods, and with ten times as many.
//!
//! `cargo run --release -p troupe-proxy --example pod_change`, as root. It works in a network namespace of its own.
//!
//! Each application has ten pods, and a policy that admits the next application on a named port. A node has 100 pods,
//! all of different applications, and the pod that changes is one that this node's rules name.

use std::error::Error;
use std::time::Duration;

use serde_json::{Value, json};

mod rig;

const PODS_PER_NODE: u32 = 100;

fn pod(number: u32, applications: u32, application: u32) -> Value {
    let node = number / PODS_PER_NODE;
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": format!("pod-{number}"), "labels": {"app": (application % applications).to_string()}},
        "spec": {"nodeName": format!("node-{node}"), "containers": [{"name": "c", "ports": [{"name": "web", "containerPort": 80}]}]},
        "status": {"podIP": format!("10.244.{node}.{}", 2 + number % PODS_PER_NODE)},
    })
}

fn policy(number: u32, applications: u32) -> Value {
    let app = |number: u32| json!({"matchLabels": {"app": (number % applications).to_string()}});
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": format!("app-{number}")},
        "spec": {
            "podSelector": app(number), "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"from": [{"podSelector": app(number + 1)}], "ports": [{"port": "web"}]}],
            "egress": [{"to": [{"podSelector": app(number + applications - 1)}], "ports": [{"port": 80}]}],
        },
    })
}

/// `first` is the first of the pods that change: 0 for this node's own.
async fn measure(policies: u32, first: u32) -> Result<Duration, Box<dyn Error>> {
    let pods = (0..10 * policies).map(|number| pod(number, policies, number));
    let objects = pods.chain((0..policies).map(|number| policy(number, policies))).collect();
    let changes = (0..PODS_PER_NODE - 1).map(|change| pod(first + change, policies, change + 1));
    let (load, median) = rig::measure(objects, changes).await?;
    let whose = if first == 0 { "this node's" } else { "another node's" };
    println!("{policies:>5} policies: loaded in {load:.2?}; a change of {whose} pod takes {median:.2?}");
    Ok(median)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    rig::isolate()?;
    for first in [0, PODS_PER_NODE] {
        let few = measure(100, first).await?;
        let many = measure(1000, first).await?;
        println!("ratio: {:.2}", many.as_secs_f64() / few.as_secs_f64());
    }
    Ok(())
}
