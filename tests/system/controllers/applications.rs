//! What needs real containers: the autoscaler's measurements, and volumes that are directories on the node.

use std::fs;

use serde_json::{Value, json};

use super::condition;
use crate::harness::*;

#[test]
fn one_application_scales_with_its_load_and_another_keeps_its_data() {
    sealed(|host| {
        host.up_with_node();
        start_a_busy_application(&host);
        a_pvc_gets_a_directory_that_outlives_its_pod_and_goes_with_it(&host);
        replicas_follow_cpu_and_memory(&host);
    });
}

fn workload(kind: &str, name: &str, container: &Value) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn start_a_busy_application(host: &Host) {
    let container = json!({
        "name": "main", "image": IMAGE, "command": ["sh", "-c", "while true; do :; done"],
        "resources": {"requests": {"cpu": "2m"}, "limits": {"cpu": "100m"}},
    });
    host.apply(&workload("Deployment", "busy", &container));
    // Not `--cpu`, which a kubectl older than 1.34 lacks.
    host.run("kubectl autoscale deployment busy --max 3 --cpu-percent 50");
}

fn replicas_follow_cpu_and_memory(host: &Host) {
    let autoscaler =
        until("the autoscaler acts", || Some(host.get("hpa/busy")).filter(|it| it["status"]["desiredReplicas"] == 3));
    assert_eq!(host.get("deployment/busy")["spec"]["replicas"], 3);
    assert_eq!(condition(&autoscaler, "ScalingLimited")["reason"], "TooManyReplicas");
    assert!(autoscaler["status"]["currentMetrics"][0]["resource"]["current"]["averageUtilization"].as_i64() > Some(55));
    until("an Event says so", || host.run("kubectl events --for hpa/busy").contains("New size: 3"));
    host.run("kubectl rollout status deployment/busy --timeout 2m");

    let memory = json!({"type": "Resource", "resource": {"name": "memory", "target": {"type": "AverageValue", "averageValue": "1Gi"}}});
    let patch = json!({"spec": {"metrics": [memory], "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}});
    host.run(format!("kubectl patch hpa busy --type merge -p '{patch}'"));
    until("one replica is enough", || host.get("deployment/busy")["spec"]["replicas"] == 1);
}

fn a_pvc_gets_a_directory_that_outlives_its_pod_and_goes_with_it(host: &Host) {
    let container = json!({
        "name": "main", "image": IMAGE, "command": ["sh", "-c", "echo start >>/data/diary; cat /data/diary; sleep 600"],
        "securityContext": {"runAsUser": 65534}, "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let pvc = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut set = workload("StatefulSet", "db", &container);
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": pvc}]);
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
    host.apply(&set);
    until("the pod writes", || host.attempt("kubectl logs db-0").is_ok_and(|log| log == "start"));
    host.run("kubectl delete pod db-0 --timeout 2m");
    until("its successor reads that", || host.attempt("kubectl logs db-0").is_ok_and(|log| log == "start\nstart"));

    let directory = host.data_dir.join("volumes").join(name(&host.get("persistentvolumes")["items"][0]));
    assert_eq!(fs::read_to_string(directory.join("diary")).unwrap(), "start\nstart\n");
    let before = revision(&host.api().get("/api/v1/namespaces"));
    host.run("kubectl delete statefulset db");
    until("the claim and its volume go", || names(&host.get("pvc,pv")).is_empty());
    assert!(!directory.exists());

    host.run(format!("troupe rewind namespace/default --revision {before} --yes"));
    until("its data is back", || host.attempt("kubectl logs db-0").is_ok_and(|log| log == "start\nstart\nstart"));
    host.run("kubectl delete statefulset db");
    until("they go again", || names(&host.get("pvc,pv")).is_empty());
    let diaries = "find $TROUPE_DATA_DIR/volumes -name diary | wc -l";
    assert_eq!(host.run(diaries), "1");
    host.run("troupe forget pvc/data-db-0 --yes");
    assert_eq!(host.run(diaries), "0");
}
