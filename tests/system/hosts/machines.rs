//! `troupe up --nodes N`.

use crate::harness::*;

const TRACES: &str =
    "ip -o link | cut -d: -f2; ip netns; ip route; nft list tables; cut -d' ' -f2 /proc/mounts | grep -v /run/netns
     find /sys/fs/cgroup -type d | sort; ps -eo stat=,comm= | awk '$1 !~ /Z/ && /sleep|httpd|containerd|troupe$/'";

#[test]
fn nodes_on_one_machine_keep_their_pods_through_a_restart_and_leave_nothing_behind() {
    sealed(|host| {
        let before = host.run(TRACES);
        host.run("troupe up --detach --nodes 2");
        host.import_image();
        assert_eq!(names(&host.get("nodes")), ["node-1", "node-2"]);
        let web = host.serve_web();
        // A node's proxy has no port of its own for its metrics.
        assert_contains(&host.run("kubectl get --raw /api/v1/nodes/node-1/proxy/metrics"), "kubeproxy_sync_proxy");

        let pod = host.get("pod/web");
        let elsewhere = if pod["spec"]["nodeName"] == "node-1" { "node-2" } else { "node-1" };
        let placed = format!("--overrides '{{\"spec\": {{\"nodeName\": \"{elsewhere}\"}}}}'");
        host.run(format!("kubectl run caller --image {IMAGE} {placed}"));
        host.run("kubectl wait --for condition=Ready pod/caller --timeout 2m");
        let call = format!("kubectl exec caller -- wget -qO- {}", pod["status"]["podIP"]);
        assert_eq!(host.run(&call), "hello from web");
        let caller = host.get("pod/caller")["status"]["podIP"].as_str().unwrap().to_owned();
        until("the server has seen the caller's own address", || host.run("kubectl logs web").contains(&caller));

        host.run("troupe down");
        web.assert_serves();
        host.run("troupe up --detach --nodes 2");
        web.assert_undisturbed();

        host.run("troupe reset");
        assert_eq!(host.run(TRACES), before);
        assert!(!host.data_dir.exists());
    });
}
