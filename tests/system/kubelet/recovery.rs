//! The kubelet in a process of its own, through its own restarts, outages, a hung container and a reboot.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

struct Cluster {
    host: Host,
    control: Background,
    kubelet: Background,
}

impl Cluster {
    fn start(host: &Host) -> Self {
        let host = start_outside_servers(host);
        let control = host.run_roles("control", "store api controllers scheduler");
        let kubelet = host.run_roles("kubelet", "kubelet");
        wait_at(&host, "/api/v1/nodes/host", |node| is_true(node, "Ready"));
        host.import_image();
        fs::create_dir(scratch("runs")).unwrap();
        Self { host, control, kubelet }
    }

    fn stop_kubelet(&mut self, signal: Signal) {
        self.kubelet.signal(signal);
        self.kubelet.wait();
    }

    fn start_kubelet(&mut self) {
        self.kubelet = self.host.run_roles("kubelet", "kubelet");
    }

    /// Once it runs, the kubelet has a control plane again, and has looked at every pod that it had.
    fn run_a_new_pod(&self, name: &str) {
        output_of(&self.host, &pod(name, "true", json!({}), once()));
    }
}

/// A pod that notes each of its runs where the test can count them.
fn counted(name: &str, script: &str, spec: Value) -> Value {
    pod_with(name, &format!("echo >>/v/{name}; {script}"), json!({"hostPath": {"path": scratch("runs")}}), spec)
}

fn runs(name: &str) -> usize {
    fs::read(scratch("runs").join(name)).map_or(0, |marks| marks.len())
}

/// Ends when the test calls [`end`].
fn until_told(name: &str) -> String {
    format!("trap exit TERM; until rm /v/end-{name} 2>/dev/null; do sleep 0.1; done; exit 7")
}

fn end(name: &str) {
    let word = scratch(&format!("runs/end-{name}"));
    fs::write(&word, "").unwrap();
    until("the container has heard", || !word.exists());
}

fn signal(id: i32, signal: Signal) {
    kill(Pid::from_raw(id), signal).unwrap();
}

#[test]
fn containers_outlast_the_kubelet_and_the_control_plane() {
    sealed(|host| {
        let mut cluster = Cluster::start(&host);
        a_restart_changes_neither_container_nor_readiness(&mut cluster);
        nothing_runs_twice_for_an_outage(&mut cluster);
        one_hung_pod_holds_up_no_other(&cluster.host);
        a_reboot_brings_back_what_should_run(&mut cluster);
    });
}

fn a_restart_changes_neither_container_nor_readiness(cluster: &mut Cluster) {
    let mut probed = counted("probed", IDLE, json!({}));
    probed["spec"]["containers"][0]
        .set("readinessProbe", json!({"exec": {"command": ["sleep", "1"]}, "timeoutSeconds": 60}));
    let before = start(&cluster.host, &probed);
    for (signal, witness) in [(Signal::SIGKILL, "after-kill"), (Signal::SIGTERM, "after-term")] {
        cluster.stop_kubelet(signal);
        cluster.start_kubelet();
        cluster.run_a_new_pod(witness);
    }
    // The same revision: nothing at all was written.
    assert_eq!(wait(&cluster.host, "probed", |_| true), before);
}

/// Two pods end while no kubelet runs. One must never restart, and the other has since moved to another node.
fn nothing_runs_twice_for_an_outage(cluster: &mut Cluster) {
    let host = &cluster.host.clone();
    start(host, &counted("once", &until_told("once"), once()));
    start(host, &counted("moved", &until_told("moved"), json!({})));
    cluster.stop_kubelet(Signal::SIGKILL);
    host.run("kubectl delete pod moved --force");
    host.api().post(PODS, &counted("moved", IDLE, json!({"nodeName": "elsewhere"})));
    cluster.control.signal(Signal::SIGSTOP);
    ["once", "moved"].into_iter().for_each(end);
    let exits = "grep -l '\"ExitCode\":7' $TROUPE_DATA_DIR/containerd/root/*.cri/containers/*/status | wc -l";
    until("containerd has recorded both exits", || host.attempt(exits).is_ok_and(|count| count == "2"));

    // A static pod starts, and is restarted, with no control plane.
    fs::write(host.data_dir.join("manifests/own.json"), counted("own", &until_told("own"), json!({})).to_string())
        .unwrap();
    cluster.start_kubelet();
    end("own");
    until("the static pod runs again", || runs("own") == 2);

    cluster.control.signal(Signal::SIGCONT);
    let ended = wait(host, "once", |pod| pod["status"]["phase"] == "Failed");
    assert_eq!(container(&ended)["state"]["terminated"]["exitCode"], 7);
    wait(host, "own-host", |mirror| is_true(mirror, "Ready") && container(mirror)["restartCount"] == 1);
    until("the pod that moved is cleared away", || !host.run("ls /var/log/pods").contains("_moved_"));
    assert_eq!(["once", "moved", "own"].map(runs), [1, 1, 2]);
}

fn one_hung_pod_holds_up_no_other(host: &Host) {
    let others = processes_named("containerd-shim");
    start(host, &counted("hung", IDLE, json!({})));
    let shim = processes_named("containerd-shim").into_iter().find(|id| !others.contains(id)).unwrap();
    start(host, &counted("lively", &until_told("lively"), json!({})));
    signal(shim, Signal::SIGSTOP);
    host.api().delete(&format!("{PODS}/hung"));

    end("lively");
    wait(host, "lively", |pod| container(pod)["restartCount"] == 1 && is_true(pod, "Ready"));
    assert_contains(&host.run("kubectl top pod lively"), "lively");
    assert!(is_true(&host.get("node/host"), "Ready"));
    assert_eq!(host.get("pod/hung")["status"]["phase"], "Running");
    signal(shim, Signal::SIGCONT);
    wait(host, "hung", |answer| answer["code"] == 404);
}

fn a_reboot_brings_back_what_should_run(cluster: &mut Cluster) {
    let host = &cluster.host.clone();
    let mut prepared = counted("prepared", IDLE, json!({}));
    prepared["spec"].set("initContainers", counted("init", "true", json!({}))["spec"]["containers"].take());
    prepared["spec"]["initContainers"][0].set("name", "init");
    start(host, &prepared);
    start(host, &counted("cut-short", IDLE, once()));

    cluster.stop_kubelet(Signal::SIGTERM);
    host.kill("containerd");
    processes_named("containerd-shim").into_iter().for_each(|shim| signal(shim, Signal::SIGKILL));
    let in_pods = "find /sys/fs/cgroup -path '*/kubepods/*' -name cgroup.procs -exec cat {} + | sort -u";
    until("no container is left", || {
        host.run(format!("{in_pods} | tee left | xargs -r kill -KILL || true; cat left")).is_empty()
    });
    host.run("findmnt -rno TARGET | grep -e ^/run/troupe/ -e ^/run/containerd/ -e ^$TROUPE_DATA_DIR/ | tac | xargs umount --lazy");
    host.run("rm -r /run/troupe /run/containerd; ip link delete troupe0; find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -delete");
    cluster.start_kubelet();

    for (name, restarts) in [("prepared", 1), ("probed", 1), ("own-host", 2)] {
        wait(host, name, |pod| container(pod)["restartCount"] == restarts && is_true(pod, "Ready"));
    }
    wait(host, "cut-short", |pod| pod["status"]["phase"] == "Failed");
    host.run("kubectl exec prepared -- test -s /var/run/secrets/kubernetes.io/serviceaccount/token");
    assert_eq!(container(&host.get("pod/once"))["state"]["terminated"]["exitCode"], 7);
    assert_eq!(["init", "cut-short", "once"].map(runs), [2, 1, 1]);
}

#[test]
fn deleted_pods_leave_nothing_behind() {
    sealed(|host| {
        let Cluster { host, .. } = Cluster::start(&host);
        let tool = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/pod-churn");
        host.run(format!("{tool} {} $TROUPE_DATA_DIR {IMAGE} 12", host.pid("troupe")));
        assert_eq!(host.run("find /sys/fs/cgroup -name 'pod*'; find $TROUPE_DATA_DIR/kubelet -mindepth 2"), "");
    });
}
