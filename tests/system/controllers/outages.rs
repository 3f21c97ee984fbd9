//! An outage of the control plane is not read as every node dying. `tests/simulation` has it last ten minutes.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use troupe_model::time;

use super::condition;
use crate::harness::*;

const GRACE: Duration = Duration::from_secs(2);
const NODES: &[&str] = &["a", "b"];
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?labelSelector=app%3Dweb";

#[test]
fn an_outage_evicts_nothing_and_a_lost_node_does() {
    sealed(|host| {
        let host = start_outside_servers(&host).with("TROUPE_NODE_GRACE", "2s");
        host.run_roles("api", "store api");
        host.run_roles("controllers", "controllers");
        let mut api = host.api();
        add_nodes_with_pods(&host, &mut api);
        let (connect, connected) = mpsc::channel();
        let kubelets = api.another();
        thread::spawn(move || report(kubelets, &connected));
        until("both pods serve", || serving(&mut api) == NODES);
        let state = |api: &mut Api| [PODS, SLICES].map(|path| api.get(path)["items"].take());
        let before = state(&mut api);
        let mut assert_untouched = |outage: &str| {
            until("the nodes are back", || host.attempt("kubectl wait --for condition=Ready nodes --all --timeout 0"));
            sleep(GRACE);
            assert_eq!(state(&mut api), before, "after {outage}");
        };

        connect.send(&[][..]).unwrap();
        host.run("kubectl wait --for condition=Ready=Unknown nodes --all --timeout 2m");
        sleep(GRACE * 2);
        connect.send(NODES).unwrap();
        assert_untouched("the nodes were cut off");
        for server in ["nats-server", "postgres"] {
            let frozen = processes_named(server);
            // One of Postgres's workers may have ended since it was listed.
            let signal = |signal| frozen.iter().filter(|id| kill(Pid::from_raw(**id), signal).is_ok()).count();
            assert_ne!(signal(Signal::SIGSTOP), 0);
            sleep(GRACE * 3);
            signal(Signal::SIGCONT);
            assert_untouched(server);
        }

        connect.send(&["a"]).unwrap();
        until("the lost node's pod is evicted", || {
            !api.get(&format!("{PODS}/b"))["metadata"]["deletionTimestamp"].is_null()
        });
        assert_eq!(condition(&api.get(&format!("{PODS}/b")), "DisruptionTarget")["reason"], "DeletionByTaintManager");
        until("only the other serves", || serving(&mut api) == ["a"]);
    });
}

fn ready() -> Value {
    json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": time::seconds(Timestamp::now())}])
}

/// Each pod is named after its node, and would leave it the moment that it was given up.
fn add_nodes_with_pods(host: &Host, api: &mut Api) {
    host.run("kubectl create service clusterip web --tcp 80");
    for (node, number) in NODES.iter().zip(1..) {
        api.post("/api/v1/nodes", &json!({"metadata": {"name": node}, "status": {"conditions": ready()}}));
        api.post(LEASES, &json!({"metadata": {"name": node}}));
        let impatient = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0});
        let spec =
            json!({"nodeName": node, "tolerations": [impatient], "containers": [{"name": "main", "image": IMAGE}]});
        api.post(PODS, &json!({"metadata": {"name": node, "labels": {"app": "web"}}, "spec": spec}));
        let running = json!({"phase": "Running", "podIP": format!("10.244.{number}.2"), "conditions": [{"type": "Ready", "status": "True"}]});
        api.patch(&format!("{PODS}/{node}/status"), &json!({"status": running}));
    }
}

/// Stands in for the kubelets, which report too seldom for so short a grace period. Like them, it ignores failures.
fn report(mut api: Api, connected: &Receiver<&'static [&'static str]>) {
    let mut nodes = NODES;
    loop {
        for node in nodes {
            let renewal = json!({"spec": {"renewTime": time::microseconds(Timestamp::now())}});
            let _ = api.call("PATCH", &format!("{LEASES}/{node}"), &renewal);
            let path = format!("/api/v1/nodes/{node}/status");
            if api.call("GET", &path, &Value::Null).is_ok_and(|it| condition(&it.body, "Ready")["status"] == "Unknown")
            {
                let _ = api.call("PATCH", &path, &json!({"status": {"conditions": ready()}}));
            }
        }
        match connected.recv_timeout(GRACE / 10) {
            Ok(others) => nodes = others,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn serving(api: &mut Api) -> Vec<String> {
    let slices = api.get(SLICES);
    let endpoints =
        slices["items"].as_array().unwrap().iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
    let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
    let mut pods: Vec<String> = ready.map(|endpoint| endpoint["targetRef"]["name"].as_str().unwrap().into()).collect();
    pods.sort();
    pods
}
