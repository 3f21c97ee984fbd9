//! What only nodes know: a container's last lines, and which deleted volumes they keep.

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use http::Method;
use k8s_openapi::api::core::v1::Node;
use troupe_model::storage::{DIRECTORIES_PATH, KEPT_VOLUMES_PATH, KeptVolume};
use troupe_model::{Json, Key, Object, Snapshot, Status, Timestamp};

use crate::diagnosis::FailedRun;
use crate::inquiry::Inquiry;

const LOG_LINES: usize = 5;
const MAX_LOG_BYTES: usize = 64 << 10;
const NODES_AT_ONCE: usize = 64;

pub trait KubeletCaller: Sync {
    /// The body of a node's answer, or `None` if it gives no good one in time.
    fn call<'a>(
        &'a self,
        cluster: &'a Snapshot,
        node: &'a str,
        method: Method,
        path: String,
    ) -> BoxFuture<'a, Option<Vec<u8>>>;
}

pub async fn last_lines(inquiry: &Inquiry<'_>, pod: &Object, run: &FailedRun) -> Option<String> {
    let FailedRun { container, is_previous } = run;
    let Key { namespace, name, .. } = &pod.key;
    // The name comes from the pod's status, which could otherwise lead to another pod's log.
    let spec = pod.field(&["spec"]);
    let mut specs = ["initContainers", "containers"].into_iter().flat_map(|list| spec[list].items());
    specs.find(|spec| spec["name"] == *container)?;
    let query = format!("previous={is_previous}&tailLines={LOG_LINES}&limitBytes={MAX_LOG_BYTES}");
    let path = format!("containerLogs/{namespace}/{name}/{container}?{query}");
    let output = inquiry.sources.kubelets.call(&inquiry.cluster, spec["nodeName"].text(), Method::GET, path).await?;
    Some(String::from_utf8_lossy(&output).into())
}

/// Whether `node` keeps the data of this `lineage` of the deleted `claim`.
pub async fn is_kept(inquiry: &Inquiry<'_>, node: &str, claim: &Key, lineage: &str) -> Result<bool, Status> {
    if !inquiry.cluster.find::<Node>("", node).is_some_and(|node| has_directories(node)) {
        return Ok(false);
    }
    let path = format!("{KEPT_VOLUMES_PATH}?namespace={}&claim={}", claim.namespace, claim.name);
    let answer = inquiry.sources.kubelets.call(&inquiry.cluster, node, Method::GET, path).await;
    let kept = answer.and_then(|body| serde_json::from_slice::<Vec<KeptVolume>>(&body).ok());
    let why = "which may keep the data of a volume, does not answer. Bring it back, or delete its Node";
    let kept = kept.ok_or_else(|| Status::unavailable(format_args!("node {node}, {why}")))?;
    Ok(kept.iter().any(|kept| kept.lineage == lineage))
}

/// Has every node erase what it keeps of a namespace, or of one claim there, and says how many volumes that was.
pub async fn erase(
    inquiry: &Inquiry<'_>,
    namespace: &str,
    claim: Option<&str>,
    since: Timestamp,
) -> Result<i64, Status> {
    let claim = claim.map(|claim| format!("&claim={claim}")).unwrap_or_default();
    let path = format!("{KEPT_VOLUMES_PATH}?namespace={namespace}&since={since}{claim}");
    let nodes = inquiry.cluster.all::<Node>(None).filter(|node| has_directories(node));
    let calls = Vec::from_iter(nodes.map(|node| {
        let node = node.key.name.as_str();
        let call = inquiry.sources.kubelets.call(&inquiry.cluster, node, Method::DELETE, path.clone());
        async move { call.await.and_then(|body| serde_json::from_slice::<i64>(&body).ok()).ok_or(node) }
    }));
    let answers: Vec<_> = stream::iter(calls).buffer_unordered(NODES_AT_ONCE).collect().await;
    answers.into_iter().sum::<Result<i64, _>>().map_err(|node| {
        Status::unavailable(format_args!("the rest is erased, but node {node} did not answer, and may keep a volume"))
    })
}

fn has_directories(node: &Object) -> bool {
    node.field(&["metadata", "annotations", DIRECTORIES_PATH]).is_string()
}
