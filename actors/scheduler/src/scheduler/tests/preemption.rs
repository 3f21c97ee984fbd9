//! Who is evicted for whom.

use super::*;

fn running(name: &str, node: &str, cpu: u32, priority: i32) -> Value {
    pod(name, cpu, json!({"nodeName": node, "priority": priority}))
}

fn urgent(name: &str, cpu: u32) -> Value {
    pod(name, cpu, json!({"priority": 100}))
}

fn evicted(simulation: &Simulation) -> Vec<&str> {
    simulation.snapshot.all::<Pod>(None).filter(|pod| pod.meta.is_deleting()).map(|pod| pod.key.name.as_str()).collect()
}

fn budget(app: &str, allowed: i32) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app},
        "spec": {"selector": {"matchLabels": {"app": app}}}, "status": {"disruptionsAllowed": allowed},
    })
}

#[test]
fn the_lowest_and_fewest_victims_go_within_budgets_where_possible() {
    let cases = [
        (
            vec![running("x", "a", 1, 1), running("y", "a", 1, 2), running("z", "a", 2, 3), running("w", "b", 4, 3)],
            vec!["x", "y"],
        ),
        (
            vec![running("x", "a", 1, 1), running("y", "a", 1, 1), running("z", "a", 2, 200), running("w", "b", 4, 1)],
            vec!["w"],
        ),
        (vec![running("x", "a", 1, 1), running("y", "a", 3, 2), running("w", "b", 4, 100)], vec!["y"]),
        (vec![running("x", "a", 4, 1), running("w", "b", 4, 9), budget("x", 0)], vec!["w"]),
        (vec![running("x", "a", 4, 1), running("w", "b", 4, 9), budget("x", 1)], vec!["x"]),
        (vec![running("x", "a", 2, 1), running("y", "a", 2, 9), running("w", "b", 4, 100), budget("x", 0)], vec!["y"]),
        (vec![running("x", "a", 4, 1), running("w", "b", 4, 100), budget("x", 0)], vec!["x"]),
        (vec![running("x", "a", 1, 1), running("y", "a", 3, 100), running("w", "b", 4, 100)], vec![]),
    ];
    for (objects, victims) in cases {
        let simulation = Simulation::settled(objects.into_iter().chain([node("a", 4), node("b", 4), urgent("new", 2)]));
        assert_eq!(evicted(&simulation), victims);
    }
}

#[test]
fn the_room_is_kept_for_the_preemptor_who_takes_no_more_victims_even_after_a_takeover() {
    let pods = [running("x", "a", 1, 0), running("y", "a", 1, 0), running("z", "b", 2, 5), urgent("new", 2)];
    let mut simulation = Simulation::settled(pods.into_iter().chain([node("a", 2), node("b", 2)]));
    assert_eq!(simulation.pod("new")["status"]["nominatedNodeName"], "a");
    assert_eq!(simulation.pod("x")["status"]["conditions"][0]["reason"], "PreemptionByScheduler");

    simulation.scheduler = Scheduler::new(DEFAULT_PROFILE, Profile::default());
    simulation.delete("x").put(pod("small", 1, json!({}))).run();
    assert_eq!(evicted(&simulation), ["y"]);
    assert!(simulation.outcome("small").contains("2 Insufficient cpu"));
    assert_eq!(simulation.delete("y").run().outcome("new"), "a");
}

#[test]
fn a_deleted_preemptor_frees_what_it_was_promised() {
    let pods = [running("x", "a", 1, 0), urgent("new", 2), pod("small", 1, json!({}))];
    let mut simulation = Simulation::settled(pods.into_iter().chain([node("a", 2)]));
    assert_ne!(simulation.outcome("small"), "a");
    assert_eq!(simulation.delete("new").run().outcome("small"), "a");
}

#[test]
fn no_one_is_evicted_by_a_polite_pod_or_for_one_that_needs_its_victim() {
    let polite = pod("new", 1, json!({"priority": 100, "preemptionPolicy": "Never"}));
    let dependent = pod("new", 1, with(json!({"priority": 100}), required("podAffinity", near("x", HOSTNAME))));
    for (new, why) in [(polite, "preemptionPolicy=Never."), (dependent, "didn't match pod affinity rules.")] {
        let simulation = Simulation::settled([node("a", 1), running("x", "a", 1, 0), new]);
        assert!(evicted(&simulation).is_empty() && simulation.outcome("new").ends_with(why));
    }
}
