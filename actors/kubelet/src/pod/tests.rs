//! Workers and the reporter together, through restarts, outages and a runtime that misbehaves.

use std::fs;

use serde_json::{Value, json};
use troupe_kinds::fixture;
use troupe_model::{Json, Key};

use super::*;
use crate::host::{self, Machine};
use crate::rig::Rig;
use crate::runtime::fake::HANG;

fn condition(pod: &Value, name: &str) -> Value {
    pod["status"]["conditions"].items().iter().find(|it| it["type"] == name).cloned().unwrap_or_default()
}

fn asking(cpu: &str) -> Value {
    json!({"containers": [{"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}}]})
}

fn probed(kind: &str, command: &str) -> Value {
    json!({"containers": [{"name": "main", "image": "app", kind: {"exec": {"command": [command]}}}]})
}

fn assert_nothing_left(rig: &Rig) {
    let state = rig.runtime.state.lock();
    assert_eq!((state.sandboxes.len(), state.containers.len(), rig.context.workers.lock().len()), (0, 0, 0));
    for directory in ["kubelet/pods", "log/pods", "log/containers", "cgroups/cpu/kubepods/besteffort"] {
        assert_eq!(host::entries(&rig.directory.path().join(directory)).unwrap().len(), 0, "{directory}");
    }
}

#[tokio::test]
async fn a_pod_runs_comes_to_rest_and_leaves_nothing() {
    let mut rig = Rig::new();
    rig.create("web", json!({})).await;
    let running = rig.get("web");
    assert_eq!(
        (&running["status"]["phase"], &condition(&running, "Ready")["status"]),
        (&json!("Running"), &json!("True"))
    );
    rig.settle().await;
    assert_eq!(rig.get("web"), running);

    rig.patch(
        "web",
        &json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}}),
    );
    rig.settle().await;
    assert_eq!(rig.get("web"), Value::Null);
    assert_nothing_left(&rig);
}

#[tokio::test]
async fn a_pod_that_ends_at_once_shows_its_address_and_its_containers_by_name() {
    let mut rig = Rig::new();
    rig.runtime.state.lock().exit_at_once = true;
    let containers = ["b", "a"].map(|name| json!({"name": name, "image": "app"}));
    rig.create("short", json!({"restartPolicy": "Never", "containers": containers})).await;
    let status = &rig.get("short")["status"];
    assert_eq!([&status["phase"], &status["podIP"], &rig.container("short")["name"]], ["Succeeded", "192.0.2.7", "a"]);
}

#[tokio::test]
async fn a_pod_that_was_deleted_while_no_kubelet_ran_is_cleared_away() {
    let mut rig = Rig::new();
    rig.create("web", json!({})).await;
    rig.restart().await;
    rig.remove("web");
    rig.settle().await;
    assert_nothing_left(&rig);
}

#[tokio::test]
async fn an_exit_that_was_never_reported_is_not_followed_by_a_second_run() {
    let mut rig = Rig::new();
    rig.create("once", json!({"restartPolicy": "Never"})).await;
    rig.cut_off = true;
    rig.runtime.exit("once", 7);
    rig.settle().await;
    rig.restart().await;
    rig.cut_off = false;
    rig.settle().await;
    assert_eq!(rig.get("once")["status"]["phase"], "Failed");
    assert_eq!(rig.container("once")["state"]["terminated"]["exitCode"], 7);
    assert_eq!(rig.started(), ["once/main"]);
}

#[tokio::test]
async fn a_restart_and_a_newly_defaulted_field_change_neither_container_nor_readiness() {
    let mut rig = Rig::new();
    rig.create("web", probed("readinessProbe", "true")).await;
    let before = rig.get("web")["status"].clone();
    assert_eq!(before["containerStatuses"][0]["ready"], true);

    // No probe of the new kubelet ever answers, so readiness can only have been carried over.
    let mut spec = probed("readinessProbe", "hang");
    spec["containers"][0].set("terminationMessagePolicy", "File");
    rig.restart().await;
    rig.patch("web", &json!({"spec": spec}));
    rig.settle().await;
    assert_eq!(rig.get("web")["status"], before);
    assert_eq!(rig.started(), ["web/main"]);
}

#[tokio::test(start_paused = true)]
async fn one_pod_that_hangs_holds_up_no_other() {
    let mut rig = Rig::new();
    for number in 0..10 {
        rig.create(&format!("pod-{number}"), json!({})).await;
    }
    rig.runtime.state.lock().hung = Some("pod-0".into());
    let context = rig.context.clone();
    let cluster = rig.cluster.clone();
    let began = tokio::time::Instant::now();
    let stuck = tokio::spawn(async move { sync_pod(&context, &"uid-pod-0".into(), &cluster, None).await });
    tokio::task::yield_now().await;

    rig.runtime.exit("pod-5", 137);
    sync_pod(&rig.context, &"uid-pod-5".into(), &rig.cluster, None).await.unwrap();
    rig.report(&Key::of::<Pod>("default", "pod-5"));
    assert_eq!((&rig.container("pod-5")["restartCount"], rig.context.workers.roster().len()), (&json!(1), 10));
    assert!(began.elapsed() < HANG && !stuck.is_finished());

    assert!(stuck.await.unwrap().is_err());
    assert_eq!(rig.warnings(), ["pod-0 FailedSync"]);
}

#[tokio::test]
async fn containers_that_the_runtime_forgot_are_counted_and_follow_their_policy() {
    let mut rig = Rig::new();
    rig.create("always", json!({})).await;
    rig.create("never", json!({"restartPolicy": "Never"})).await;
    rig.runtime.state.lock().containers.clear();
    rig.restart().await;
    rig.settle().await;
    assert_eq!(rig.started(), ["always/main", "never/main", "always/main"]);
    assert_eq!(rig.container("always")["restartCount"], 1);
    assert_eq!(rig.get("never")["status"]["phase"], "Failed");
    assert_eq!(rig.container("never")["state"]["terminated"]["reason"], "ContainerStatusUnknown");
}

#[tokio::test]
async fn a_pod_that_cannot_run_says_why_in_its_status_and_in_an_event() {
    let mounting = |volume: Value| {
        let container = json!({"name": "main", "image": "app", "volumeMounts": [{"name": "v", "mountPath": "/v"}]});
        json!({"containers": [container], "volumes": [volume]})
    };
    let cases = [
        (mounting(json!({"name": "v", "configMap": {"name": "lost"}})), "FailedMount", "configmap \"lost\" not found"),
        (mounting(json!({"name": "v", "gitRepo": {"repository": "r"}})), "FailedMount", "gitRepo are not supported"),
        (mounting(json!({"name": "v", "csi": {"driver": "a.test"}})), "FailedMount", "registered CSI drivers"),
        (json!({"runtimeClassName": "vm"}), "FailedCreatePodSandBox", "RuntimeClass \"vm\" not found"),
        (json!({"hostUsers": false}), "FailedCreatePodSandBox", "user namespaces"),
        (json!({"containers": [{"name": "main", "image": "App"}]}), "InspectFailed", "must be lowercase"),
        (
            json!({"securityContext": {"sysctls": [{"name": "vm.swappiness", "value": "1"}]}}),
            "SysctlForbidden",
            "vm.swappiness",
        ),
        (json!({"nodeSelector": {"disk": "fast"}}), "NodeAffinity", "node affinity/selector"),
        (asking("3"), "OutOfcpu", "requested: 3000, used: 0, capacity: 2000"),
    ];
    for (spec, reason, cause) in cases {
        let mut rig = Rig::new();
        rig.create("web", spec).await;
        let told = [&rig.get("web")["status"]["message"], &rig.container("web")["state"]["waiting"]["message"]]
            .map(Value::clone);
        assert!(told.iter().any(|message| message.text().contains(cause)), "{cause}: {told:?}");
        let mut warnings = rig.warnings();
        warnings.dedup();
        assert_eq!((warnings, rig.started()), (vec![format!("web {reason}")], Vec::new()));
    }
}

#[tokio::test]
async fn a_resize_waits_for_room_and_restarts_nothing() {
    let mut rig = Rig::new();
    rig.create("web", asking("500m")).await;
    rig.create("other", asking("1")).await;
    for (cpu, reason) in [("3", "Infeasible"), ("1500m", "Deferred")] {
        rig.patch("web", &json!({"spec": asking(cpu)}));
        rig.settle().await;
        assert_eq!(condition(&rig.get("web"), "PodResizePending")["reason"], reason);
        assert_eq!(rig.container("web")["resources"]["requests"]["cpu"], "500m");
    }
    rig.remove("other");
    rig.settle().await;
    assert_eq!(condition(&rig.get("web"), "PodResizePending"), Value::Null);
    assert_eq!(rig.container("web")["resources"]["requests"]["cpu"], "1500m");
    assert_eq!(rig.started(), ["web/main", "other/main"]);
}

#[tokio::test]
async fn a_readiness_gate_holds_the_pod_until_its_condition_is_true() {
    let mut rig = Rig::new();
    rig.create("web", json!({"readinessGates": [{"conditionType": "a.test/balanced"}]})).await;
    assert_eq!(condition(&rig.get("web"), "Ready")["reason"], "ReadinessGatesNotReady");
    rig.patch("web", &json!({"status": {"conditions": [{"type": "a.test/balanced", "status": "True"}]}}));
    rig.settle().await;
    assert_eq!(
        ["Ready", "a.test/balanced"].map(|name| condition(&rig.get("web"), name)["status"].clone()),
        ["True"; 2]
    );
}

#[tokio::test]
async fn a_pod_past_its_deadline_is_stopped_and_fails() {
    let mut rig = Rig::new();
    rig.create("job", json!({"activeDeadlineSeconds": 3600})).await;
    rig.restart().await;
    rig.patch("job", &json!({"status": {"startTime": "2020-01-01T00:00:00Z"}}));
    rig.settle().await;
    let status = &rig.get("job")["status"];
    assert_eq!([&status["phase"], &status["reason"]], ["Failed", "DeadlineExceeded"]);
    assert_eq!(rig.container("job")["state"]["terminated"]["exitCode"], 143);
}

#[tokio::test(start_paused = true)]
async fn a_container_has_all_the_periods_that_its_liveness_probe_allows() {
    let mut rig = Rig::new();
    rig.create("slow", probed("livenessProbe", "false")).await;
    for (seconds, instances) in [(25, 1), (6, 2)] {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        rig.settle().await;
        assert_eq!(rig.started().len(), instances);
    }
    assert_eq!(rig.warnings(), ["slow Unhealthy"; 3]);
}

#[tokio::test]
async fn a_static_pod_whose_file_is_put_back_while_it_stops_runs_again() {
    let mut rig = Rig::new();
    let file = rig.directory.path().join("manifests/web.json");
    let put = |rig: &Rig| {
        fs::write(&file, crate::rig::pod("web", json!({})).to_string()).unwrap();
        manifests::load(&rig.context).unwrap();
    };
    fs::create_dir(file.parent().unwrap()).unwrap();
    put(&rig);
    rig.settle().await;
    let uid = rig.context.workers.lock().keys().next().unwrap().clone();
    fs::remove_file(&file).unwrap();
    manifests::load(&rig.context).unwrap();
    sync_pod(&rig.context, &uid, &rig.cluster, None).await.unwrap();
    put(&rig);
    rig.settle().await;
    assert_eq!(rig.started(), ["web-node-1/main"; 2]);
    assert_eq!(rig.get("web-node-1")["status"]["phase"], "Running");
}

#[tokio::test]
async fn a_relist_finds_an_exit_that_no_event_told_of_and_a_sandbox_that_has_no_worker() {
    let mut rig = Rig::new();
    rig.create("job", json!({"restartPolicy": "Never"})).await;
    let outdated = async |rig: &Rig| pleg::relist::outdated(&rig.context).await.unwrap();
    let uid = rig.get("job")["metadata"]["uid"].text().to_owned();
    assert_eq!(outdated(&rig).await, [""; 0]);
    rig.runtime.exit("job", 0);
    assert_eq!(outdated(&rig).await, [uid.as_str()]);
    rig.settle().await;
    assert_eq!(outdated(&rig).await, [""; 0]);
    rig.context.workers.lock().clear();
    assert_eq!(outdated(&rig).await, [uid.as_str()]);
}

#[tokio::test]
async fn a_step_that_fails_still_tells_that_the_container_has_ended() {
    let mut rig = Rig::new();
    rig.create("job", json!({"restartPolicy": "Never"})).await;
    rig.runtime.state.lock().fails_to_stop_sandboxes = true;
    rig.runtime.exit("job", 0);
    let uid = rig.get("job")["metadata"]["uid"].text().into();
    sync_pod(&rig.context, &uid, &rig.cluster, None).await.unwrap_err();
    rig.report(&Key::of::<Pod>("default", "job"));
    assert_eq!(rig.get("job")["status"]["phase"], "Succeeded");
}

#[tokio::test]
async fn a_start_that_a_restart_cut_off_is_made_again_and_fails_no_pod() {
    let mut rig = Rig::new();
    rig.cut_off = true;
    rig.create("job", json!({"restartPolicy": "Never"})).await;
    rig.runtime.exit("job", 128);
    rig.runtime.state.lock().containers.values_mut().for_each(|(_, status)| status.reason = "StartError".into());
    rig.restart().await;
    rig.cut_off = false;
    rig.settle().await;
    assert_eq!(
        (&rig.get("job")["status"]["phase"], &rig.container("job")["restartCount"]),
        (&json!("Running"), &json!(0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_deleted_while_it_waits_to_start_never_does() {
    let mut rig = Rig::new();
    let mut slow_starts = Vec::new();
    while let Ok(slot) = tokio::time::timeout(HANG, rig.context.starts.clone().slot()).await {
        slow_starts.push(slot);
    }
    rig.create("dropped", json!({})).await;
    rig.create("kept", json!({})).await;
    rig.remove("dropped");
    rig.settle().await;
    assert_eq!((rig.started().len(), rig.context.workers.lock().len()), (0, 1));
    slow_starts.pop();
    rig.settle().await;
    assert_eq!(rig.started(), ["kept/main"]);
}

fn isolate_all(rig: &mut Rig) {
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"},
        "spec": {"podSelector": {}, "policyTypes": ["Ingress"]},
    });
    fixture::put(&mut rig.cluster, policy);
}

/// Gives the UID of the static pod `web-node-1`.
fn add_static_pod(rig: &Rig) -> Uid {
    let file = rig.directory.path().join("manifests/web.json");
    let spec = json!({"containers": [{"name": "main", "image": "app:1"}]});
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, crate::rig::pod("web", spec).to_string()).unwrap();
    manifests::load(&rig.context).unwrap();
    rig.context.static_pods.lock().values().next().unwrap().meta.uid.clone()
}

#[tokio::test]
async fn a_static_pod_waits_for_its_mirror() {
    let mut rig = Rig::new();
    rig.cut_off = true;
    add_static_pod(&rig);
    rig.settle().await;
    assert_eq!(rig.started(), [""; 0]);
    rig.cut_off = false;
    rig.settle().await;
    assert_eq!(rig.started(), ["web-node-1/main"]);
}

#[tokio::test(start_paused = true)]
async fn without_a_control_plane_a_static_pod_is_as_isolated_as_it_last_was() {
    for (is_isolated, runs) in [(false, 2), (true, 1)] {
        let mut rig = Rig::new();
        add_static_pod(&rig);
        rig.settle().await;
        if is_isolated {
            isolate_all(&mut rig);
        }
        rig.settle().await;
        rig.restart().await;
        rig.runtime.exit("web-node-1", 1);
        sync_pod(&rig.context, &add_static_pod(&rig), &Snapshot::default(), None).await.unwrap();
        assert_eq!(rig.started().len(), runs);
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_pod_ends_if_a_new_policy_cannot_be_enforced() {
    for (lacks_bridge_filter, phase) in [(false, "Running"), (true, "Failed")] {
        let mut rig = Rig::on(Machine { lacks_bridge_filter, ..Default::default() });
        rig.create("web", json!({})).await;
        assert_eq!(rig.get("web")["status"]["phase"], "Running");
        isolate_all(&mut rig);
        rig.settle().await;
        assert_eq!(rig.get("web")["status"]["phase"], phase);
    }
}

#[tokio::test]
async fn an_selinux_label_is_never_dropped_in_silence() {
    let level = json!({"level": "s0:c1,c2"});
    let cases = [
        (true, false, &level, 1, None),
        (true, true, &level, 0, Some("web FailedCreatePodSandBox")),
        (false, true, &level, 1, Some("web SELinuxDisabled")),
        (true, true, &json!({}), 1, None),
        (true, true, &json!({"type": "spc_t", "level": "s0"}), 1, None),
    ];
    for (has_selinux, ignores_selinux, options, runs, warning) in cases {
        let mut rig = Rig::on(Machine { has_selinux, ..Default::default() });
        rig.context.findings.update(|it| it.ignores_selinux = ignores_selinux);
        rig.create("web", json!({"securityContext": {"seLinuxOptions": options}})).await;
        assert_eq!((rig.started().len(), rig.warnings().first().map(String::as_str)), (runs, warning), "{options}");
    }
}
