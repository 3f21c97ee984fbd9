//! The kubelet's figures for Prometheus and metrics-server, under the names that their dashboards know.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;
use troupe_model::Json;

use super::ServerContext;

/// Samples by metric. Labels hold only Kubernetes names, which need no escaping.
#[derive(Default)]
struct MetricsPage(BTreeMap<String, Vec<String>>);

impl MetricsPage {
    fn add(&mut self, metric: String, labels: &str, value: impl std::fmt::Display) {
        let sample = format!("{metric}{{{labels}}} {value}\n");
        self.0.entry(metric).or_default().push(sample);
    }

    fn text(self) -> String {
        let kind = |metric: &str| if metric.ends_with("_total") { "counter" } else { "gauge" };
        self.0
            .into_iter()
            .map(|(metric, samples)| format!("# TYPE {metric} {}\n{}", kind(&metric), samples.concat()))
            .collect()
    }
}

pub fn of_kubelet(backend: &ServerContext) -> String {
    let mut page = MetricsPage::default();
    let roster = backend.workers.roster();
    let observed = || roster.iter().map(|(_, worker_status)| &worker_status.observed);
    page.add("kubelet_node_name".into(), &format!("node={:?}", backend.host.settings.node_name), 1);
    page.add(
        "kubelet_active_pods".into(),
        "",
        roster.iter().filter(|(_, worker_status)| worker_status.allocation.is_some()).count(),
    );
    page.add("kubelet_running_pods".into(), "", observed().filter_map(|it| it.live_sandbox()).count());
    for (state, running) in [("running", true), ("exited", false)] {
        let count = observed().flat_map(|it| &it.instances).filter(|instance| instance.is_running() == running).count();
        page.add("kubelet_running_containers".into(), &format!("container_state={state:?}"), count);
    }
    page.text()
}

pub fn of_resources(summary: &Value) -> String {
    let mut page = MetricsPage::default();
    let now = Timestamp::now().as_millisecond();
    let mut add = |scope: &str, labels: &str, stats: &Value| {
        let seconds = stats["cpu"]["usageCoreNanoSeconds"].integer() as f64 / 1e9;
        page.add(format!("{scope}_cpu_usage_seconds_total"), labels, format_args!("{seconds} {now}"));
        let bytes = stats["memory"]["workingSetBytes"].integer();
        page.add(format!("{scope}_memory_working_set_bytes"), labels, format_args!("{bytes} {now}"));
        if let Some(start) = stats["startTime"].text().parse::<Timestamp>().ok().filter(|_| scope == "container") {
            page.add("container_start_time_seconds".into(), labels, start.as_second());
        }
    };
    add("node", "", &summary["node"]);
    for pod in summary["pods"].items() {
        let labels = format!("namespace={},pod={}", pod["podRef"]["namespace"], pod["podRef"]["name"]);
        add("pod", &labels, pod);
        for container in pod["containers"].items() {
            add("container", &format!("container={},{labels}", container["name"]), container);
        }
    }
    page.text()
}
