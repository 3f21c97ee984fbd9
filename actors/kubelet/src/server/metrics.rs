//! The kubelet's figures for Prometheus and metrics-server, under the names that their dashboards know.

use std::collections::BTreeMap;
use std::fmt;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;
use troupe_model::Json;

use super::page::MetricsPage;
use super::{ServerContext, stats};
use crate::metrics::METRICS;

pub async fn of_kubelet(backend: &ServerContext) -> Result<String, fmt::Error> {
    let mut page = MetricsPage::default();
    let roster = backend.workers.roster();
    let statuses = || roster.iter().map(|(_, worker_status)| worker_status);
    page.add("kubelet_node_name", &[("node", &backend.host.settings.node_name)], 1);
    page.add("kubelet_active_pods", &[], statuses().filter(|it| it.allocation.is_some()).count());
    page.add("kubelet_running_pods", &[], statuses().filter_map(|it| it.observed.live_sandbox()).count());
    for (state, running) in [("running", true), ("exited", false)] {
        let count = statuses().flat_map(|it| &it.observed.instances).filter(|it| it.is_running() == running).count();
        page.add("kubelet_running_containers", &[("container_state", state)], count);
    }
    let mounted: usize = statuses().map(|it| it.volumes.len()).sum();
    page.add("volume_manager_total_volumes", &[("state", "actual_state_of_world")], mounted);
    add_pvcs(&mut page, backend).await;
    Ok(page.to_string() + &METRICS.of_work()?)
}

async fn add_pvcs(page: &mut MetricsPage, backend: &ServerContext) {
    let pods = Vec::from_iter(stats::running(backend));
    // Pods may share a PVC, and a series must not come twice.
    let mut pvcs = BTreeMap::new();
    for (pod, worker_status) in &pods {
        for (name, volume) in worker_status.volumes.iter() {
            pvcs.extend(stats::pvc_of(pod, name).map(|pvc| ((pod.key.namespace.as_str(), pvc), volume)));
        }
    }
    let measured = join_all(pvcs.values().map(|volume| volume.usage())).await;
    for ((namespace, pvc), usage) in pvcs.keys().zip(measured) {
        let Some(usage) = usage else { continue };
        let figures = [
            ("available_bytes", usage.disk.bytes.available),
            ("capacity_bytes", usage.disk.bytes.total),
            ("used_bytes", usage.used_bytes),
            ("inodes", usage.disk.inodes.total),
            ("inodes_free", usage.disk.inodes.available),
            ("inodes_used", usage.disk.inodes.used()),
        ];
        for (name, value) in figures {
            let labels = [("namespace", *namespace), ("persistentvolumeclaim", pvc)];
            page.add(&format!("kubelet_volume_stats_{name}"), &labels, value);
        }
    }
}

pub fn of_resources(summary: &Value) -> String {
    let mut page = MetricsPage::default();
    let now = Timestamp::now().as_millisecond();
    let mut add = |scope: &str, labels: &[(&str, &str)], stats: &Value| {
        let seconds = stats["cpu"]["usageCoreNanoSeconds"].integer() as f64 / 1e9;
        page.add(&format!("{scope}_cpu_usage_seconds_total"), labels, format_args!("{seconds} {now}"));
        let bytes = stats["memory"]["workingSetBytes"].integer();
        page.add(&format!("{scope}_memory_working_set_bytes"), labels, format_args!("{bytes} {now}"));
        if let Some(start) = stats["startTime"].text().parse::<Timestamp>().ok().filter(|_| scope == "container") {
            page.add("container_start_time_seconds", labels, start.as_second());
        }
    };
    add("node", &[], &summary["node"]);
    for pod in summary["pods"].items() {
        let namespace = ("namespace", pod["podRef"]["namespace"].text());
        let name = ("pod", pod["podRef"]["name"].text());
        add("pod", &[namespace, name], pod);
        for container in pod["containers"].items() {
            add("container", &[("container", container["name"].text()), namespace, name], container);
        }
    }
    page.to_string()
}
