//! The built-in metrics server. Nothing is stored: each read asks the kubelets concerned for their summaries.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, future, stream};
use serde_json::{Value, json};
use troupe_model::usage::{ContainerUsage, PodUsage};
use troupe_model::{Json, Object, Timestamp, time};

pub const API_VERSION: &str = "metrics.k8s.io/v1beta1";
const NODES_AT_ONCE: usize = 128;
/// For a kubelet that does not say.
const USUAL_WINDOW_MILLIS: i64 = 10_000;

pub trait SummarySource: Sync {
    /// A node's `/stats/summary`, if it gives one in time.
    fn summary(&self, node: &str) -> impl Future<Output = Option<Value>> + Send;
}

/// The NodeMetrics of those `nodes` that answer.
pub async fn of_nodes(kubelets: &impl SummarySource, nodes: &[Arc<Object>]) -> Vec<Value> {
    let summaries = summaries(kubelets, nodes.iter().map(|node| node.key.name.to_string()).collect()).await;
    nodes.iter().filter_map(|node| Some(node_metrics(node, summaries.get(&*node.key.name)?))).collect()
}

/// The PodMetrics of those `pods` that have been measured.
pub async fn of_pods(kubelets: &impl SummarySource, pods: &[Arc<Object>]) -> Vec<Value> {
    let usage = usage(kubelets, pods).await;
    pods.iter().filter_map(|pod| Some(pod_metrics(pod, usage.get(&*pod.meta.uid)?))).collect()
}

/// By UID. A node is believed only about the pods that are bound to it.
pub async fn usage(kubelets: &impl SummarySource, pods: &[Arc<Object>]) -> HashMap<String, PodUsage> {
    let running = pods.iter().filter(|pod| pod.field(&["status", "phase"]) == "Running");
    let homes: HashMap<String, String> =
        running.map(|pod| (pod.meta.uid.to_string(), pod.field(&["spec", "nodeName"]).text().into())).collect();
    let mut found = HashMap::new();
    for (node, summary) in summaries(kubelets, homes.values().cloned().collect()).await {
        let usage = summary["pods"].items().iter().filter_map(|pod| pod_usage(pod, window_millis(&summary)));
        found.extend(usage.filter(|it| homes.get(&*it.uid) == Some(&node)).map(|it| (it.uid.to_string(), it)));
    }
    found
}

async fn summaries(kubelets: &impl SummarySource, nodes: BTreeSet<String>) -> HashMap<String, Value> {
    let asked = stream::iter(nodes).map(|node| async move { Some((node.clone(), kubelets.summary(&node).await?)) });
    asked.buffer_unordered(NODES_AT_ONCE).filter_map(future::ready).collect().await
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
    let name = stats["podRef"]["name"].text().into();
    let uid = stats["podRef"]["uid"].text().into();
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
        "apiVersion": API_VERSION, "kind": kind, "metadata": metadata,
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
