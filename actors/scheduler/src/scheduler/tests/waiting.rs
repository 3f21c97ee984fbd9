//! The order of turns, bindings in flight, back-off, and what wakes a parked pod.

use super::*;

fn names(orders: &[Order]) -> Vec<&str> {
    orders.iter().map(|order| order.ticket.pod.name.as_str()).collect()
}

#[test]
fn priority_comes_first_and_then_namespaces_take_turns() {
    let within = |namespace: &str, name| with(pod(name, 0, json!({})), json!({"metadata": {"namespace": namespace}}));
    let rollout = ["z", "y", "x"].map(|name| within("big", name));
    let others = [within("small", "s"), pod("urgent", 0, json!({"priority": 1})), node("a", 1)];
    assert_eq!(names(&Simulation::new(rollout.into_iter().chain(others)).decide(9)), ["urgent", "z", "s", "y", "x"]);
}

#[test]
fn a_binding_in_flight_holds_its_place_until_it_fails_and_then_backs_off() {
    let mut simulation = Simulation::new([node("a", 1), pod("first", 1, json!({})), pod("second", 1, json!({}))]);
    let mut orders = simulation.decide(9);
    assert_eq!(orders.iter().map(|order| order.ticket.binds).collect::<Vec<_>>(), [true, false]);
    assert!(simulation.put(labelled(pod("first", 1, json!({})), "new", "label")).decide(9).is_empty());

    simulation.delete("second");
    simulation.scheduler.settle(orders.remove(0).ticket, false, simulation.now);
    assert!(simulation.decide(9).is_empty());
    simulation.now = simulation.scheduler.next_alarm().unwrap();
    assert!(simulation.decide(9)[0].ticket.binds);
}

#[test]
fn the_end_of_an_order_does_not_touch_a_new_pod_of_the_same_name() {
    let mut simulation = Simulation::new([node("a", 1), pod("web", 1, json!({}))]);
    let old = simulation.decide(9).remove(0);
    let again = with(pod("web", 1, json!({})), json!({"metadata": {"uid": "another"}}));
    assert!(simulation.put(again).decide(9)[0].ticket.binds);
    simulation.scheduler.settle(old.ticket, false, simulation.now);
    assert!(simulation.is_idle() && simulation.scheduler.cluster.nodes()[0].load.pods.len() == 1);
}

#[test]
fn a_parked_pod_is_woken_only_by_a_change_that_could_help_it() {
    let heartbeat = with(node("a", 2), json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
    let bound = |name| pod(name, 0, json!({"nodeName": "a"}));
    let finished = with(pod("old", 1, json!({"nodeName": "a"})), json!({"status": {"phase": "Failed"}}));
    let changes =
        [heartbeat, labelled(node("a", 2), "disk", "ssd"), node("a", 3), bound("other"), bound("db"), finished];
    let waiters = [
        (pod("new", 2, json!({})), [false, false, true, false, false, true]),
        (pod("new", 0, json!({"nodeSelector": {"disk": "ssd"}})), [false, true, false, false, false, false]),
        (pod("new", 0, required("podAffinity", near("db", HOSTNAME))), [false, true, false, false, true, true]),
    ];
    for (waiter, wanted) in waiters {
        let wakes = changes.clone().map(|change| {
            let objects = [node("a", 2), pod("old", 1, json!({"nodeName": "a"})), waiter.clone()];
            !Simulation::settled(objects).put(change).is_idle()
        });
        assert_eq!(wakes, wanted, "{waiter}");
    }
}

#[test]
fn a_changing_explanation_is_written_with_back_off_but_a_binding_at_once() {
    let mut simulation = Simulation::new([node("a", 1), pod("new", 2, json!({}))]);
    let order = simulation.decide(9).remove(0);
    simulation.carry_out(&order.steps[0].action);
    simulation.put(node("b", 1));
    simulation.scheduler.settle(order.ticket, true, simulation.now);
    assert!(simulation.decide(9).is_empty() && simulation.scheduler.next_alarm().is_some());
    assert!(simulation.put(node("c", 2)).decide(9)[0].ticket.binds);
}
