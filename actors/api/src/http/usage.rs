//! `metrics.k8s.io`, and the same figures for the autoscaler. Nothing is stored: each read asks the kubelets concerned.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::{StreamExt, future, stream};
use http::HeaderMap;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{Value, json};
use troupe_model::kinds::Kind;
use troupe_model::usage::{ContainerUsage, PodUsage, ReadUsage};
use troupe_model::{Json, Object, Snapshot, Status, Timestamp, Typed, time};
use troupe_schema::Schema;

use super::gate::Call;
use super::route::Target;
use super::{Response, reads, respond};
use crate::api::Api;
use crate::outbound::kubelet_address;
use crate::read::filter::Filter;
use crate::read::list::Page;
use crate::registry::Served;

const GROUP: &str = "metrics.k8s.io";
const NODES_AT_ONCE: usize = 128;
const NODE_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_SUMMARY: usize = 8 << 20;
const MOST_ASKING: usize = 256;
/// For a kubelet that does not say.
const USUAL_WINDOW_MILLIS: i64 = 10_000;

pub static SERVED: LazyLock<[Arc<Served>; 2]> = LazyLock::new(|| {
    [("NodeMetrics", "nodes", false), ("PodMetrics", "pods", true)].map(|(name, plural, namespaced)| {
        let kind = Kind { verbs: &["get", "list"], ..Kind::new(&format!("{GROUP}/v1beta1"), name, plural, namespaced) };
        let schema = Schema::custom(&json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
        let (stored_as, rules) = (kind.resource.clone(), troupe_rules::of(&kind));
        Arc::new(Served { kind, stored_as, rules, working_schema: schema.clone(), schema, custom: None })
    })
});

pub fn find(target: &Target) -> Option<Arc<Served>> {
    SERVED.iter().find(|it| it.kind.resource == target.key.resource && it.kind.version == target.version).cloned()
}

pub fn start(api: &Arc<Api>) {
    api.stage.supervisor.serve(&api.stage.bus, MOST_ASKING, api.clone(), |api, ReadUsage { namespace }| async move {
        let cluster = api.stage.cache.snapshot().await;
        let pods = Vec::from_iter(cluster.all::<Pod>(Some(&namespace)).cloned());
        Ok(of_pods(&api, &cluster, &pods).await.into_values().collect())
    });
}

pub async fn read(call: &Call<'_>, headers: &HeaderMap) -> Result<Response, Status> {
    let (api, served, key, view) = (call.api, &call.served, &call.target.key, call.view(headers)?);
    let filter = Filter::new(served, &key.namespace, call.query.text("labelSelector"), call.terms.clone())?;
    let (cluster, of_nodes) = (api.stage.cache.catch_up().await?, !served.kind.namespaced);
    let subjects = cluster.list(&if of_nodes { Node::RESOURCE } else { Pod::RESOURCE }, filter.namespace.as_deref());
    let subjects = subjects.filter(|it| (key.name.is_empty() || it.key.name == key.name) && filter.matches(it));
    let subjects = Vec::from_iter(subjects.cloned());
    let measured: Vec<Value> = if of_nodes {
        let summaries = summaries(api, &cluster, subjects.iter().map(|node| node.key.name.to_string()).collect()).await;
        subjects.iter().filter_map(|node| Some(node_metrics(node, summaries.get(&*node.key.name)?))).collect()
    } else {
        let usage = of_pods(api, &cluster, &subjects).await;
        subjects.iter().filter_map(|pod| Some(pod_metrics(pod, usage.get(&*pod.meta.uid)?))).collect()
    };
    if !key.name.is_empty() {
        return respond::value(200, view.encoding, measured.first().ok_or_else(|| Status::not_found(key))?);
    }
    let objects = measured.iter().map(|it| {
        let key = served.stored_as.key(it["metadata"]["namespace"].text(), it["metadata"]["name"].text());
        Arc::new(Object::new(key, cluster.revision(), Object::encode(it)))
    });
    reads::respond_with_page(call, view, Page { objects: objects.collect(), metadata: json!({}) }).await
}

/// The summary of each node that gives one in time.
async fn summaries(api: &Api, cluster: &Snapshot, nodes: BTreeSet<String>) -> HashMap<String, Value> {
    let asked = stream::iter(nodes).map(|node| async move {
        Some((node.clone(), tokio::time::timeout(NODE_PATIENCE, summary(api, cluster, &node)).await.ok()??))
    });
    asked.buffer_unordered(NODES_AT_ONCE).filter_map(future::ready).collect().await
}

async fn summary(api: &Api, cluster: &Snapshot, node: &str) -> Option<Value> {
    let url = format!("https://{}/stats/summary?only_cpu_and_memory=true", kubelet_address(cluster, node).ok()?);
    let response = api.outbound.kubelets.get(url.parse().ok()?).await.ok().filter(|it| it.status().is_success())?;
    let body = Limited::new(response.into_body(), LONGEST_SUMMARY).collect().await.ok()?;
    serde_json::from_slice(&body.to_bytes()).ok()
}

/// By UID. A node is believed only about the pods that are bound to it.
async fn of_pods(api: &Api, cluster: &Snapshot, pods: &[Arc<Object>]) -> HashMap<String, PodUsage> {
    let running = pods.iter().filter(|pod| pod.field(&["status", "phase"]) == "Running");
    let homes: HashMap<String, String> =
        running.map(|pod| (pod.meta.uid.to_string(), pod.field(&["spec", "nodeName"]).text().into())).collect();
    let mut found = HashMap::new();
    for (node, summary) in summaries(api, cluster, homes.values().cloned().collect()).await {
        let usage = summary["pods"].items().iter().filter_map(|pod| pod_usage(pod, window_millis(&summary)));
        found.extend(usage.filter(|it| homes.get(&*it.uid) == Some(&node)).map(|it| (it.uid.to_string(), it)));
    }
    found
}

fn window_millis(summary: &Value) -> i64 {
    summary["windowMillis"].as_i64().unwrap_or(USUAL_WINDOW_MILLIS)
}

fn figures(stats: &Value) -> ContainerUsage {
    ContainerUsage {
        name: stats["name"].text().into(),
        cpu_nanocores: stats["cpu"]["usageNanoCores"].integer(),
        memory_bytes: stats["memory"]["workingSetBytes"].integer(),
    }
}

fn pod_usage(stats: &Value, window_millis: i64) -> Option<PodUsage> {
    let at = stats["containers"][0]["cpu"]["time"].text().parse().ok()?;
    let (name, uid) = (stats["podRef"]["name"].text().into(), stats["podRef"]["uid"].text().into());
    Some(PodUsage {
        name,
        uid,
        at,
        window_millis,
        containers: stats["containers"].items().iter().map(figures).collect(),
    })
}

fn quantities(usage: &ContainerUsage) -> Value {
    json!({"cpu": format!("{}n", usage.cpu_nanocores), "memory": format!("{}Ki", usage.memory_bytes >> 10)})
}

fn metrics(kind: &str, subject: &Object, at: Timestamp, window_millis: i64) -> Value {
    let mut metadata =
        json!({"name": subject.key.name, "uid": subject.meta.uid, "creationTimestamp": time::seconds(at)});
    metadata.set("namespace", Some(&*subject.key.namespace).filter(|namespace| !namespace.is_empty()));
    metadata.set("labels", subject.field(&["metadata", "labels"]));
    json!({
        "apiVersion": format!("{GROUP}/v1beta1"), "kind": kind, "metadata": metadata,
        "timestamp": time::seconds(at), "window": format!("{}s", window_millis as f64 / 1000.0),
    })
}

fn node_metrics(node: &Object, summary: &Value) -> Value {
    let at = summary["node"]["cpu"]["time"].text().parse().unwrap_or_default();
    let mut metrics = metrics("NodeMetrics", node, at, window_millis(summary));
    metrics.set("usage", quantities(&figures(&summary["node"])));
    metrics
}

fn pod_metrics(pod: &Object, usage: &PodUsage) -> Value {
    let mut metrics = metrics("PodMetrics", pod, usage.at, usage.window_millis);
    usage
        .containers
        .iter()
        .for_each(|it| metrics.push("containers", json!({"name": it.name, "usage": quantities(it)})));
    metrics
}
