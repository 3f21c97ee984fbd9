//! What a pod can ask of its host.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use troupe_model::storage::DIRECTORY_NODE;

use super::grpc::{self, Message, one};
use super::*;

pub const CHECKS: &[fn(&Host)] = &[
    its_settings_reach_the_kernel,
    the_hosts_namespaces_and_a_runtime_class_are_had,
    files_follow_their_sources,
    volumes_can_be_mounted_inside_a_config_map,
    a_sub_path_cannot_leave_its_volume,
    a_grpc_probe_decides_readiness,
    an_https_probe_judges_no_certificate,
    a_sidecar_is_warned_before_its_turn_to_stop,
    a_resize_reaches_the_cgroup,
    a_log_is_rotated_and_a_follower_misses_nothing,
    a_local_directory_is_writable_and_reclaimed,
    a_pod_over_its_storage_limit_is_evicted,
];

fn its_settings_reach_the_kernel(host: &Host) {
    let sysctls = json!([{"name": "net.ipv4.tcp_fin_timeout", "value": "17"}]);
    let spec = json!({
        "restartPolicy": "Never", "hostname": "short", "hostAliases": [{"ip": "192.0.2.5", "hostnames": ["far"]}],
        "securityContext": {"sysctls": sysctls, "seccompProfile": {"type": "RuntimeDefault"}, "supplementalGroups": [77]},
    });
    let script = "echo $(hostname; cat /proc/sys/net/ipv4/tcp_fin_timeout; grep far /etc/hosts; grep Seccomp: /proc/1/status; id -G)";
    assert_eq!(output_of(host, &pod("kernel", script, json!({}), spec)), "short 17 192.0.2.5 far Seccomp: 2 0 77");
}

fn the_hosts_namespaces_and_a_runtime_class_are_had(host: &Host) {
    for handler in ["runc", "absent"] {
        let class = json!({"metadata": {"name": handler}, "handler": handler});
        host.api().post("/apis/node.k8s.io/v1/runtimeclasses", &class);
    }
    let spec = json!({"restartPolicy": "Never", "hostNetwork": true, "hostPID": true, "hostIPC": true, "runtimeClassName": "runc"});
    let script = "for kind in net pid ipc; do readlink /proc/self/ns/$kind; done";
    assert_eq!(output_of(host, &pod("of-host", script, json!({}), spec)), host.run(script));
    host.api().post(PODS, &pod("no-handler", IDLE, json!({}), json!({"runtimeClassName": "absent"})));
    assert_contains(&warning(host, "no-handler", "FailedCreatePodSandBox"), "absent");
    delete(host, "no-handler");
}

fn files_follow_their_sources(host: &Host) {
    host.run("kubectl create secret generic keys --from-literal key=old");
    let sources = json!([
        {"secret": {"name": "keys"}},
        {"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
        {"serviceAccountToken": {"path": "token", "audience": "vault"}},
    ]);
    start(host, &pod_with("files", IDLE, json!({"projected": {"sources": sources}}), json!({})));
    let inside = |script: &str| host.run(format!("kubectl exec files -- sh -c '{script}'"));
    assert_eq!(inside("stat -fc %T /v; cat /v/key"), "tmpfs\nold");
    let review = json!({"spec": {"token": inside("cat /v/token"), "audiences": ["vault"]}});
    let review = host.api().post("/apis/authentication.k8s.io/v1/tokenreviews", &review);
    assert_eq!(review["status"]["user"]["username"], "system:serviceaccount:default:default");
    host.api().patch("/api/v1/namespaces/default/secrets/keys", &json!({"stringData": {"key": "new"}}));
    host.api().patch(&format!("{PODS}/files"), &json!({"metadata": {"labels": {"tier": "web"}}}));
    until("the files change", || inside("echo $(cat /v/key) $(cat /v/labels)") == "new tier=\"web\"");
}

fn volumes_can_be_mounted_inside_a_config_map(host: &Host) {
    host.run("kubectl create configmap outer --from-literal key=value");
    let script = "touch /v/deep/scratch/file && cat /v/key /v/copy";
    let mut nested = pod_with("nested", script, json!({"configMap": {"name": "outer"}}), once());
    nested["spec"].push("volumes", json!({"name": "scratch"}));
    nested["spec"]["containers"][0].push("volumeMounts", json!({"name": "scratch", "mountPath": "/v/deep/scratch"}));
    nested["spec"]["containers"][0]
        .push("volumeMounts", json!({"name": "v", "mountPath": "/v/copy", "subPath": "key"}));
    assert_eq!(output_of(host, &nested), "valuevalue");
}

fn a_sub_path_cannot_leave_its_volume(host: &Host) {
    let mut linked = pod_with("linked", IDLE, json!({"emptyDir": {}}), json!({}));
    let mut init = linked["spec"]["containers"][0].clone();
    let target = scratch("outside");
    std::fs::create_dir(&target).unwrap();
    init.set("name", "init");
    init.set("command", json!(["ln", "-s", target, "/v/part"]));
    linked["spec"].push("initContainers", init);
    linked["spec"]["containers"][0]["volumeMounts"][0].set("subPath", "part");
    host.api().post(PODS, &linked);
    assert_contains(&warning(host, "linked", "Failed"), "leads out of its volume");
}

fn a_grpc_probe_decides_readiness(host: &Host) {
    const SERVING: u8 = 1;
    const NOT_SERVING: u8 = 2;
    let status = Arc::new(AtomicU8::new(SERVING));
    let told = status.clone();
    let _server = grpc::serve("192.168.77.1:9090", move |method, request| match (method, &*request.text(1)) {
        ("/grpc.health.v1.Health/Check", "shop") => one(Message::default().number(1, told.load(SeqCst))),
        _ => Err("there is no such service".into()),
    });
    let probe = json!({"grpc": {"port": 9090, "service": "shop"}, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 1});
    start(host, &pod("grpc", IDLE, json!({"readinessProbe": probe}), json!({"hostNetwork": true})));
    status.store(NOT_SERVING, SeqCst);
    wait(host, "grpc", |pod| !is_true(pod, "Ready"));
    assert_contains(&warning(host, "grpc", "Unhealthy"), "service unhealthy");
}

fn an_https_probe_judges_no_certificate(host: &Host) {
    // With no extensions, this makes a certificate of version 1.
    host.run("openssl req -new -newkey rsa:2048 -nodes -subj /CN=old -keyout old.key -out old.csr");
    host.run("openssl x509 -req -in old.csr -signkey old.key -out old.pem");
    let _server =
        host.spawn("old-server", "openssl s_server -www -accept 192.168.77.1:9443 -cert old.pem -key old.key");
    let probe = json!({"httpGet": {"scheme": "HTTPS", "port": 9443}, "periodSeconds": 1, "timeoutSeconds": 60});
    start(host, &pod("https", IDLE, json!({"readinessProbe": probe}), json!({"hostNetwork": true})));
    delete(host, "https");
}

fn a_sidecar_is_warned_before_its_turn_to_stop(host: &Host) {
    let marks = scratch("warnings");
    std::fs::create_dir(&marks).unwrap();
    let script = "trap 'until [ -s /v/said ]; do sleep 0.1; done; echo app >>/v/said; exit' TERM; touch /v/app; sleep 3600 & wait";
    let spec = json!({"terminationGracePeriodSeconds": 3600});
    let mut meshed = pod_with("meshed", script, json!({"hostPath": {"path": marks}}), spec);
    let mut proxy = meshed["spec"]["containers"][0].clone();
    proxy.set("name", "proxy");
    proxy.set("restartPolicy", "Always");
    proxy.set(
        "command",
        json!(["sh", "-c", "trap 'echo proxy >>/v/said; exit' TERM; touch /v/proxy; sleep 3600 & wait"]),
    );
    proxy.set("lifecycle", json!({"preStop": {"exec": {"command": ["sh", "-c", "echo hook >>/v/said"]}}}));
    meshed["spec"].push("initContainers", proxy);
    start(host, &meshed);
    until("both await TERM", || host.attempt("ls warnings/{app,proxy}"));
    delete(host, "meshed");
    assert_eq!(host.run("cat warnings/said"), "hook\napp\nproxy");
}

fn a_resize_reaches_the_cgroup(host: &Host) {
    let size = |cpu: &str, memory: &str| json!({"limits": {"cpu": cpu, "memory": memory}, "requests": {"cpu": "10m", "memory": "16Mi"}});
    let before = start(host, &pod("resized", IDLE, json!({"resources": size("500m", "32Mi")}), json!({})));
    let patch = json!({"spec": {"containers": [{"name": "main", "resources": size("250m", "64Mi")}]}});
    host.run(format!("kubectl patch pod resized --subresource resize -p '{patch}'"));
    let after = wait(host, "resized", |pod| container(pod)["resources"] == size("250m", "64Mi"));
    assert_eq!(container(&after)["containerID"], container(&before)["containerID"]);
    let files = "cat memory.max cpu.max 2>/dev/null || cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us";
    assert_eq!(
        host.run(format!("kubectl exec resized -- sh -c 'cd /sys/fs/cgroup; echo $({files})'")),
        "67108864 25000 100000"
    );
}

fn a_log_is_rotated_and_a_follower_misses_nothing(host: &Host) {
    let script =
        "echo 0; until [ -e /tmp/1 ]; do sleep 0.1; done; seq 3000; until [ -e /tmp/2 ]; do sleep 0.1; done; echo 3001";
    start(host, &pod("chatty", script, json!({}), once()));
    let mut follower = host.spawn("follower", "kubectl logs -f chatty");
    follower.wait_for("0");
    host.run("kubectl exec chatty -- touch /tmp/1");
    until("the log is rotated", || host.attempt("ls /var/log/pods/*_chatty_*/main/0.log{,.2*}"));
    until("the log is whole", || host.run("kubectl logs chatty --tail 1") == "3000");
    assert_eq!(host.run("kubectl logs chatty --tail 3000"), host.run("seq 3000"));
    // The command is ended with its container, and may not get to report its success.
    let _ = host.attempt("kubectl exec chatty -- touch /tmp/2");
    assert!(follower.wait().success());
    assert_eq!(follower.output().trim(), host.run("seq 0 3001"));
}

fn a_local_directory_is_writable_and_reclaimed(host: &Host) {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    host.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}),
    );
    let spec = json!({"restartPolicy": "Never", "securityContext": {"runAsUser": 1000}});
    output_of(
        host,
        &pod_with("keeper", "touch /v/file", json!({"persistentVolumeClaim": {"claimName": "data"}}), spec),
    );
    let directory = host.run("kubectl get pv -o jsonpath={..hostPath.path}");
    assert!(
        Path::new(&directory).starts_with(&host.data_dir) && Path::new(&directory).join("file").exists(),
        "{directory}"
    );
    host.run("kubectl delete pod/keeper pvc/data");
    wait_at(host, "/api/v1/persistentvolumes", |list| names(list).is_empty());
    assert!(!Path::new(&directory).exists());
    an_open_directory_is_closed_and_still_reclaimed(host);
}

fn an_open_directory_is_closed_and_still_reclaimed(host: &Host) {
    host.run("mkdir -m 755 archive && mkdir -m 777 archive/old && echo precious >archive/old/file");
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "hostPath": {"path": scratch("archive/old")},
        "persistentVolumeReclaimPolicy": "Delete",
    });
    let annotations = json!({DIRECTORY_NODE: "host", "pv.kubernetes.io/provisioned-by": "troupe.io/local-folder"});
    let metadata = json!({"name": "old", "annotations": annotations});
    host.api().post("/api/v1/persistentvolumes", &json!({"metadata": metadata, "spec": spec}));
    until("the volume has moved", || scratch("archive/old").is_symlink());
    assert_eq!(host.run("stat -c %a archive archive/old/..; cat archive/old/file"), "755\n700\nprecious");
    let gone = json!({"namespace": "default", "name": "gone", "uid": "gone"});
    host.api().patch("/api/v1/persistentvolumes/old", &json!({"spec": {"claimRef": gone}}));
    wait_at(host, "/api/v1/persistentvolumes", |list| names(list).is_empty());
    assert_eq!(host.run("find archive -name old"), "archive/troupe-volumes/troupe-kept/old");
    host.run("troupe forget namespace/default --yes");
    assert_eq!(host.run("find archive -name old"), "");
}

fn a_pod_over_its_storage_limit_is_evicted(host: &Host) {
    let mut filler = pod_with("filler", &format!("head -c 3000000 /dev/zero >/v/file; {IDLE}"), json!({}), json!({}));
    filler["spec"]["containers"][0].set("resources", json!({"limits": {"ephemeral-storage": "1Mi"}}));
    host.api().post(PODS, &filler);
    let evicted = wait(host, "filler", |pod| pod["status"]["reason"] == "Evicted");
    assert_contains(evicted["status"]["message"].text(), "exceeds the total limit of containers 1Mi");
}
