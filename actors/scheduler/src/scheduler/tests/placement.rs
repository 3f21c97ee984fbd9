//! Which node wins, and what is said when none will do.

use super::*;
use crate::Strategy;

fn two_nodes() -> [Value; 2] {
    [labelled(node("a", 4), ZONE, "east"), labelled(node("b", 4), ZONE, "west")]
}

fn preferred(kind: &str, field: &str, term: Value) -> Value {
    json!({"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 10, field: term}]}}})
}

#[test]
fn each_score_can_tip_the_choice() {
    let [a, b] = two_nodes();
    let on = |node: &str, spec| with(json!({"nodeName": node}), spec);
    let in_west = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["west"]}]});
    let soft_spread = with(near("new", ZONE), json!({"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}));
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": {"selector": {"app": "new"}}});
    let ballast = || pod("ballast", 1, on("b", json!({})));
    let cases = [
        ("emptier", vec![pod("old", 1, on("a", json!({})))], json!({})),
        (
            "taint",
            vec![with(a, json!({"spec": {"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}})), ballast()],
            json!({}),
        ),
        (
            "image",
            vec![with(b, json!({"status": {"images": [{"names": ["web:latest"], "sizeBytes": 1 << 30}]}})), ballast()],
            json!({}),
        ),
        ("node affinity", vec![ballast()], preferred("nodeAffinity", "preference", in_west)),
        ("friend", vec![ballast()], preferred("podAffinity", "podAffinityTerm", near("ballast", ZONE))),
        (
            "rival",
            vec![pod("old", 0, on("a", json!({}))), ballast()],
            preferred("podAntiAffinity", "podAffinityTerm", near("old", ZONE)),
        ),
        ("admirer", vec![pod("old", 1, on("b", required("podAffinity", near("new", HOSTNAME))))], json!({})),
        (
            "spread",
            vec![pod("new-0", 0, on("a", json!({}))), ballast()],
            json!({"topologySpreadConstraints": [soft_spread]}),
        ),
        ("default spread", vec![service, pod("new-0", 0, on("a", json!({}))), ballast()], json!({})),
    ];
    for (case, objects, spec) in cases {
        let objects = two_nodes().into_iter().chain(objects).chain([pod("new", 1, spec)]);
        assert_eq!(Simulation::settled(objects).outcome("new"), "b", "{case}");
    }
}

#[test]
fn balance_prefers_the_node_whose_other_resource_is_in_use() {
    let memory = json!({"nodeName": "b", "containers": [{"resources": {"requests": {"cpu": "0", "memory": "2Gi"}}}]});
    let cpu = json!({"nodeName": "a", "containers": [{"resources": {"requests": {"cpu": "1", "memory": "0"}}}]});
    let pods = [pod("memory", 0, memory), pod("cpu", 0, cpu), pod("new", 1, json!({}))];
    assert_eq!(Simulation::settled(two_nodes().into_iter().chain(pods)).outcome("new"), "b");
}

#[test]
fn a_profile_packs_its_own_pods_and_leaves_the_rest() {
    let gated = json!({"schedulerName": "packer", "schedulingGates": [{"name": "wait"}]});
    let pods = [
        pod("old", 2, json!({"nodeName": "b"})),
        pod("ours", 0, json!({"schedulerName": "packer"})),
        pod("gated", 0, gated),
        pod("theirs", 0, json!({})),
    ];
    let mut simulation = Simulation::new(two_nodes().into_iter().chain(pods));
    simulation.scheduler =
        Scheduler::new("packer", Profile { strategy: Strategy::MostAllocated, ..Profile::default() });
    simulation.run();
    assert_eq!(["ours", "gated", "theirs"].map(|name| simulation.outcome(name)), ["b", "", ""]);
    assert_eq!(simulation.put(pod("gated", 0, json!({"schedulerName": "packer"}))).run().outcome("gated"), "b");
}

#[test]
fn a_rollout_spreads_evenly_although_only_some_nodes_are_scored() {
    let nodes = (0..200).map(|number| node(&format!("node-{number}"), 64));
    let mut simulation = Simulation::new(nodes.chain((0..1000).map(|n| pod(&format!("web-{n}"), 0, json!({})))));
    assert_eq!(simulation.decide(1000).len(), 1000);
    assert!(simulation.scheduler.cluster.nodes().iter().all(|node| node.load.pods.len() == 5));
}

#[test]
fn a_refusal_counts_the_nodes_for_each_reason() {
    let objects = [
        node("small", 1),
        node("full", 2),
        with(node("cordoned", 4), json!({"spec": {"unschedulable": true}})),
        with(node("tainted", 4), json!({"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}})),
        pod("old", 1, json!({"nodeName": "full"})),
        with(pod("done", 1, json!({"nodeName": "full"})), json!({"status": {"phase": "Succeeded"}})),
        pod("new", 2, json!({})),
    ];
    let mut simulation = Simulation::settled(objects);
    assert_eq!(
        simulation.outcome("new"),
        "0/4 nodes are available: 1 node(s) had untolerated taint(s), 1 node(s) were unschedulable, 2 Insufficient cpu. \
         preemption: 0/4 nodes are available: 1 No preemption victims found for incoming pod, \
         3 Preemption is not helpful for scheduling."
    );
    assert_eq!(
        simulation.put(pod("fits", 1, json!({"nodeSelector": {HOSTNAME: "full"}}))).run().outcome("fits"),
        "full"
    );
    assert_eq!(Simulation::settled([pod("new", 0, json!({}))]).outcome("new"), "no nodes available to schedule pods");
}
