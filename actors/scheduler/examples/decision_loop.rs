//! How many pods a second the decision loop places, on one thread: 50,000 pods on 5,000 nodes.
//!
//! `cargo run --release -p troupe-scheduler --example decision_loop`
//!
//! The time includes decoding every object, and making every order. It does not include the API.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};
use troupe_kinds::fixture;
use troupe_model::Json;
use troupe_scheduler::{Profile, Scheduler};

const NODES: usize = 5_000;
const PODS: usize = 50_000;
const REPLICAS: usize = 500;
const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

fn node(number: usize) -> Value {
    let name = format!("node-{number}");
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, ZONE: format!("zone-{}", number % 10)}},
        "status": {"allocatable": {"cpu": "32", "memory": "128Gi", "pods": "110"}},
    })
}

/// A ReplicaSet and its pods, with the rules that `constrain` makes from their selector.
fn workload(number: usize, constrain: fn(&Value) -> Value) -> impl Iterator<Item = Value> {
    let app = format!("app-{number}");
    let selector = json!({"matchLabels": {"app": app}});
    let mut spec = constrain(&selector);
    let requests = json!({"cpu": "100m", "memory": "128Mi"});
    spec.set("containers", json!([{"name": "main", "image": "web:1", "resources": {"requests": requests}}]));
    let set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": app}, "spec": {"selector": selector}});
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": format!("uid-{app}"), "controller": true});
    let pod = move |replica| {
        let metadata = json!({"name": format!("{app}-{replica}"), "labels": {"app": app}, "ownerReferences": [owner]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    };
    [set].into_iter().chain((0..REPLICAS).map(pod))
}

fn measure(name: &str, constrain: fn(&Value) -> Value) {
    let workloads = (0..PODS / REPLICAS).flat_map(|number| workload(number, constrain));
    let snapshot = fixture::cluster((0..NODES).map(node).chain(workloads));
    let mut scheduler = Scheduler::new("default-scheduler", Profile::default());
    let began = Instant::now();
    let mut placed = 0;
    scheduler.observe(snapshot);
    while scheduler.has_work() {
        let orders = scheduler.decide(256, began, Timestamp::UNIX_EPOCH);
        placed +=
            orders.iter().flat_map(|order| &order.steps).filter(|it| it.action.body()["kind"] == "Binding").count();
    }
    let took = began.elapsed();
    println!("{name:>13}: {placed} of {PODS} placed in {took:.2?}, {:.0} a second", placed as f64 / took.as_secs_f64());
}

fn main() {
    measure("plain", |_| json!({}));
    measure("anti-affinity", |selector| {
        let terms = json!([{"labelSelector": selector, "topologyKey": HOSTNAME}]);
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
    });
    measure("spread", |selector| {
        let rule =
            json!({"labelSelector": selector, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
        json!({"topologySpreadConstraints": [rule]})
    });
}
