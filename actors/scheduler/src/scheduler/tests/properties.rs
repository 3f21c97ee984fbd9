//! Random clusters that keep changing, checked against the oracle and against a scheduler that starts afresh.

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

use super::oracle::{Oracle, is_terminating};
use super::*;
use crate::node::Node;

const APPS: &[&str] = &["web", "db"];
const NAMESPACES: &[&str] = &["default", "other"];
const NODES: &[&str] = &["a", "b", "c", "d"];
const ZONES: &[&str] = &["east", "west"];

#[derive(Clone, Debug)]
enum Change {
    Put(Value),
    /// Up to three pods of one template.
    Create(Value, usize),
    DeletePod(usize),
    RelabelPod(usize, &'static str),
    DeleteNode(&'static str),
}

prop_compose! {
    fn any_node()(
        name in select(NODES), cpu in 1..6u32, pods in 2..7u32, zone in weighted(0.85, select(ZONES)),
        tainted in prop::bool::weighted(0.2), cordoned in prop::bool::weighted(0.1),
    ) -> Value {
        with(node(name, cpu), json!({
            "metadata": {"labels": {ZONE: zone}}, "status": {"allocatable": {"pods": pods.to_string()}},
            "spec": {"unschedulable": cordoned, "taints": tainted.then(|| json!([{"key": "k", "effect": "NoSchedule"}]))},
        }))
    }
}

prop_compose! {
    fn any_term()(app in select(APPS), key in select(&[HOSTNAME, ZONE][..]), team in weighted(0.3, select(APPS))) -> Value {
        with(near(app, key), json!({"namespaceSelector": team.map(|team| json!({"matchLabels": {"team": team}}))}))
    }
}

prop_compose! {
    fn any_spread()(
        term in any_term(), skew in 1..3, domains in weighted(0.2, 1..4), policies in any::<[bool; 2]>(),
    ) -> Value {
        let [affinity, taints] = policies.map(|honours| if honours { "Honor" } else { "Ignore" });
        with(term, json!({
            "namespaceSelector": null, "whenUnsatisfiable": "DoNotSchedule", "maxSkew": skew, "minDomains": domains,
            "nodeAffinityPolicy": affinity, "nodeTaintsPolicy": taints,
        }))
    }
}

fn sometimes(item: impl Strategy<Value = Value>) -> impl Strategy<Value = Option<Vec<Value>>> {
    weighted(0.25, prop::collection::vec(item, 1..3))
}

prop_compose! {
    fn any_pod()(
        (app, namespace) in (select(APPS), select(NAMESPACES)), cpu in 0..3u32, priority in weighted(0.3, 1..3),
        bound in weighted(0.15, select(NODES)), zone in weighted(0.2, select(ZONES)), port in weighted(0.15, 80..82),
        tolerant in any::<bool>(), near in sometimes(any_term()), apart in sometimes(any_term()),
        spread in sometimes(any_spread()),
    ) -> Value {
        let field = "requiredDuringSchedulingIgnoredDuringExecution";
        let mut pod = pod(app, cpu, json!({
            "priority": priority, "nodeName": bound, "nodeSelector": {ZONE: zone}, "topologySpreadConstraints": spread,
            "tolerations": tolerant.then(|| json!([{"key": "k", "operator": "Exists"}])),
            "affinity": {"podAffinity": {field: near}, "podAntiAffinity": {field: apart}},
        }));
        pod["spec"]["containers"][0].set("ports", port.map(|port| json!([{"hostPort": port}])));
        with(pod, json!({"metadata": {"namespace": namespace}}))
    }
}

fn namespace(name: &str, team: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": team}}})
}

fn any_change() -> impl Strategy<Value = Change> {
    prop_oneof![
        3 => any_node().prop_map(Change::Put),
        1 => (select(NAMESPACES), select(APPS)).prop_map(|(name, team)| Change::Put(namespace(name, team))),
        8 => (any_pod(), 1..4usize).prop_map(|(pod, copies)| Change::Create(pod, copies)),
        5 => any::<usize>().prop_map(Change::DeletePod),
        1 => (any::<usize>(), select(APPS)).prop_map(|(which, app)| Change::RelabelPod(which, app)),
        1 => select(NODES).prop_map(Change::DeleteNode),
    ]
}

fn make(simulation: &mut Simulation, change: Change) {
    let pods: Vec<_> = simulation.snapshot.all::<Pod>(None).map(|pod| pod.key.clone()).collect();
    match change {
        Change::Put(object) => _ = simulation.put(object),
        Change::Create(pod, copies) => {
            for _ in 0..copies {
                let name = format!("pod-{}", simulation.snapshot.revision());
                simulation.put(with(pod.clone(), json!({"metadata": {"name": name}})));
            }
        }
        Change::DeleteNode(name) => _ = simulation.remove(Key::of::<api::Node>("", name)),
        _ if pods.is_empty() => {}
        Change::DeletePod(which) => _ = simulation.remove(pods[which % pods.len()].clone()),
        Change::RelabelPod(which, app) => {
            _ = simulation.put(labelled(simulation.get(&pods[which % pods.len()]), "app", app))
        }
    }
}

/// A binding breaks no rule, and evictions are of lower pods only and make room.
fn check_order(simulation: &Simulation, order: &Order) {
    let mut oracle = Oracle::new(&simulation.snapshot);
    let pod = simulation.get(&order.ticket.pod);
    let deleted = order.steps.iter().filter(|step| matches!(step.action.verb, Verb::Delete { .. }));
    let victims: Vec<_> = deleted.map(|step| simulation.get(&step.action.target)).collect();
    let node = match victims.first() {
        Some(victim) => &victim["spec"]["nodeName"],
        None if order.ticket.binds => &order.steps[0].action.body()["target"]["name"],
        None => return,
    };
    let is_lower = |other: &Value| other["spec"]["priority"].integer() < pod["spec"]["priority"].integer();
    assert!(victims.iter().all(is_lower));
    let leaving = |other: &Value| is_terminating(other) && is_lower(other) && other["spec"]["nodeName"] == *node;
    oracle.pods.retain(|other| victims.is_empty() || !(victims.contains(other) || leaving(other)));
    assert!(oracle.allows(&pod, oracle.node(node).unwrap()), "{pod} on {node}");
}

fn every_node_has_an_objection(pod: &Value, snapshot: &Snapshot) -> bool {
    let key = Key::of::<Pod>(pod["metadata"]["namespace"].text(), pod["metadata"]["name"].text());
    let mut scheduler = Scheduler::new(DEFAULT_PROFILE, Profile::default());
    scheduler.observe(snapshot.clone());
    let answer = scheduler.verdicts(&key, &crate::Settings::default()).unwrap();
    answer.nodes.iter().all(|node| node.objections.iter().any(|objection| objection.rule != "nominations"))
}

/// Every figure that the scheduler keeps, and every verdict that its kept plans give.
fn describe(scheduler: &mut Scheduler) -> Vec<String> {
    let Scheduler { cluster, plans, profile, .. } = scheduler;
    let mut lines = Vec::new();
    for Node { name, offer, load, .. } in cluster.nodes() {
        let mut ports = load.host_ports.clone();
        ports.sort();
        lines.push(format!("{name} {offer:?} {:?} {:?} {ports:?} {:?}", load.requests, load.expected_use, load.pods));
    }
    for (template, places) in cluster.groups() {
        lines.extend(places.map(|(node, count)| format!("{} has {count} of {template:?}", node.name)));
    }
    let mut nodes: Vec<_> = cluster.nodes().iter().collect();
    nodes.sort_by_key(|node| &node.name);
    for key in cluster.snapshot.all::<Pod>(None).map(|pod| &pod.key) {
        let Some((_, pod)) = cluster.place_of(key) else { continue };
        let plan = plans.get(pod, cluster, *profile);
        let fits: Vec<_> = nodes.iter().map(|node| plan.fits(key, node, cluster)).collect();
        lines.push(format!("{key} {fits:?} {:?}", plan.best(&nodes).map(|node| &node.name)));
    }
    lines.sort();
    lines
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100, max_shrink_iters: 500, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn no_rule_is_broken_no_pod_that_fits_waits_and_nothing_kept_goes_stale(
        nodes in prop::collection::vec(any_node(), 1..5),
        rounds in prop::collection::vec((prop::collection::vec(any_change(), 1..3), any::<bool>()), 1..14),
    ) {
        let mut simulation = Simulation::new(NAMESPACES.iter().map(|name| namespace(name, "web")).chain(nodes));
        for (changes, victims_stop) in rounds {
            changes.into_iter().for_each(|change| make(&mut simulation, change));
            simulation.run_with(check_order);
            let stopping = |simulation: &Simulation| {
                simulation.snapshot.all::<Pod>(None).find(|pod| pod.meta.is_deleting()).map(|pod| pod.key.clone())
            };
            while let Some(victim) = stopping(&simulation).filter(|_| victims_stop) {
                simulation.remove(victim).run_with(check_order);
            }

            // While victims are stopping, room that looks free may be promised.
            if stopping(&simulation).is_none() {
                let oracle = Oracle::new(&simulation.snapshot);
                for pod in oracle.pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null()) {
                    prop_assert!(!oracle.nodes.iter().any(|node| oracle.allows(pod, node)), "{pod}");
                    prop_assert!(every_node_has_an_objection(pod, &simulation.snapshot), "{pod}");
                }
            }
            let mut fresh = Scheduler::new(DEFAULT_PROFILE, Profile::default());
            fresh.observe(simulation.snapshot.clone());
            prop_assert_eq!(describe(&mut simulation.scheduler), describe(&mut fresh));
        }
    }
}
