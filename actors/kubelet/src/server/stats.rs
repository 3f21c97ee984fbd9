//! What the node, its pods and their containers use. It is measured when asked for, and costs nothing in between.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::time::Instant;
use troupe_model::{pod, time};

use crate::error::Result;
use crate::host::{self, Disk, Group, Supply, Usage};
use crate::kubelet::Kubelet;
use crate::runtime::cri;

/// A rate is taken over at least the first of these, and from a reading no older than the second.
const WINDOW: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(120));
const NODE: &str = "";

/// The last reading, from which the next one's rates are taken.
#[derive(Default)]
pub struct Rates(tokio::sync::Mutex<Option<Reading>>);

struct Reading {
    at: Instant,
    /// By pod UID, container id, or [`NODE`].
    usage: HashMap<String, Usage>,
    /// Bytes in each container's writable layer.
    layers: HashMap<String, i64>,
}

impl Reading {
    async fn take(kubelet: &Arc<Kubelet>) -> Result<Self> {
        let (containers, at, shared) = (kubelet.runtime.stats().await?, Instant::now(), kubelet.clone());
        let mut usage: HashMap<_, _> = host::blocking(move || {
            let pods = shared.roster().into_iter().filter_map(|(object, _)| {
                let class = pod::qos_class(object.decoded::<Pod>().ok()?.spec.as_ref()?);
                Some((object.meta.uid.to_string(), shared.cgroups.usage(&Group::of_pod(&object.meta.uid, class))))
            });
            // The root group of cgroup v2 does not count memory, so the machine's own figure serves for both versions.
            let used = Supply::memory()?.used();
            let node = Usage { memory: used, working_set: used, ..shared.cgroups.usage(&Group::default()) };
            Ok(pods.chain([(NODE.into(), node)]).collect())
        })
        .await?;
        let (number, mut layers) =
            (|it: Option<cri::UInt64Value>| it.map_or(0, |it| host::signed(it.value)), HashMap::new());
        for stats in containers {
            let (id, memory) = (stats.attributes.unwrap_or_default().id, stats.memory.unwrap_or_default());
            let [cpu_nanos, memory, working_set, rss] = [
                stats.cpu.unwrap_or_default().usage_core_nano_seconds,
                memory.usage_bytes,
                memory.working_set_bytes,
                memory.rss_bytes,
            ]
            .map(number);
            layers.insert(id.clone(), number(stats.writable_layer.unwrap_or_default().used_bytes));
            usage.insert(id, Usage { cpu_nanos, memory, working_set, rss, pids: 0 });
        }
        Ok(Self { at, usage, layers })
    }
}

/// The document of `/stats/summary`.
pub async fn summary(kubelet: &Arc<Kubelet>, rates: &Rates) -> Result<Value> {
    let mut last = rates.0.lock().await;
    let before = match last.take().filter(|last| last.at.elapsed() < WINDOW.1) {
        Some(recent) => recent,
        None => Reading::take(kubelet).await?,
    };
    tokio::time::sleep_until(before.at + WINDOW.0).await;
    let (after, time) = (&*last.insert(Reading::take(kubelet).await?), time::seconds(Timestamp::now()));
    let cpu = |id: &str| {
        let [before_nanos, nanos] = [&before, after].map(|reading| reading.usage.get(id).map_or(0, |it| it.cpu_nanos));
        let rate = (nanos - before_nanos).max(0) as f64 / (after.at - before.at).as_secs_f64();
        json!({"time": time, "usageNanoCores": rate as i64, "usageCoreNanoSeconds": nanos})
    };
    let usage = |id: &str| after.usage.get(id).copied().unwrap_or_default();
    let memory = |id: &str| {
        let Usage { memory, working_set, rss, .. } = usage(id);
        json!({"time": time, "usageBytes": memory, "workingSetBytes": working_set, "rssBytes": rss})
    };
    let pods = kubelet.roster().into_iter().filter(|(_, shown)| shown.observed.live_sandbox().is_some()).map(|(pod, shown)| {
        let containers = shown.observed.running().map(|run| {
            json!({
                "name": run.name, "startTime": time::seconds(run.started), "cpu": cpu(&run.id), "memory": memory(&run.id),
                "rootfs": {"time": time, "usedBytes": after.layers.get(&run.id).unwrap_or(&0)},
            })
        });
        let uid = &pod.meta.uid;
        json!({
            "podRef": {"name": pod.key.name, "namespace": pod.key.namespace, "uid": uid},
            "startTime": shown.status.as_ref().and_then(|status| status.start_time.as_ref()),
            "containers": Vec::from_iter(containers), "cpu": cpu(uid), "memory": memory(uid),
            "process_stats": {"process_count": usage(uid).pids},
        })
    });
    let (Disk { bytes, inodes }, pids) = (Disk::at(&kubelet.settings.data_dir)?, Supply::pids().unwrap_or_default());
    let disk = json!({
        "time": time, "availableBytes": bytes.available, "capacityBytes": bytes.total, "usedBytes": bytes.used(),
        "inodesFree": inodes.available, "inodes": inodes.total, "inodesUsed": inodes.used(),
    });
    let mut node_memory = memory(NODE);
    node_memory["availableBytes"] = (kubelet.machine.memory - usage(NODE).working_set).into();
    Ok(json!({
        "node": {
            "nodeName": kubelet.settings.node_name, "cpu": cpu(NODE), "memory": node_memory, "fs": disk,
            "runtime": {"imageFs": disk}, "rlimit": {"time": time, "maxpid": pids.total, "curproc": pids.used()},
        },
        "pods": Vec::from_iter(pods),
    }))
}
