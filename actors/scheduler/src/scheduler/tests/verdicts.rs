//! What is said about each node when a user asks why a pod waits.

use super::*;

fn ask(objects: impl IntoIterator<Item = Value>) -> Result<Verdicts, Status> {
    Simulation::new(objects).ask("new")
}

#[test]
fn every_rule_that_objects_says_what_is_wrong_with_the_node() {
    let a = || labelled(node("a", 2), ZONE, "east");
    let old = |spec| pod("old", 1, with(json!({"nodeName": "a"}), spec));
    let asks = |requests| json!({"containers": [{"resources": {"requests": requests}}]});
    let port = json!({"containers": [{"ports": [{"hostPort": 80}]}]});
    let taints = json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}, {"key": "k", "effect": "NoExecute"}]);
    let sized = |key: &str, operator: &str| json!({"key": key, "operator": operator, "values": ["3"]});
    let terms = json!([
        {"matchExpressions": [sized("x", "In"), sized("y", "In")]}, {"matchExpressions": [sized("size", "Gt")]},
    ]);
    let spread = |key| {
        let constraint = with(near("new", key), json!({"maxSkew": 1, "minDomains": 2}));
        json!({"topologySpreadConstraints": [constraint]})
    };
    let nominee = with(pod("urgent", 2, json!({"priority": 9})), json!({"status": {"nominatedNodeName": "a"}}));
    let cases: [(_, _, &[&str]); _] = [
        (vec![], json!({}), &[]),
        (
            vec![old(asks(json!({"cpu": "1500m", "memory": "7500M"})))],
            asks(json!({"cpu": "1", "memory": "2Gi", "a.test/gpu": "1"})),
            &[
                "NodeResourcesFit: has 500m cpu free of 2, and the pod asks for 1",
                "NodeResourcesFit: has 1039Mi memory free of 8Gi, and the pod asks for 2Gi",
                "NodeResourcesFit: has no a.test/gpu, and the pod asks for 1",
            ],
        ),
        (
            vec![with(a(), json!({"spec": {"unschedulable": true, "taints": taints}}))],
            json!({"nodeSelector": {"disk": "ssd", ZONE: "west"}}),
            &[
                "NodeUnschedulable: is cordoned",
                "TaintToleration: has the taint gpu=yes:NoSchedule, which the pod does not tolerate",
                "TaintToleration: has the taint k:NoExecute, which the pod does not tolerate",
                "NodeAffinity: lacks the label disk=ssd",
                "NodeAffinity: has topology.kubernetes.io/zone=east, and the pod needs topology.kubernetes.io/zone=west",
            ],
        ),
        (
            vec![],
            json!({"affinity": {"nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
            }}}),
            &["NodeAffinity: lacks the label size, and the pod needs size>3"],
        ),
        (vec![old(port.clone())], port, &["NodePorts: has a pod on host port 80/TCP"]),
        (
            vec![old(required("podAntiAffinity", near("new", ZONE)))],
            with(required("podAffinity", near("db", HOSTNAME)), required("podAntiAffinity", near("old", HOSTNAME))),
            &[
                "InterPodAffinity: has no pod with app=db in kubernetes.io/hostname=a, which the pod must be near",
                "InterPodAffinity: has a pod with app=old in kubernetes.io/hostname=a, which the pod avoids",
                "InterPodAffinity: has a pod in topology.kubernetes.io/zone=east whose anti-affinity selects this one",
            ],
        ),
        (
            vec![pod("new-0", 0, json!({"nodeName": "a"}))],
            spread(HOSTNAME),
            &["PodTopologySpread: would bring the skew of kubernetes.io/hostname=a to 2, and maxSkew is 1"],
        ),
        (vec![], spread("rack"), &["PodTopologySpread: lacks the label rack, over which the pod spreads"]),
        (vec![nominee], json!({}), &["nominations: keeps its room for a waiting pod of the same or a higher priority"]),
    ];
    for (objects, spec, wanted) in cases {
        let answer = ask([a()].into_iter().chain(objects).chain([pod("new", 1, spec)])).unwrap();
        let said: Vec<_> = answer.nodes[0].objections.iter().map(|it| format!("{}: {}", it.rule, it.detail)).collect();
        assert_eq!(said, wanted);
    }
}

#[test]
fn what_holds_a_pod_back_everywhere_is_said_once() {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let spec = json!({"schedulerName": "mine", "schedulingGates": [{"name": "quota"}], "volumes": volumes});
    let answer = ask([node("b", 1), node("a", 1), pod("new", 1, spec)]).unwrap();
    let wanted = [
        "it asks for the scheduler \"mine\", which is not Troupe's",
        "it has the scheduling gate quota",
        "persistentvolumeclaim \"data\" not found",
    ];
    assert_eq!(answer.obstacles, wanted);
    assert_eq!(answer.nodes.iter().map(|it| it.node.as_str()).collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn only_a_waiting_pod_has_verdicts() {
    assert_eq!(ask([]).unwrap_err().code, 404);
    assert_eq!(ask([pod("new", 1, json!({"nodeName": "a"}))]).unwrap_err().code, 409);
}

#[test]
fn a_pod_that_holds_a_place_is_not_in_its_own_way_and_keeps_it() {
    let mut simulation = Simulation::new([node("a", 1), pod("first", 1, json!({}))]);
    assert_eq!(simulation.decide(1).len(), 1);
    simulation.put(pod("second", 1, json!({})));
    let objections = ["first", "second"].map(|name| simulation.ask(name).unwrap().nodes[0].objections.len());
    assert_eq!(objections, [0, 1]);
}

#[test]
fn room_promised_by_another_profile_is_kept_until_its_pod_goes() {
    let nominee = pod("urgent", 1, json!({"priority": 9, "schedulerName": "packed"}));
    let nominee = with(nominee, json!({"status": {"nominatedNodeName": "a"}}));
    let mut simulation = Simulation::settled([node("a", 1), nominee, pod("new", 1, json!({}))]);
    assert_eq!(simulation.ask("new").unwrap().nodes[0].objections[0].rule, "nominations");
    assert_eq!(simulation.delete("urgent").run().outcome("new"), "a");
}
