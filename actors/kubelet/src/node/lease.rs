//! The node's heartbeat. It waits for neither the runtime nor any pod.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use troupe_bus::Cache;
use troupe_model::meta::Uid;
use troupe_model::node::NODE_LEASE_NAMESPACE;
use troupe_model::{Action, Key, Verb, time};

use crate::api::ApiWriter;
use crate::error::{Error, Result};

const RENEW_EVERY: Duration = Duration::from_secs(10);
const LASTS_SECONDS: i64 = 40;

/// A renewal that fails ends it, and the supervisor tries again sooner than the next would be due.
pub async fn keep(name: String, api: Arc<dyn ApiWriter>, cache: Cache) -> Result<()> {
    let name = name.as_str();
    let key = Key::of::<Lease>(NODE_LEASE_NAMESPACE, name);
    loop {
        let uid = registered(&cache, name).await;
        let lease = json!({
            "metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": LASTS_SECONDS, "renewTime": time::microseconds(Timestamp::now())},
        });
        let renew = async {
            match api.send(Action::new(key.clone(), Verb::MergePatch(lease.clone())), None).await {
                Err(status) if status.is_not_found() => api.send(Action::create(key.clone(), lease), None).await,
                answer => answer,
            }
        };
        tokio::time::timeout(RENEW_EVERY, renew)
            .await
            .map_err(|_| Error::refused("the Lease's renewal got no answer"))??;
        tokio::time::sleep(RENEW_EVERY).await;
    }
}

/// The UID of the Node `name`, once there is one.
async fn registered(cache: &Cache, name: &str) -> Uid {
    let mut cluster = cache.snapshot().await;
    loop {
        match cluster.find::<Node>("", name) {
            Some(node) => return node.meta.uid.clone(),
            None => cluster = cache.reaches(cluster.revision().next()).await,
        }
    }
}
