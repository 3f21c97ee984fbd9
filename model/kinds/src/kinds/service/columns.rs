//! The columns of `kubectl get services`.

use std::collections::BTreeSet;

use serde_json::Value;
use troupe_model::Json;

use crate::table::{self, AGE, Column, NAME, NONE, UNKNOWN, join};

pub const COLUMNS: &[Column] = &[
    NAME,
    Column::text("Type", "How it is exposed.", "spec.type", ""),
    Column::text("Cluster-IP", "Its address in the cluster.", "spec.clusterIP", NONE),
    Column::new("External-IP", "Its addresses outside the cluster.", external_addresses),
    Column::new("Port(s)", "Its ports, each with its node port.", ports),
    AGE,
    Column::new("Selector", "Which pods get its traffic.", |service| table::labels(&service["spec"]["selector"]))
        .wide(),
];

/// The addresses or names of the load balancer of a Service or an Ingress.
pub fn balancer_addresses(object: &Value) -> BTreeSet<&str> {
    let points = object["status"]["loadBalancer"]["ingress"].items();
    points.iter().filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str())).collect()
}

fn external_addresses(service: &Value) -> Value {
    let spec = &service["spec"];
    match spec["type"].text() {
        "ClusterIP" | "NodePort" => join(spec["externalIPs"].texts(), NONE),
        "LoadBalancer" => join(balancer_addresses(service).into_iter().chain(spec["externalIPs"].texts()), "<pending>"),
        "ExternalName" => spec["externalName"].text().into(),
        _ => UNKNOWN.into(),
    }
}

fn ports(service: &Value) -> Value {
    let describe = |port: &Value| {
        let node_port = port["nodePort"].as_i64().map(|number| format!(":{number}")).unwrap_or_default();
        format!("{}{node_port}/{}", port["port"], port["protocol"].text())
    };
    join(service["spec"]["ports"].items().iter().map(describe), NONE)
}
