//! Tables for the shared rules about pods.

use serde_json::{Value, json};

use super::*;
use crate::typed::decode;

fn pod(spec: Value, status: Value) -> Pod {
    *decode(&json!({"spec": spec, "status": status}).to_string()).unwrap()
}

fn spec(spec: Value) -> PodSpec {
    serde_json::from_value(spec).unwrap()
}

fn node(node: Value) -> k8s_openapi::api::core::v1::Node {
    *decode(&node.to_string()).unwrap()
}

fn asking(cpu: &str) -> Value {
    json!({"name": "main", "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn requests_are_the_peak_over_a_pods_life() {
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
    let cases = [
        (json!({"containers": [asking("1"), asking("500m")]}), "1500m"),
        (json!({"initContainers": [asking("3"), asking("2")], "containers": [asking("1")]}), "3"),
        (json!({"initContainers": [sidecar, asking("3")], "containers": [asking("1")]}), "4"),
        (json!({"initContainers": [asking("3"), sidecar], "containers": [asking("1")]}), "3"),
        (json!({"initContainers": [sidecar], "containers": [asking("1")], "overhead": {"cpu": "1"}}), "3"),
        (json!({"containers": [asking("1")], "resources": {"requests": {"cpu": "5"}}, "overhead": {"cpu": "1"}}), "6"),
    ];
    for (written, cpu) in cases {
        assert_eq!(requests(&spec(written.clone()))[CPU].to_string(), cpu, "{written}");
    }
    let limited =
        json!({"containers": [{"resources": {"limits": {"cpu": "1"}}}], "overhead": {"cpu": "1", "memory": "1"}});
    assert_eq!(limits(&spec(limited)), Amounts::from([(CPU.into(), "2".parse().unwrap())]));
}

#[test]
fn a_resizing_pod_holds_the_larger_amount_unless_that_is_infeasible() {
    let infeasible = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    for (wanted, conditions, held) in [("1", json!([]), 2000), ("3", json!([]), 3000), ("3", infeasible, 2000)] {
        let status = json!({"conditions": conditions, "containerStatuses": [asking("2")]});
        assert_eq!(Resources::of_pod(&pod(json!({"containers": [asking(wanted)]}), status)).cpu_millis, held);
    }
}

#[test]
fn the_class_is_guaranteed_only_if_every_container_is() {
    let both = json!({"cpu": "1", "memory": "1Gi"});
    let fixed = json!({"requests": both, "limits": both});
    let cases = [
        (json!({"containers": [asking("0"), {"resources": {"limits": {"a.io/b": "1"}}}]}), QosClass::BestEffort),
        (json!({"containers": [asking("1")]}), QosClass::Burstable),
        (json!({"containers": [{"resources": fixed}]}), QosClass::Guaranteed),
        (json!({"containers": [{"resources": fixed}], "initContainers": [{}]}), QosClass::Burstable),
        (json!({"containers": [{}], "resources": fixed}), QosClass::Guaranteed),
    ];
    for (written, class) in cases {
        assert_eq!(qos_class(&spec(written.clone())), class, "{written}");
    }
}

#[test]
fn only_what_is_asked_for_can_be_short() {
    let capacity = Resources::allocatable(&node(json!({"status": {"allocatable": {"pods": "2", "cpu": "1"}}})));
    let requests = json!({"cpu": "600m", "a.io/b": "1", "a.io/c": "0"});
    let need = Resources::of_pod(&pod(json!({"containers": [{"resources": {"requests": requests}}]}), Value::Null));
    let mut used = Resources { memory: 5, ..Resources::default() };
    assert_eq!(need.shortages(&used, &capacity).collect::<Vec<_>>(), ["a.io/b"]);
    used += &need;
    assert_eq!(need.shortages(&used, &capacity).collect::<Vec<_>>(), [CPU, "a.io/b"]);
    used -= &need;
    assert_eq!(used, Resources { memory: 5, ..Resources::default() });
}

#[test]
fn tolerations_cover_what_they_leave_open() {
    let node = node(json!({"spec": {"taints": [{"key": "k", "value": "v", "effect": "NoSchedule"}]}}));
    let cases = [
        (json!({"operator": "Exists"}), true),
        (json!({"key": "k", "value": "v"}), true),
        (json!({"key": "k"}), false),
        (json!({"key": "other", "operator": "Exists"}), false),
        (json!({"key": "k", "operator": "Exists", "effect": "NoExecute"}), false),
    ];
    for (toleration, covers) in cases {
        let spec = spec(json!({"tolerations": [toleration]}));
        assert_eq!(untolerated(&spec, &node, &["NoSchedule"]).next().is_none(), covers, "{toleration}");
    }
}

#[test]
fn a_node_must_meet_the_selector_and_one_term() {
    let node = node(json!({"metadata": {"name": "n1", "labels": {"disk": "ssd"}}}));
    let named = |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
    let cases = [
        ("ssd", json!([named("n2"), named("n1")]), true),
        ("hdd", json!([named("n1")]), false),
        ("ssd", json!([{"matchExpressions": [{"key": "disk", "operator": "DoesNotExist"}]}]), false),
        ("ssd", json!([{}]), false),
    ];
    for (disk, terms, matches) in cases {
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        let spec = spec(json!({"nodeSelector": {"disk": disk}, "affinity": {"nodeAffinity": affinity}}));
        assert_eq!(matches_node(&spec, &node), matches, "{disk} {terms}");
    }
}

#[test]
fn host_ports_clash_unless_protocol_or_address_differs() {
    let ports = json!([
        {"hostPort": 80, "hostIP": "10.0.0.1"}, {"hostPort": 80, "hostIP": "0.0.0.0"},
        {"hostPort": 80, "hostIP": "10.0.0.2"}, {"hostPort": 80, "protocol": "UDP"}, {"containerPort": 80},
    ]);
    let ports: Vec<_> = host_ports(&spec(json!({"containers": [{"ports": ports}]}))).collect();
    assert_eq!(ports.iter().map(|port| port.conflicts_with(&ports[0])).collect::<Vec<_>>(), [true, true, false, false]);
}
