//! A node that runs low: what it says, whom it evicts, and what it collects.

use super::*;

const NODES: &str = "/api/v1/nodes";

fn brisk(host: &Host) -> Host {
    host.with("TROUPE_KUBELET__HOUSEKEEPING_SECONDS", 1).with("TROUPE_KUBELET__EVICTION__HOLD_SECONDS", 3)
}

#[test]
fn a_node_under_pressure_is_tainted_and_evicts_the_right_pod() {
    sealed(|host| {
        // The machine's own memory and disk are shared, so the pods are given 256 MiB of the one and 16 MiB of the other.
        let all: u64 = host.run("awk '/MemTotal/ {print $2}' /proc/meminfo").parse().unwrap();
        let host = brisk(&host).with("TROUPE_KUBELET__SYSTEM_RESERVED__MEMORY", format!("{}Ki", all - (256 << 10)));
        let host = host.with("TROUPE_KUBELET__EVICTION__DISK_AVAILABLE", "8Mi");
        host.up_with_node();
        host.run(
            "mount -t tmpfs -o size=16m tmpfs $TROUPE_DATA_DIR/kubelet; kubectl create priorityclass high --value 9",
        );
        let filling = |name, mebibytes: u32, medium: &str, spec| {
            let script = format!("dd if=/dev/zero of=/v/file bs=1M count={mebibytes}; {IDLE}");
            pod_with(name, &script, json!({"emptyDir": {"medium": medium}}), spec)
        };

        // Of three that are too much together, one is within its request, and one of the others has priority.
        let mut modest = filling("modest", 60, "Memory", json!({}));
        modest["spec"]["containers"][0].set("resources", json!({"requests": {"memory": "100Mi"}}));
        let important = filling("important", 50, "Memory", json!({"priorityClassName": "high"}));
        for pod in [modest, important] {
            start(&host, &pod);
        }
        evicts(&host, &filling("plain", 60, "Memory", json!({})), "MemoryPressure", "memory-pressure", "memory");
        evicts(&host, &filling("large", 10, "", json!({})), "DiskPressure", "disk-pressure", "ephemeral-storage");
        assert_eq!(
            host.run("kubectl get pods --field-selector status.phase=Running -o name"),
            "pod/important\npod/modest"
        );

        let host = host.with("TROUPE_KUBELET__EVICTION__PIDS_AVAILABLE", "100%");
        host.run("troupe down");
        host.spawn("up", "troupe up").wait_for("The API is serving");
        wait_at(&host, &format!("{NODES}/host"), |node| {
            is_true(node, "PIDPressure") && is_tainted(node, "pid-pressure")
        });
        assert_contains(&warning(&host, "modest", "Evicted"), "low on resource: pids");
    });
}

fn is_tainted(node: &Value, taint: &str) -> bool {
    node["spec"]["taints"].items().iter().any(|it| it["key"] == format!("node.kubernetes.io/{taint}"))
}

/// `pod` takes the node over a threshold and is evicted for it, and the node recovers.
fn evicts(host: &Host, pod: &Value, condition: &str, taint: &str, resource: &str) {
    let mut api = host.api();
    let mut nodes = api.watch(NODES, "").unwrap().map(|(_, node)| node);
    api.post(PODS, pod);
    assert!(nodes.any(|node| is_true(&node, condition) && is_tainted(&node, taint)));
    let evicted = wait(host, name(pod), |pod| pod["status"]["phase"] == "Failed");
    assert_eq!(evicted["status"]["reason"], "Evicted");
    assert_contains(evicted["status"]["message"].text(), &format!("low on resource: {resource}"));
    assert!(is_true(&evicted, "DisruptionTarget"));
    assert!(nodes.any(|node| !is_true(&node, condition) && !is_tainted(&node, taint)));
}

#[test]
fn a_private_image_is_pulled_and_what_is_dead_or_unused_is_collected() {
    sealed(|host| {
        let host = brisk(&registry::configure(&host)).with("TROUPE_KUBELET__IMAGE_MIN_AGE_SECONDS", 1);
        let host =
            host.with("TROUPE_KUBELET__IMAGE_GC_HIGH_PERCENT", 0).with("TROUPE_KUBELET__IMAGE_GC_LOW_PERCENT", 0);
        let mut api = host.up_with_node();
        registry::serve(&host);
        let private = format!("{}/app:1", registry::HOST);
        api.post(PODS, &pod("stranger", IDLE, json!({"image": private}), json!({})));
        wait(&host, "stranger", |pod| {
            container(pod)["state"]["waiting"]["message"].text().contains("401 Unauthorized")
        });
        delete(&host, "stranger");
        let login = format!(
            "--docker-server {} --docker-username {} --docker-password {}",
            registry::HOST,
            registry::USER,
            registry::PASSWORD
        );
        host.run(format!("kubectl create secret docker-registry login {login}"));
        start(&host, &pod("app", IDLE, json!({"image": private}), json!({"imagePullSecrets": [{"name": "login"}]})));

        for (image, restarts) in [(IMAGE, 1), (&*private, 2), (IMAGE, 3)] {
            host.run(format!("kubectl set image pod/app main={image}"));
            wait(&host, "app", |pod| container(pod)["restartCount"] == restarts && is_true(pod, "Ready"));
        }
        assert_eq!(host.run("ls /var/log/pods/*/main"), "2.log\n3.log");
        let ctr = "ctr --address /run/troupe/*/containerd.sock --namespace k8s.io";
        assert_eq!(host.run(format!("{ctr} containers list --quiet | wc -l")), "3", "two runs and the sandbox");

        let lists = |node: &Value, image: &str| node["status"]["images"].to_string().contains(image);
        wait_at(&host, &format!("{NODES}/host"), |node| lists(node, &private));
        delete(&host, "app");
        let node = wait_at(&host, &format!("{NODES}/host"), |node| !lists(node, &private));
        assert!(lists(&node, IMAGE), "an imported image cannot be pulled again, and is kept");
    });
}
