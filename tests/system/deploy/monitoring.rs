//! A real Prometheus with the usual scrape jobs, and the dashboard and the alerts in `deploy/monitoring`.

use std::fs;

use serde_json::{Value, json};

use super::DEPLOY;
use crate::harness::*;

/// What the usual rules and dashboards select. Each must be found.
const SELECTORS: [&str; 20] = [
    r#"apiserver_request_total{job="apiserver", verb="LIST", scope="cluster", resource="nodes", code="200"}"#,
    r#"apiserver_request_sli_duration_seconds_bucket{job="apiserver", verb="POST", scope="resource", le="1"}"#,
    r#"apiserver_request_sli_duration_seconds_bucket{job="apiserver", verb="LIST", scope="namespace", le="5"}"#,
    r#"apiserver_request_sli_duration_seconds_bucket{job="apiserver", verb="LIST", scope="cluster", le="30"}"#,
    r#"apiserver_request_terminations_total{job="apiserver"} == 0"#,
    r#"apiserver_client_certificate_expiration_seconds_count{job="apiserver"} > 0"#,
    r#"aggregator_unavailable_apiservice{job="apiserver", name="v1.example.com"} == 1"#,
    r#"aggregator_unavailable_apiservice_total{job="apiserver", name="v1.example.com"} >= 1"#,
    r#"kubernetes_build_info{git_version=~"v1.34.*"}"#,
    r#"rest_client_requests_total{job="apiserver", code="200"}"#,
    r#"workqueue_adds_total{name="workloads"} > 0"#,
    r#"scheduler_pod_scheduling_sli_duration_seconds_count > 0"#,
    r#"scheduler_scheduling_algorithm_duration_seconds_count > 0"#,
    r#"scheduler_scheduling_attempt_duration_seconds_count{result="scheduled"} > 0"#,
    r#"scheduler_pending_pods{queue="unschedulable"} == 1"#,
    r#"kubelet_running_pods{job="kubelet"} == 1"#,
    r#"kubelet_certificate_manager_server_ttl_seconds > 604800"#,
    r#"kubelet_server_expiration_renew_errors == 0"#,
    r#"container_memory_working_set_bytes{job="cadvisor", pod="web", image!=""}"#,
    r#"process_resident_memory_bytes{job="troupe"} > 0"#,
];

fn ask(host: &Host, path: &str, query: &str) -> Result<Value, String> {
    let curl = format!("curl -fsS --get http://127.0.0.1:9090/api/v1/{path} --data-urlencode 'query={query}'");
    Ok(serde_json::from_str::<Value>(&host.attempt(curl)?).unwrap()["data"].take())
}

#[track_caller]
fn until_found(host: &Host, query: &str) {
    until(query, || ask(host, "query", query).is_ok_and(|data| data["result"] != json!([])));
}

/// The words of a query that have an underscore, and are neither functions nor labels.
fn metrics_in(query: &str) -> impl Iterator<Item = &str> {
    let words = query.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.filter(|word| word.contains('_') && !["histogram_quantile", "request_kind"].contains(word))
}

fn start_prometheus(host: &Host) -> Background {
    fs::write("prometheus.yaml", include_str!("prometheus.yaml")).unwrap();
    host.run(format!(
        "kubectl create serviceaccount prometheus
         kubectl create clusterrolebinding scraper --clusterrole system:monitoring --serviceaccount default:prometheus
         kubectl create token prometheus >token
         kubectl get configmap kube-root-ca.crt -o 'jsonpath={{.data.ca\\.crt}}' >ca.crt
         sed '1,/^spec:/d' {DEPLOY}/monitoring/alerts.yaml >alerts.yaml
         promtool check rules --lint-fatal alerts.yaml"
    ));
    let flags = "--config.file prometheus.yaml --storage.tsdb.path series --web.listen-address 127.0.0.1:9090";
    host.spawn("prometheus", format!("prometheus {flags}"))
}

#[test]
fn prometheus_finds_every_series_that_rules_and_dashboards_read_and_none_twice() {
    sealed(|host| {
        host.up_with_node();
        let _apart = host.with("TROUPE_HEALTH_LISTEN", "127.0.0.1:8081").run_roles("scheduler", "scheduler");
        let _prometheus = start_prometheus(&host);
        host.run(format!(
            r#"kubectl run web --image {IMAGE}
               kubectl run homeless --image {IMAGE} --overrides '{{"spec": {{"nodeSelector": {{"no": "such"}}}}}}'
               kubectl create deployment idle --image {IMAGE} --replicas 0
               kubectl get pods,nodes"#
        ));
        host.apply(&json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.example.com"},
            "spec": {
                "group": "example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
                "service": {"namespace": "default", "name": "absent"},
            },
        }));
        let unavailable = json!({"status": {"conditions": [{"type": "Available", "status": "False"}]}});
        host.run(format!(
            "kubectl patch apiservice v1.example.com --subresource status --type merge -p '{unavailable}'"
        ));
        until_found(&host, "sum(up) == 4");
        SELECTORS.iter().for_each(|selector| until_found(&host, selector));
        // There are two processes, and the kubelet shares the API's.
        until_found(&host, "count(process_start_time_seconds) == 2");

        let dashboard = fs::read(format!("{DEPLOY}/monitoring/dashboard.json")).unwrap();
        let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
        let rules = ask(&host, "rules", "").unwrap();
        let panels = dashboard["panels"].as_array().unwrap().iter().map(|panel| &panel["targets"][0]["expr"]);
        let alerts = rules["groups"][0]["rules"].as_array().unwrap().iter().map(|rule| &rule["query"]);
        for query in panels.chain(alerts) {
            let query = query.as_str().unwrap().replace("$__rate_interval", "1m").replace("$job", ".*");
            ask(&host, "query", &query).unwrap();
            metrics_in(&query).for_each(|metric| until_found(&host, metric));
        }
    });
}
