//! `/metrics/cadvisor`: what the kernel has counted for each pod and container, with cAdvisor's names and labels.
//!
//! Queries tell the rows apart by their labels. A pod's own cgroup has no `container` and no `image`, and its network is
//! on the row of its sandbox, which has an `image` only.

use std::sync::Arc;

use jiff::Timestamp;
use troupe_model::Object;
use troupe_model::pod::QosClass;

use super::page::MetricsPage;
use super::{ServerContext, stats};
use crate::containerd::SANDBOX_IMAGE;
use crate::error::Result;
use crate::host::{self, Cgroup, CgroupDetails, CgroupLimits, CgroupUsage, Cgroups, Interface};
use crate::pod::WorkerStatus;

const NANOS_IN_A_SECOND: f64 = 1e9;

/// Whom a series is about.
#[derive(Clone, Copy, Default)]
struct Row<'a> {
    container: &'a str,
    /// The cgroup's path.
    id: &'a str,
    image: &'a str,
    /// The runtime's id.
    name: &'a str,
    namespace: &'a str,
    pod: &'a str,
}

impl<'a> Row<'a> {
    fn labels(self, more: Option<(&'a str, &'a str)>) -> Vec<(&'a str, &'a str)> {
        let Self { container, id, image, name, namespace, pod } = self;
        let own = [
            ("container", container),
            ("id", id),
            ("image", image),
            ("name", name),
            ("namespace", namespace),
            ("pod", pod),
        ];
        own.into_iter().chain(more).collect()
    }
}

pub async fn page(backend: &Arc<ServerContext>) -> Result<String> {
    let backend = backend.clone();
    host::blocking(move || {
        let machine = &backend.host.machine;
        let cgroups = &backend.host.cgroups;
        let mut page = MetricsPage::default();
        page.add("machine_cpu_cores", &[], machine.cores);
        page.add("machine_memory_bytes", &[], machine.memory);
        let root = Row { id: "/", ..Row::default() };
        add_usage(&mut page, root, stats::usage_of_node(cgroups)?);
        add_network(&mut page, root, &Interface::of_node());
        add_cgroup(&mut page, Row::default(), cgroups, &Cgroup::of_class(QosClass::Guaranteed));
        for (pod, worker_status) in stats::running(&backend) {
            add_pod(&mut page, cgroups, &pod, &worker_status);
        }
        Ok(page.to_string())
    })
    .await
}

fn add_pod(page: &mut MetricsPage, cgroups: &Cgroups, pod: &Object, worker_status: &WorkerStatus) {
    let Some((group, sandbox)) = stats::cgroup_of(pod).zip(worker_status.observed.live_sandbox()) else { return };
    let of_pod = Row { namespace: &pod.key.namespace, pod: &pod.key.name, ..Row::default() };
    add_cgroup(page, of_pod, cgroups, &group);
    let id = format!("/{}", cgroups.path(&group.of_container(&sandbox.id)));
    let of_sandbox = Row { id: &id, image: SANDBOX_IMAGE, name: &sandbox.id, ..of_pod };
    add_network(page, of_sandbox, &stats::interfaces_of(cgroups, pod, worker_status));
    for instance in worker_status.observed.running() {
        let group = group.of_container(&instance.id);
        let id = format!("/{}", cgroups.path(&group));
        let row = Row { container: &instance.name, id: &id, image: &instance.image, name: &instance.id, ..of_pod };
        add_cgroup(page, row, cgroups, &group);
        page.add("container_start_time_seconds", &row.labels(None), instance.started.as_second());
    }
}

fn add_cgroup(page: &mut MetricsPage, row: Row, cgroups: &Cgroups, group: &Cgroup) {
    let usage = cgroups.usage(group);
    // The group has just gone, and zeros would look like counters that were reset.
    if usage.cpu_nanos == 0 {
        return;
    }
    let id = format!("/{}", cgroups.path(group));
    let row = Row { id: &id, ..row };
    add_usage(page, row, usage);
    add_details(page, row, cgroups.details(group));
}

fn add_usage(page: &mut MetricsPage, row: Row, usage: CgroupUsage) {
    let seconds = usage.cpu_nanos as f64 / NANOS_IN_A_SECOND;
    page.add("container_cpu_usage_seconds_total", &row.labels(Some(("cpu", "total"))), seconds);
    let figures = [
        ("container_last_seen", Timestamp::now().as_second()),
        ("container_memory_rss", usage.rss),
        ("container_memory_usage_bytes", usage.memory),
        ("container_memory_working_set_bytes", usage.working_set),
        ("container_threads", usage.pids),
    ];
    figures.into_iter().for_each(|(metric, value)| page.add(metric, &row.labels(None), value));
}

fn add_details(page: &mut MetricsPage, row: Row, details: CgroupDetails) {
    let labels = row.labels(None);
    page.add("container_memory_cache", &labels, details.cache);
    page.add("container_memory_swap", &labels, details.swap);
    page.add("container_oom_events_total", &labels, details.oom_kills);
    page.add("container_spec_memory_limit_bytes", &labels, details.memory_limit.unwrap_or(0));
    page.add("container_spec_cpu_period", &labels, CgroupLimits::PERIOD);
    if let Some(quota) = details.cpu_quota {
        page.add("container_spec_cpu_quota", &labels, quota);
        page.add("container_cpu_cfs_periods_total", &labels, details.periods);
        page.add("container_cpu_cfs_throttled_periods_total", &labels, details.throttled_periods);
        page.add(
            "container_cpu_cfs_throttled_seconds_total",
            &labels,
            details.throttled_nanos as f64 / NANOS_IN_A_SECOND,
        );
    }
    for disk in &details.disks {
        let device = disk.device();
        let figures = [
            ("container_fs_reads_total", disk.reads),
            ("container_fs_reads_bytes_total", disk.read_bytes),
            ("container_fs_writes_total", disk.writes),
            ("container_fs_writes_bytes_total", disk.written_bytes),
        ];
        figures.into_iter().for_each(|(metric, value)| page.add(metric, &row.labels(Some(("device", &device))), value));
    }
}

fn add_network(page: &mut MetricsPage, row: Row, interfaces: &[Interface]) {
    for interface in interfaces {
        let labels = row.labels(Some(("interface", &interface.name)));
        for (direction, traffic) in [("receive", interface.received), ("transmit", interface.sent)] {
            let host::Traffic { bytes, packets, errors, dropped } = traffic;
            for (what, value) in
                [("bytes", bytes), ("packets", packets), ("errors", errors), ("packets_dropped", dropped)]
            {
                page.add(&format!("container_network_{direction}_{what}_total"), &labels, value);
            }
        }
    }
}
