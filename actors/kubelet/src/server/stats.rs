//! What the node, its pods and their containers use. It is measured when asked for, and costs nothing in between.
//!
//! CPU and memory are read from the cgroups, so a container that hangs in the runtime holds up no figure.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Volume;
use serde_json::{Value, json};
use tokio::time::Instant;
use troupe_model::pod::Pod;
use troupe_model::{Json, Object, pod, time};

use super::ServerContext;
use crate::error::Result;
use crate::host::{self, Cgroup, CgroupUsage, Cgroups, FileSystem, Interface, Supply};
use crate::housekeeping::{Storage, spec_of};
use crate::pod::WorkerStatus;

/// A rate is taken over the usual window if there is a reading that old, and never over less than the shortest.
const MIN_WINDOW: Duration = Duration::from_millis(500);
const USUAL_WINDOW: Duration = Duration::from_secs(10);
const MAX_WINDOW: Duration = Duration::from_secs(120);
const NODE: &str = "";
const DEFAULT_INTERFACE: &str = "eth0";

/// The last few readings, the oldest first.
#[derive(Default)]
pub struct Rates(tokio::sync::Mutex<VecDeque<Arc<Reading>>>);

struct Reading {
    at: Instant,
    time: Timestamp,
    /// By pod UID, container id, or [`NODE`].
    usage: HashMap<String, CgroupUsage>,
}

/// Two readings, and what they say in the words of the summary.
struct Span(Arc<Reading>, Arc<Reading>);

impl Reading {
    async fn take(backend: &Arc<ServerContext>) -> Result<Arc<Self>> {
        let backend = backend.clone();
        host::blocking(move || {
            let at = Instant::now();
            let time = Timestamp::now();
            let cgroups = &backend.host.cgroups;
            let mut usage = HashMap::from([(NODE.to_owned(), usage_of_node(cgroups)?)]);
            for (object, worker_status) in running(&backend) {
                let Some(group) = cgroup_of(&object) else { continue };
                usage.insert(object.meta.uid.to_string(), cgroups.usage(&group));
                usage.extend(
                    worker_status
                        .observed
                        .running()
                        .map(|instance| (instance.id.clone(), cgroups.usage(&group.of_container(&instance.id)))),
                );
            }
            Ok(Arc::new(Self { at, time, usage }))
        })
        .await
    }
}

impl Rates {
    async fn measure(&self, backend: &Arc<ServerContext>) -> Result<Span> {
        let mut kept = self.0.lock().await;
        kept.retain(|reading| reading.at.elapsed() < MAX_WINDOW);
        while kept.get(1).is_some_and(|next| next.at.elapsed() >= USUAL_WINDOW) {
            kept.pop_front();
        }
        if kept.is_empty() {
            kept.push_back(Reading::take(backend).await?);
        }
        let before = kept[0].clone();
        tokio::time::sleep_until(before.at + MIN_WINDOW).await;
        let after = Reading::take(backend).await?;
        if kept.back().is_none_or(|last| last.at.elapsed() >= USUAL_WINDOW / 2) {
            kept.push_back(after.clone());
        }
        Ok(Span(before, after))
    }
}

impl Span {
    fn usage(&self, id: &str) -> CgroupUsage {
        self.1.usage.get(id).copied().unwrap_or_default()
    }

    /// What the earlier reading lacks has used all of its time since it `started`.
    fn figures(&self, id: &str, started: Option<Timestamp>) -> Value {
        let Self(before, after) = self;
        let time = time::seconds(self.1.time);
        let CgroupUsage { cpu_nanos, memory, working_set, rss, .. } = self.usage(id);
        let (nanos, since) = match before.usage.get(id) {
            Some(earlier) => (cpu_nanos - earlier.cpu_nanos, before.time),
            None => (cpu_nanos, started.unwrap_or(before.time)),
        };
        let seconds = after.time.duration_since(since).as_secs_f64().max(MIN_WINDOW.as_secs_f64());
        let mut figures = json!({
            "cpu": {"time": time, "usageNanoCores": (nanos.max(0) as f64 / seconds) as i64, "usageCoreNanoSeconds": cpu_nanos},
            "memory": {"time": time, "usageBytes": memory, "workingSetBytes": working_set, "rssBytes": rss},
        });
        figures.set("startTime", started.map(time::seconds));
        figures
    }

    fn of_pod(&self, pod: &Object, worker_status: &WorkerStatus) -> Value {
        let uid = &pod.meta.uid;
        let mut figures =
            self.figures(uid, worker_status.status.as_ref().and_then(|status| Some(status.start_time.as_ref()?.0)));
        figures.set("podRef", json!({"name": pod.key.name, "namespace": pod.key.namespace, "uid": uid}));
        figures.set("process_stats", json!({"process_count": self.usage(uid).pids}));
        figures.set("containers", json!([]));
        for instance in worker_status.observed.running().filter(|instance| self.1.usage.contains_key(&instance.id)) {
            let mut container = self.figures(&instance.id, Some(instance.started));
            container.set("name", instance.name.as_str());
            figures.push("containers", container);
        }
        figures
    }
}

pub fn running(backend: &ServerContext) -> impl Iterator<Item = (Arc<Object>, WorkerStatus)> + use<> {
    backend.workers.roster().into_iter().filter(|(_, worker_status)| worker_status.observed.live_sandbox().is_some())
}

fn volume_of<'a>(pod: &'a Object, name: &str) -> Option<&'a Volume> {
    spec_of(pod)?.volumes.iter().flatten().find(|volume| volume.name == name)
}

/// The name of the PVC behind one of the pod's volumes.
pub fn pvc_of(pod: &Object, volume: &str) -> Option<String> {
    match volume_of(pod, volume)? {
        Volume { persistent_volume_claim: Some(source), .. } => Some(source.claim_name.clone()),
        Volume { ephemeral: Some(_), .. } => Some(format!("{}-{volume}", pod.key.name)),
        _ => None,
    }
}

pub fn cgroup_of(pod: &Object) -> Option<Cgroup> {
    Some(Cgroup::of_pod(&pod.meta.uid, pod::qos_class(spec_of(pod)?)))
}

/// The root group of cgroup v2 does not count memory, so the machine's own figure serves for both versions.
pub fn usage_of_node(cgroups: &Cgroups) -> Result<CgroupUsage> {
    let used = Supply::memory()?.used();
    Ok(CgroupUsage { memory: used, working_set: used, ..cgroups.usage(&Cgroup::default()) })
}

/// A pod on the host's network has none of its own, and sums over pods would count the node's traffic again for each.
pub fn interfaces_of(cgroups: &Cgroups, pod: &Object, worker_status: &WorkerStatus) -> Vec<Interface> {
    let has_own = spec_of(pod).is_some_and(|spec| spec.host_network != Some(true));
    let sandbox = worker_status.observed.live_sandbox().filter(|_| has_own);
    let process = sandbox.and_then(|sandbox| cgroups.any_process(&cgroup_of(pod)?.of_container(&sandbox.id)));
    process.map(Interface::of_process).unwrap_or_default()
}

/// The figures of the default interface, or else of the first, stand at the top too.
fn of_network(interfaces: &[Interface], time: &str) -> Option<Value> {
    let figures = |Interface { name, received, sent }: &Interface| {
        json!({
            "name": name, "rxBytes": received.bytes, "rxErrors": received.errors,
            "txBytes": sent.bytes, "txErrors": sent.errors,
        })
    };
    let mut network = figures(interfaces.iter().find(|it| it.name == DEFAULT_INTERFACE).or(interfaces.first())?);
    network.set("time", time);
    network.set("interfaces", Vec::from_iter(interfaces.iter().map(figures)));
    Some(network)
}

fn of_disk(FileSystem { bytes, inodes }: &FileSystem, time: &str) -> Value {
    json!({
        "time": time, "availableBytes": bytes.available, "capacityBytes": bytes.total, "usedBytes": bytes.used(),
        "inodesFree": inodes.available, "inodes": inodes.total, "inodesUsed": inodes.used(),
    })
}

/// A `hostPath` is the node's, and not the pod's.
async fn of_volumes(pod: &Object, worker_status: &WorkerStatus, time: &str) -> Vec<Value> {
    let volumes = spec_of(pod).into_iter().flat_map(|spec| spec.volumes.iter().flatten());
    let names = Vec::from_iter(volumes.filter(|volume| volume.host_path.is_none()).map(|volume| volume.name.as_str()));
    let measured = join_all(names.into_iter().map(|name| of_volume(pod, worker_status, name, time))).await;
    measured.into_iter().flatten().collect()
}

async fn of_volume(pod: &Object, worker_status: &WorkerStatus, name: &str, time: &str) -> Option<Value> {
    let usage = worker_status.volumes.get(name)?.usage().await?;
    let mut figures = of_disk(&usage.disk, time);
    figures.set("name", name);
    figures.set("usedBytes", usage.used_bytes);
    figures.set("pvcRef", pvc_of(pod, name).map(|pvc| json!({"name": pvc, "namespace": pod.key.namespace})));
    Some(figures)
}

/// The document of `/stats/summary`. `with_storage` adds each pod's disk, volumes and network, which are slower to measure.
pub async fn summary(backend: &Arc<ServerContext>, rates: &Rates, with_storage: bool) -> Result<Value> {
    let span = rates.measure(backend).await?;
    let time = time::seconds(span.1.time);
    let layers = if with_storage { Some(Storage::layers(&*backend.runtime).await) } else { None };
    let mut pods = Vec::new();
    for (pod, worker_status) in running(backend) {
        let mut figures = span.of_pod(&pod, &worker_status);
        if let Some((layers, spec)) = layers.as_ref().zip(pod.decoded::<Pod>()?.spec.as_ref()) {
            let used = Storage::measure(&backend.host.layout, &pod, spec, layers).await?.total();
            figures.set("ephemeral-storage", json!({"time": time, "usedBytes": used}));
            figures.set("volume", of_volumes(&pod, &worker_status, &time).await);
            figures.set("network", of_network(&interfaces_of(&backend.host.cgroups, &pod, &worker_status), &time));
        }
        pods.push(figures);
    }
    let pids = Supply::pids().unwrap_or_default();
    let disk = |file_system: FileSystem| of_disk(&file_system, &time);
    let mut node = span.figures(NODE, None);
    node.slot("memory").set("availableBytes", backend.host.machine.memory - span.usage(NODE).working_set);
    node.set("nodeName", backend.host.settings.node_name.as_str());
    node.set("network", of_network(&Interface::of_node(), &time));
    node.set("runtime", json!({"imageFs": disk(FileSystem::at(&backend.host.layout.images())?)}));
    node.set("fs", disk(FileSystem::at(&backend.host.layout.home)?));
    node.set("rlimit", json!({"time": time, "maxpid": pids.total, "curproc": pids.used()}));
    Ok(json!({"node": node, "pods": pods, "windowMillis": (span.1.at - span.0.at).as_millis() as u64}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_over_the_window_or_over_the_life_of_what_is_younger() {
        let second = |second| Timestamp::from_second(second).unwrap();
        let reading = |at, usage: &[(&str, i64)]| {
            let usage = usage
                .iter()
                .map(|(id, nanos)| (id.to_string(), CgroupUsage { cpu_nanos: *nanos, ..Default::default() }));
            Arc::new(Reading { at: Instant::now(), time: second(at), usage: usage.collect() })
        };
        let span = Span(reading(100, &[("old", 500)]), reading(110, &[("old", 1500), ("new", 1000)]));
        let rate = |id, started| span.figures(id, Some(second(started)))["cpu"]["usageNanoCores"].integer();
        assert_eq!([rate("old", 1), rate("new", 108)], [100, 500]);
    }
}
