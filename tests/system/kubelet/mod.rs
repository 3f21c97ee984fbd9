//! The kubelet with a real containerd. What only a runtime that misbehaves can show is in the kubelet's own tests.

mod csi;
mod devices;
mod grpc;
mod monitoring;
mod pods;
mod pressure;
mod recovery;
mod registry;
mod restarts;
mod runtime;
mod ways_in;

use serde_json::{Value, json};
use troupe_model::Json;

use crate::harness::*;

const PODS: &str = "/api/v1/namespaces/default/pods";
/// Ends a script that is to run until its container is stopped.
const IDLE: &str = "trap exit TERM; sleep 3600 & wait";

#[test]
fn pods_get_what_they_ask_for() {
    sealed(|host| {
        let host = host.with("TROUPE_KUBELET__HOUSEKEEPING_SECONDS", 1).with("TROUPE_KUBELET__LOG_MAX_SIZE", "64Ki");
        host.up_with_node();
        side_by_side(&host, &[pods::CHECKS, ways_in::CHECKS, devices::CHECKS].concat());
    });
}

/// Most of a check's time is spent waiting, so those that share a cluster run at once.
fn side_by_side(host: &Host, checks: &[fn(&Host)]) {
    std::thread::scope(|scope| checks.iter().for_each(|check| drop(scope.spawn(move || check(host)))));
}

/// A pod whose one container, `main`, runs `script`. Both it and the spec have the further fields that are given.
fn pod(name: &str, script: &str, mut container: Value, mut spec: Value) -> Value {
    container.set("name", "main");
    container.set_default("image", IMAGE);
    container.set("command", json!(["sh", "-c", script]));
    spec.set("containers", json!([container]));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// A pod that has one volume at `/v`.
fn pod_with(name: &str, script: &str, mut volume: Value, mut spec: Value) -> Value {
    volume.set("name", "v");
    spec.set("volumes", json!([volume]));
    pod(name, script, json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}), spec)
}

fn once() -> Value {
    json!({"restartPolicy": "Never"})
}

fn is_true(object: &Value, condition: &str) -> bool {
    object["status"]["conditions"].items().iter().any(|it| it["type"] == condition && it["status"] == "True")
}

fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

/// The object at `path`, once it `holds`.
#[track_caller]
fn wait_at(host: &Host, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut api = host.api();
    until(&format!("{path} is as it should be"), || {
        let found = api.call("GET", path, &Value::Null).map_err(|error| error.to_string())?.body;
        if holds(&found) { Ok(found) } else { Err(found["status"].to_string()) }
    })
}

#[track_caller]
fn wait(host: &Host, pod: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_at(host, &format!("{PODS}/{pod}"), holds)
}

/// Creates `pod`, and gives it once it is ready.
#[track_caller]
fn start(host: &Host, pod: &Value) -> Value {
    wait(host, name(&host.api().post(PODS, pod)), |pod| is_true(pod, "Ready"))
}

/// Creates `pod`, and gives its log once it has succeeded.
#[track_caller]
fn output_of(host: &Host, pod: &Value) -> String {
    let mut api = host.api();
    let ended =
        wait(host, name(&api.post(PODS, pod)), |pod| matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed"));
    let log = host.run(format!("kubectl logs {}", name(pod)));
    assert_eq!(ended["status"]["phase"], "Succeeded", "{log}");
    log
}

#[track_caller]
fn delete(host: &Host, pod: &str) {
    host.api().delete(&format!("{PODS}/{pod}"));
    wait(host, pod, |answer| answer["code"] == 404);
}

/// The message of a warning about `subject`, once there is one.
#[track_caller]
fn warning(host: &Host, subject: &str, reason: &str) -> String {
    let path = format!("/api/v1/events?fieldSelector=involvedObject.name={subject},reason={reason},type=Warning");
    wait_at(host, &path, |events| !events["items"].items().is_empty())["items"][0]["message"].text().into()
}
