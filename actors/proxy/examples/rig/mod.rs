//! What the proxy's benchmarks share.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use serde_json::Value;
use troupe_kinds::fixture;
use troupe_model::Snapshot;
use troupe_proxy::{Catalog, Forwarder, Settings};

pub fn isolate() -> Result<(), String> {
    unshare(CloneFlags::CLONE_NEWNET).map_err(|error| format!("cannot make a network namespace; are you root? {error}"))
}

/// The time to load `objects` into the kernel of `node-0`, and the median time from a change in the cache to there.
pub async fn measure(
    objects: Vec<Value>,
    changes: impl Iterator<Item = Value>,
) -> Result<(Duration, Duration), Box<dyn Error>> {
    let settings = Arc::new(Settings {
        node_name: "node-0".into(),
        address: "192.0.2.2".parse()?,
        kubelet_port: 10250,
        pod_cidr: "10.244.0.0/16".parse()?,
        service_cidr: "10.96.0.0/16".parse()?,
        cluster_dns: "10.96.0.10".parse()?,
        cluster_domain: "cluster.local".into(),
        own_bridge: true,
    });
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
        catalog.note_policies(&cluster);
        forwarder.sync(&catalog).await.map(|()| began.elapsed())
    };
    let load = write(objects).await?;
    let mut times = Vec::new();
    for change in changes {
        times.push(write(vec![change]).await?);
    }
    times.sort();
    Ok((load, times[times.len() / 2]))
}
