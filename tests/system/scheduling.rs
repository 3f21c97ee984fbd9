//! The scheduler against the real API, on hand-made Nodes. Its choices are tested in its own crate.

use serde_json::{Value, json};

use crate::harness::*;

const PODS: &str = "/api/v1/namespaces/default/pods";

fn node(name: &str, cpu: u32) -> Value {
    let size = json!({"cpu": cpu.to_string(), "memory": "8Gi", "pods": "200"});
    let status = json!({"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"is": name}}, "status": status})
}

fn pod(name: &str, cpu: &str, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main", "image": IMAGE, "resources": {"requests": {"cpu": cpu}}}]);
    // No kubelet reports for these nodes.
    spec["tolerations"] = json!([{"operator": "Exists"}]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn until_placed(api: &mut Api, pod: &str) -> String {
    until("the pod has a node", || api.get(&format!("{PODS}/{pod}"))["spec"]["nodeName"].as_str().map(String::from))
}

#[test]
fn pods_are_bound_refused_and_preempted_through_the_api() {
    sealed(|host| {
        host.run("printf '[scheduler.profiles.packer]\\nstrategy = \"most-allocated\"' >/etc/troupe.toml");
        let mut api = host.up();
        a_waiting_pod_says_why_and_goes_to_a_new_node(&host, &mut api);
        each_profile_has_its_own_strategy(&mut api);
        a_burst_fills_a_node_exactly(&mut api);
        a_preemptor_is_nominated_and_follows_its_victim(&host, &mut api);
    });
}

fn a_waiting_pod_says_why_and_goes_to_a_new_node(host: &Host, api: &mut Api) {
    api.post("/api/v1/nodes", &node("small", 2));
    api.post(PODS, &pod("big", "3", json!({})));
    let why = "0/1 nodes are available: 1 Insufficient cpu.";
    until("the Event is there", || host.run("kubectl events --for pod/big --types Warning").contains(why));
    let condition = api.get(&format!("{PODS}/big"))["status"]["conditions"][0].take();
    assert_eq!(["type", "status", "reason"].map(|field| &condition[field]), ["PodScheduled", "False", "Unschedulable"]);
    api.post("/api/v1/nodes", &node("large", 4));
    assert_eq!(until_placed(api, "big"), "large");
}

fn each_profile_has_its_own_strategy(api: &mut Api) {
    for (scheduler, node) in [("packer", "large"), ("default-scheduler", "small")] {
        api.post(PODS, &pod(scheduler, "0", json!({"schedulerName": scheduler})));
        assert_eq!(until_placed(api, scheduler), node);
    }
}

fn a_burst_fills_a_node_exactly(api: &mut Api) {
    for number in 0..60 {
        api.post(PODS, &pod(&format!("burst-{number}"), "100m", json!({"nodeSelector": {"is": "roomy"}})));
    }
    api.post("/api/v1/nodes", &node("roomy", 5));
    let placed = until("every pod is placed, or knows that the node is full", || {
        let list = api.get(PODS);
        let burst = || list["items"].as_array().unwrap().iter().filter(|pod| name(pod).starts_with("burst"));
        let placed = burst().filter(|pod| pod["spec"]["nodeName"] == "roomy").count();
        let refused = burst().filter(|pod| pod["status"].to_string().contains("Insufficient cpu")).count();
        (placed + refused == 60).then_some(placed)
    });
    assert_eq!(placed, 50);
}

fn a_preemptor_is_nominated_and_follows_its_victim(host: &Host, api: &mut Api) {
    host.run("kubectl create priorityclass urgent --value 100");
    api.post(PODS, &pod("urgent", "2", json!({"priorityClassName": "urgent", "nodeSelector": {"is": "large"}})));
    until("the victim is told", || host.run("kubectl events --for pod/big").contains("Preempted"));
    assert_eq!(api.get(&format!("{PODS}/urgent"))["status"]["nominatedNodeName"], "large");
    assert_contains(&api.get(&format!("{PODS}/big"))["status"].to_string(), "PreemptionByScheduler");
    assert!(api.get(&format!("{PODS}/packer"))["metadata"]["deletionTimestamp"].is_null());
    api.delete(&format!("{PODS}/big?gracePeriodSeconds=0"));
    assert_eq!(until_placed(api, "urgent"), "large");
}
