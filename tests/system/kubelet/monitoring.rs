//! What Prometheus and log collectors find on a node.

use super::*;

const KUBELET: &str = "/api/v1/nodes/host/proxy";
const VOLUME: &str = "
apiVersion: v1
kind: PersistentVolume
metadata: {name: measured}
spec: {storageClassName: measured, capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /run}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: measured}
spec: {storageClassName: measured, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
";

/// The value of the series `metric` that has `label`.
fn sample(page: &str, metric: &str, label: &str) -> Option<f64> {
    let line = page.lines().find(|line| line.split(['{', ' ']).next() == Some(metric) && line.contains(label))?;
    line.rsplit(' ').next()?.parse().ok()
}

#[test]
fn a_pod_is_measured_and_its_log_is_where_collectors_look() {
    sealed(|host| {
        host.up_with_node();
        let host = &host;
        host.feed("kubectl create -f -", VOLUME);
        let script = format!("head -c 100000 /dev/zero >/v/file; ping -c 1 192.168.77.1; echo hello there; {IDLE}");
        let mut measured = pod_with("measured", &script, json!({"emptyDir": {}}), json!({}));
        measured["spec"].push("volumes", json!({"name": "disk", "persistentVolumeClaim": {"claimName": "measured"}}));
        let main = &mut measured["spec"]["containers"][0];
        main.push("volumeMounts", json!({"name": "disk", "mountPath": "/disk", "readOnly": true}));
        main.set("resources", json!({"limits": {"cpu": "100m", "memory": "64Mi"}}));
        main.set("readinessProbe", json!({"exec": {"command": ["true"]}, "timeoutSeconds": 60}));
        let started = start(host, &measured);
        let id = container(&started)["containerID"].text().trim_start_matches("containerd://");
        until("the log is linked", || {
            host.attempt(format!("grep 'hello there' /var/log/containers/measured_default_main-{id}.log"))
        });

        let page = |path: &str| host.run(format!("kubectl get --raw {KUBELET}/{path}"));
        let of_pod = "pod=\"measured\"";
        let of_container = format!("name=\"{id}\"");
        let positive = [
            ("metrics/cadvisor", "container_cpu_usage_seconds_total", &*of_container),
            ("metrics/cadvisor", "container_cpu_cfs_periods_total", &of_container),
            ("metrics/cadvisor", "container_memory_working_set_bytes", &of_container),
            ("metrics/cadvisor", "container_spec_memory_limit_bytes", &of_container),
            ("metrics/cadvisor", "container_network_transmit_bytes_total", "pod=\"measured\",interface=\"eth0\""),
            ("metrics/probes", "prober_probe_total", of_pod),
            ("metrics", "kubelet_volume_stats_capacity_bytes", "persistentvolumeclaim=\"measured\""),
            ("metrics", "kubelet_runtime_operations_total", "run_podsandbox"),
            ("metrics", "kubelet_pod_start_duration_seconds_count", ""),
            ("metrics", "kubelet_pleg_relist_duration_seconds_count", ""),
        ];
        for (path, metric, label) in positive {
            let page = page(path);
            assert!(sample(&page, metric, label) > Some(0.0), "{metric} {label} in {page}");
        }
        let summary = host.api().get(&format!("{KUBELET}/stats/summary"));
        let figures = summary["pods"].items().iter().find(|pod| pod["podRef"]["name"] == "measured").unwrap();
        assert!((100_000..200_000).contains(&figures["volume"][0]["usedBytes"].integer()), "{figures}");
        assert_eq!(figures["volume"][1]["pvcRef"]["name"], "measured");
        assert!(figures["network"]["txBytes"].integer() > 0, "{figures}");

        delete(host, "measured");
        assert!(!page("metrics/probes").contains(of_pod));
        assert!(!host.run("ls /var/log/pods /var/log/containers").contains("measured"));
    });
}
