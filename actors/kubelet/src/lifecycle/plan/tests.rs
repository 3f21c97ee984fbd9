//! The planner's choices, by tables, and its promises, under random exits and lost sandboxes.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;
use troupe_kinds::fixture;
use troupe_model::pod::Pod;
use troupe_model::{Json, Object, Snapshot};

use super::*;
use crate::lifecycle::observed::{Exit, ProbeFailure, ProbeState};
use crate::rig;

const NOW: Timestamp = Timestamp::constant(10_000, 0);

/// A pod whose containers are named for their roles: `init…`, `side…`, and any other name for the pod's own.
fn pod(policy: &str, names: &str) -> Arc<Object> {
    let mut spec = json!({"restartPolicy": policy});
    for name in names.split(' ') {
        let mut container = json!({"name": name, "image": "app"});
        container.set("restartPolicy", name.starts_with("side").then_some("Always"));
        container.set("lifecycle", (name == "hooked").then(|| json!({"postStart": {"sleep": {"seconds": 1}}})));
        if name == "sidemesh" {
            container.set("lifecycle", json!({"preStop": {"sleep": {"seconds": 1}}}));
        }
        let is_first = name.starts_with("init") || name.starts_with("side");
        spec.push(if is_first { "initContainers" } else { "containers" }, container);
    }
    fixture::put(&mut Snapshot::default(), rig::pod("web", spec))
}

fn desired(object: &Arc<Object>) -> DesiredPod<'_> {
    let pod: &Pod = object.decoded().unwrap();
    DesiredPod::new(object, pod, pod.spec.as_ref().unwrap())
}

fn sandbox(attempt: u32, ready: bool) -> Sandbox {
    Sandbox { id: format!("box{attempt}"), attempt, ready, ..Default::default() }
}

fn running(name: &str) -> ContainerInstance {
    let note = ProbeState { started: true, ..Default::default() };
    let started = time::after(NOW, -5);
    ContainerInstance {
        name: name.into(),
        sandbox: Some("box0".into()),
        wanted_image: "app".into(),
        started,
        note,
        ..Default::default()
    }
}

fn noted(name: &str, note: ProbeState) -> ContainerInstance {
    ContainerInstance { note, ..running(name) }
}

fn exited(name: &str, code: i32) -> ContainerInstance {
    ContainerInstance { end: Some(Exit { code, at: time::after(NOW, -1), ..Default::default() }), ..running(name) }
}

fn words(steps: &[SyncStep]) -> String {
    let word = |step: &SyncStep| match step {
        SyncStep::StartSandbox { attempt } => format!("start box{attempt}"),
        SyncStep::StopSandbox(sandbox) => format!("stop {}", sandbox.id),
        SyncStep::RemoveSandbox(sandbox) => format!("remove {}", sandbox.id),
        SyncStep::Start { container_spec, attempt, .. } => format!("start {}.{attempt}", container_spec.name()),
        SyncStep::BackOff { container_spec, wait, .. } => format!("wait {} {wait:?}", container_spec.name()),
        SyncStep::Stop { instance, replace, .. } => {
            format!("{} {}", if *replace { "replace" } else { "stop" }, instance.name)
        }
        SyncStep::PreStop { instance, .. } => format!("preStop {}", instance.name),
        SyncStep::Resize { instance, .. } => format!("resize {}", instance.name),
        SyncStep::Remove(instance) => format!("remove {}.{}", instance.name, instance.attempt),
        SyncStep::Discard(id) => format!("discard {id}"),
    };
    Vec::from_iter(steps.iter().map(word)).join(", ")
}

#[track_caller]
fn check(
    policy: &str,
    names: &str,
    sandboxes: &[Sandbox],
    instances: &[ContainerInstance],
    stop_by: Option<Timestamp>,
    expected: &str,
) {
    let observed = Observed { sandboxes: sandboxes.into(), instances: instances.into(), debris: Vec::new() };
    assert_eq!(words(&plan(&desired(&pod(policy, names)), &observed, stop_by, NOW)), expected);
}

#[test]
fn containers_start_in_their_order() {
    let all = "init side init2 a b";
    let live = &[sandbox(0, true)];
    check("Always", all, &[], &[], None, "start box0");
    check("Always", all, live, &[], None, "start init.0");
    check("Always", all, live, &[running("init")], None, "");
    check("Always", all, live, &[exited("init", 0)], None, "start side.0");
    check("Always", all, live, &[exited("init", 0), noted("side", ProbeState::default())], None, "");
    check("Always", all, live, &[exited("init", 0), running("side")], None, "start init2.0");
    check("Always", all, live, &[exited("init", 0), running("side"), exited("init2", 0)], None, "start a.0, start b.0");
    check("Always", "hooked b", live, &[], None, "start hooked.0");
    check("Always", "hooked b", live, &[noted("hooked", ProbeState { in_hook: true, ..Default::default() })], None, "");
    check("Always", "hooked b", live, &[running("hooked")], None, "start b.0");
}

#[test]
fn the_policy_says_what_runs_again_and_back_off_says_when() {
    let live = &[sandbox(0, true)];
    for (policy, after_success, after_failure) in
        [("Always", "start a.1", "start a.1"), ("OnFailure", "", "start a.1"), ("Never", "", "")]
    {
        check(policy, "a", live, &[exited("a", 0)], None, after_success);
        check(policy, "a", live, &[exited("a", 1)], None, after_failure);
        check(policy, "side a", live, &[exited("side", 0), running("a")], None, "start side.1");
    }
    for (streak, expected) in [(1, "wait a 10s"), (3, "wait a 40s"), (99, "wait a 300s")] {
        check("Always", "a", live, &[ContainerInstance { streak, ..exited("a", 1) }], None, expected);
    }
    check(
        "Always",
        "a",
        live,
        &[ContainerInstance { streak: 9, started: time::after(NOW, -700), ..exited("a", 1) }],
        None,
        "start a.1",
    );
    check(
        "Always",
        "a",
        live,
        &[ContainerInstance { streak: 9, wanted_image: "old".into(), ..exited("a", 1) }],
        None,
        "start a.1",
    );
}

#[test]
fn a_running_container_is_touched_only_for_a_cause() {
    let live = &[sandbox(0, true)];
    let probe_failure = Some(ProbeFailure { why: "failed".into(), grace_seconds: None });
    let sick = &[noted("a", ProbeState { probe_failure, ..Default::default() })];
    let resources = serde_json::from_value(json!({"limits": {"cpu": "1"}})).unwrap();
    check("Always", "a", live, &[running("a")], None, "");
    check("OnFailure", "a", live, sick, None, "replace a");
    check("Never", "a", live, sick, None, "stop a");
    check("Never", "a", live, &[ContainerInstance { wanted_image: "old".into(), ..running("a") }], None, "replace a");
    check("Always", "a", live, &[noted("a", ProbeState { resources, ..Default::default() })], None, "resize a");
}

#[test]
fn a_lost_sandbox_is_replaced_and_old_runs_are_collected() {
    let dead = &[sandbox(0, false)];
    let both = &[sandbox(1, true), Sandbox { stopped: true, ..sandbox(0, false) }];
    let again =
        |attempt, instance: ContainerInstance| ContainerInstance { attempt, sandbox: Some("box1".into()), ..instance };
    check("Always", "a", dead, &[running("a")], None, "stop a");
    check("Always", "a", dead, &[exited("a", 1)], None, "stop box0, start box1");
    check("Always", "init a", both, &[exited("init", 0), exited("a", 1)], None, "start init.1");
    check("Always", "a", both, &[again(2, running("a")), again(1, exited("a", 1)), exited("a", 1)], None, "remove a.0");
    check("Always", "a", both, &[again(2, running("a")), again(1, exited("a", 1))], None, "remove box0");
}

#[test]
fn sidecars_stop_last_and_in_reverse_until_time_runs_out() {
    let all = "side side2 a b";
    let live = &[sandbox(0, true)];
    let later = Some(time::after(NOW, 30));
    let instances = ["side", "side2", "a", "b"].map(running);
    check("Always", all, live, &instances, later, "stop a, stop b");
    check("Always", all, live, &instances[..2], later, "stop side2");
    check("Always", all, live, &instances[..1], later, "stop side");
    check("Always", all, live, &[], later, "stop box0");
    check("Always", all, live, &instances, Some(NOW), "stop a, stop b, stop side2, stop side");
}

#[test]
fn a_sidecars_hook_does_not_wait_for_its_turn_to_stop() {
    let live = &[sandbox(0, true)];
    let later = Some(time::after(NOW, 30));
    let instances = ["sidemesh", "side", "a"].map(running);
    for (left, expected) in [(3, "preStop sidemesh, stop a"), (2, "preStop sidemesh, stop side"), (1, "stop sidemesh")]
    {
        check("Always", "sidemesh side a", live, &instances[..left], later, expected);
    }
}

/// Does to `observed` what a runtime would for one step, and checks what every start must keep to.
fn carry_out(step: &SyncStep, desired: &DesiredPod, observed: &mut Observed, now: Timestamp) {
    match step {
        SyncStep::StartSandbox { attempt } => {
            assert!(observed.running().next().is_none() && observed.sandboxes.iter().all(|it| it.stopped));
            observed.sandboxes.insert(0, sandbox(*attempt, true));
        }
        SyncStep::StopSandbox(stopped) => {
            assert!(!observed.running().any(|instance| instance.is_in(stopped)));
            let found = observed.sandboxes.iter_mut().find(|it| it.id == stopped.id).unwrap();
            found.ready = false;
            found.stopped = true;
        }
        SyncStep::Start { container_spec, attempt, streak } => {
            let name = container_spec.name();
            let live = observed.live_sandbox().unwrap();
            assert!(observed.instances_of(name).all(|instance| !instance.is_running() && instance.attempt < *attempt));
            let runs_once = desired.restart_policy() == "Never";
            assert!(!runs_once || container_spec.role == ContainerRole::Sidecar || *attempt == 0, "{name} ran twice");
            let earlier = desired.containers.iter().take_while(|other| other.name() != name);
            for init in earlier.filter(|other| other.role == ContainerRole::Init) {
                assert!(
                    observed
                        .latest(init.name())
                        .is_some_and(|instance| instance.succeeded() && (runs_once || instance.is_in(live)))
                );
            }
            let id = format!("{name}.{attempt}");
            let sandbox = Some(live.id.clone());
            observed.instances.insert(
                0,
                ContainerInstance { id, sandbox, attempt: *attempt, streak: *streak, started: now, ..running(name) },
            );
        }
        SyncStep::Stop { instance, .. } => {
            let found = observed.instances.iter_mut().find(|it| it.id == instance.id).unwrap();
            found.end = Some(Exit { code: 143, at: now, ..Default::default() });
        }
        SyncStep::Remove(instance) => observed.instances.retain(|it| it.id != instance.id),
        SyncStep::RemoveSandbox(sandbox) => observed.sandboxes.retain(|it| it.id != sandbox.id),
        SyncStep::BackOff { .. } | SyncStep::PreStop { .. } | SyncStep::Resize { .. } | SyncStep::Discard(_) => {}
    }
}

/// Plans and acts until there is nothing left to do, which must be soon.
fn settle(desired: &DesiredPod, observed: &mut Observed, stop: bool, now: Timestamp) {
    for _ in 0..16 {
        let before = observed.clone();
        let stop_by = (stop || is_over(desired, &before)).then(|| time::after(now, 30));
        plan(desired, &before, stop_by, now).iter().for_each(|step| carry_out(step, desired, observed, now));
        if *observed == before {
            return;
        }
    }
    panic!("the plan does not come to rest: {observed:?}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_dies_order_holds_nothing_runs_twice_and_all_stops(
        policy in prop::sample::select(&["Always", "OnFailure", "Never"]),
        names in prop::sample::subsequence(&["init", "side", "init2", "side2", "b"], 0..=5),
        mishaps in prop::collection::vec((0..8usize, prop::sample::select(&[0, 0, 1]), 0..400i64), 0..40),
    ) {
        let object = pod(policy, &[&names[..], &["a"]].concat().join(" "));
        let desired = desired(&object);
        let mut observed = Observed::default();
        let mut now = NOW;
        for (victim, code, seconds) in mishaps {
            settle(&desired, &mut observed, false, now);
            now = time::after(now, seconds);
            if victim == 7 {
                observed.sandboxes[0].ready = false;
            } else if let Some(instance) = observed.instances.iter_mut().filter(|instance| instance.is_running()).nth(victim % 3) {
                instance.end = Some(Exit { code, at: now, ..Default::default() });
            }
            prop_assert!(desired.containers.iter().all(|it| observed.instances_of(it.name()).count() <= INSTANCES_KEPT + 1));
        }
        settle(&desired, &mut observed, true, now);
        prop_assert!(observed.running().next().is_none() && observed.sandboxes.iter().all(|it| it.stopped));
    }
}
