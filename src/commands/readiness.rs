//! When a cluster that has just started is ready for pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use tokio::time::{Instant, timeout_at};
use troupe_bus::Runtime;
use troupe_model::Snapshot;

use crate::directory::DataDirectory;
use crate::error::{Error, Result};

const START_TIMEOUT: Duration = Duration::from_secs(90);
/// The taints that go by themselves. A user's own, a cordon and a full disk would never let the wait end.
const START_UP_TAINTS: [&str; 3] =
    ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "node.kubernetes.io/network-unavailable"];

pub async fn wait(actor_runtime: &Runtime, nodes: &[String], directory: &DataDirectory) -> Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    let mut follower = actor_runtime.cache.follow(|resource| resource.is::<Node>() || resource.is::<ServiceAccount>());
    let mut lacking = "the store does not answer".to_owned();
    while let Ok(changes) = timeout_at(deadline, follower.next()).await {
        match lacks(&changes.cluster, nodes) {
            Some(lack) => lacking = lack,
            None => return Ok(()),
        }
    }
    let actors = actor_runtime.foundation.health().into_iter().chain(actor_runtime.supervisor.health());
    let failures: String = actors.filter_map(|(name, health)| Some(format!("; {name}: {}", health.failure?))).collect();
    Err(Error::NotReady(format!("{lacking}{failures} (see {})", directory.join("logs").display())))
}

/// The first thing that is not ready.
fn lacks(cluster: &Snapshot, nodes: &[String]) -> Option<String> {
    if cluster.find::<ServiceAccount>("default", "default").is_none() {
        return Some("the default service account is missing".into());
    }
    nodes.iter().find_map(|name| {
        let node = cluster.find::<Node>("", name).and_then(|object| object.decoded::<Node>().ok());
        Some(format!("node {name} {}", node.map_or(Some("has not registered".into()), node_lacks)?))
    })
}

fn node_lacks(node: &Node) -> Option<String> {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    match conditions.find(|condition| condition.type_ == "Ready") {
        Some(ready) if ready.status == "True" => {
            taints.find(|taint| START_UP_TAINTS.contains(&&*taint.key)).map(|taint| format!("is tainted {}", taint.key))
        }
        ready => {
            Some(format!("is not ready: {}", ready.and_then(|ready| ready.message.as_deref()).unwrap_or("no report")))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_taints_of_a_start_are_waited_for() {
        for (ready, taint, lack) in [
            ("True", "node.kubernetes.io/unschedulable", None),
            ("True", "node.kubernetes.io/not-ready", Some("is tainted node.kubernetes.io/not-ready")),
            ("False", "mine", Some("is not ready: no runtime")),
        ] {
            let node = json!({
                "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]},
                "status": {"conditions": [{"type": "Ready", "status": ready, "message": "no runtime"}]},
            });
            assert_eq!(node_lacks(&serde_json::from_value(node).unwrap()).as_deref(), lack);
        }
    }
}
