//! `down`, a kill, an upgrade and `down --all`, under pods that log, end and call on DNS and Ingress meanwhile.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

fn marks() -> Value {
    fs::create_dir_all(scratch("marks")).unwrap();
    json!({"hostPath": {"path": scratch("marks")}})
}

/// Starts Jobs that each end with 0 when the function that is returned is given their number.
fn start_jobs(host: &Host, round: &str, count: usize) -> impl Fn(usize) + Sync + use<> {
    for number in 0..count {
        let name = format!("{round}-{number}");
        // Far more than a pipe holds. It then waits for its log, since containerd 1.6 drops what is unread at an exit.
        let script = format!(
            "read word </v/{name}; seq 30000; echo result; until grep -q result /logs/*_$(hostname)_*/main/*; do sleep 0.1; done"
        );
        let mut spec = pod_with("", &script, marks(), once())["spec"].take();
        spec.push("volumes", json!({"name": "logs", "hostPath": {"path": "/var/log/pods"}}));
        spec["containers"][0].push("volumeMounts", json!({"name": "logs", "mountPath": "/logs"}));
        let template = json!({"metadata": {"labels": {"round": round}}, "spec": spec});
        host.run(format!("mkfifo marks/{name}"));
        host.api().post(JOBS, &json!({"metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": template}}));
    }
    let running = format!("{PODS}?labelSelector=round={round}&fieldSelector=status.phase=Running");
    wait_at(host, &running, |pods| names(pods).len() == count);
    let round = round.to_owned();
    move |number| fs::write(scratch(&format!("marks/{round}-{number}")), "go\n").unwrap()
}

#[test]
fn jobs_that_end_before_during_and_after_a_restart_all_succeed_with_whole_logs() {
    sealed(|host| {
        host.up_with_node();
        type Way = (&'static str, fn(&Host));
        let ways: [Way; 2] = [("down", |host| drop(host.run("troupe down"))), ("kill", |host| host.kill("troupe"))];
        for (round, stop) in ways {
            let end = start_jobs(&host, round, 9);
            std::thread::scope(|scope| {
                scope.spawn(|| (0..4).for_each(&end));
                stop(&host);
            });
            (4..6).for_each(&end);
            let waiting = || host.run("pgrep -cf '^sh -c read word' || true");
            until("they have ended with nobody to see it", || waiting() == "3");
            host.run("troupe up --detach");
            (6..9).for_each(&end);
            for number in 0..9 {
                let job = wait_at(&host, &format!("{JOBS}/{round}-{number}"), |it| {
                    is_true(it, "Complete") || is_true(it, "Failed")
                });
                assert!(is_true(&job, "Complete"), "{job}");
                let log = host.run(format!("kubectl logs job/{round}-{number}"));
                assert_eq!((log.lines().count(), log.lines().last()), (30_001, Some("result")), "{round}-{number}");
            }
        }
    });
}

#[test]
fn dns_and_ingress_answer_every_query_through_a_restart_and_an_upgrade() {
    sealed(|host| {
        host.up_with_node();
        host.serve_web();
        host.run("kubectl create ingress web --class troupe --rule 'web.test/*=web:80,tls=web'");
        let key = troupe_bus::tls::new_key().unwrap();
        let certificate = rcgen::CertificateParams::new(["web.test".into()]).unwrap().self_signed(&key).unwrap();
        fs::write(scratch("tls.crt"), certificate.pem()).unwrap();
        fs::write(scratch("tls.key"), key.serialize_pem()).unwrap();
        host.run("kubectl create secret tls web --cert tls.crt --key tls.key");
        let ask = "busybox nslookup -type=a web.default.svc.cluster.local 10.96.0.10 >&2
            curl -fsS --cacert tls.crt --resolve web.test:443:127.0.0.1 https://web.test/";
        until("both answer", || host.attempt(ask));

        let is_over = AtomicBool::new(false);
        let answers = AtomicUsize::new(0);
        let first = host.pid("dataplane");
        let asking = host.clone();
        std::thread::scope(|scope| {
            let asker = scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    assert_eq!(asking.run(ask), "hello from web");
                    answers.fetch_add(1, SeqCst);
                }
            });
            let steps = [
                "troupe down",
                "troupe up --detach",
                "mkdir new && cp $TROUPE_BIN new/troupe && troupe down",
                "new/troupe up --detach",
            ];
            let outcome = steps.into_iter().try_for_each(|step| {
                let so_far = host.attempt(step).map(|_| answers.load(SeqCst))?;
                until("more queries are answered", || answers.load(SeqCst) > so_far + 5 || asker.is_finished());
                Ok::<_, String>(())
            });
            is_over.store(true, SeqCst);
            outcome.unwrap();
        });
        until("the first dataplane has retired", || !processes_named("troupe").contains(&first));
        assert_eq!(host.run(ask), "hello from web");

        host.kill("dataplane");
        host.run("kubectl create service clusterip later --tcp 80");
        until("a new one knows all", || {
            host.attempt(format!("{ask}; busybox nslookup -type=a later.default.svc.cluster.local 10.96.0.10"))
        });
    });
}

#[test]
fn down_all_ends_pods_gracefully_and_up_brings_them_back() {
    sealed(|host| {
        host.up_with_node();
        let noting = |name: &str| {
            format!("trap 'sleep 0.3; echo {name} >>/v/order; exit' TERM; touch /v/{name}; sleep 3600 & wait")
        };
        let mut graceful = pod_with("graceful", &noting("main"), marks(), json!({}));
        let mut sidecar = pod_with("", &noting("sidecar"), marks(), json!({}))["spec"]["containers"][0].take();
        sidecar.set("name", "sidecar");
        sidecar.set("restartPolicy", "Always");
        graceful["spec"].set("initContainers", json!([sidecar]));
        let hook = json!({"preStop": {"exec": {"command": ["sh", "-c", "echo hook >>/v/order"]}}});
        graceful["spec"]["containers"][0].set("lifecycle", hook);
        start(&host, &graceful);
        start(&host, &pod("deaf", "sleep 3600", json!({}), json!({"terminationGracePeriodSeconds": 3600})));
        until("both have set their traps", || ["main", "sidecar"].iter().all(|it| scratch("marks").join(it).exists()));

        host.with("TROUPE_KUBELET__SHUTDOWN_GRACE_SECONDS", 3).run("troupe down --all");
        assert_eq!(host.run("xargs <marks/order"), "hook main sidecar");
        let binaries = ["troupe", "postgres", "nats-server", "containerd", "containerd-shim", "pause", "sleep"];
        until("nothing runs", || binaries.map(processes_named).concat().is_empty());
        assert_eq!(
            host.run("nft list tables; findmnt -rno TARGET | grep -e ^/run/troupe -e ^$TROUPE_DATA_DIR || true"),
            ""
        );

        host.run("troupe up --detach");
        for name in ["graceful", "deaf"] {
            wait(&host, name, |pod| container(pod)["restartCount"] == 1 && is_true(pod, "Ready"));
        }
    });
}
