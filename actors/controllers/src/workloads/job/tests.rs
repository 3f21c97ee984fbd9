//! Jobs, case by case.

use super::attempt::{INDEX, INDEX_FAILURES};
use super::*;
use crate::framework::check::{Fixture, Given, ago, check, check_after, object, pod, workload};

fn job(spec: Value) -> Value {
    workload("Job", "web", json!({"completions": 3, "parallelism": 2, "backoffLimit": 2}))
        .spec(spec)
        .status(json!({"startTime": ago(50)}))
}

fn running(name: &str) -> Value {
    pod(name).owned_by("Job", "web").held_by(TRACKING_FINALIZER)
}

/// A pod that exited four seconds ago.
fn exited(name: &str, code: i32) -> Value {
    let state = json!({"terminated": {"exitCode": code, "finishedAt": ago(4)}});
    running(name)
        .in_phase(if code == 0 { "Succeeded" } else { "Failed" })
        .status(json!({"containerStatuses": [{"name": "main", "state": state}]}))
}

fn released(pod: Value) -> Value {
    pod.with(json!({"metadata": {"finalizers": null}}))
}

fn holding(condition: &str) -> Value {
    json!({"conditions": [{"type": condition, "status": "True", "reason": "Why", "lastTransitionTime": ago(10)}]})
}

#[test]
#[rustfmt::skip]
fn pods_are_counted_once() {
    let one = || job(json!({"parallelism": 0}));
    let listed = || one().status(json!({"uncountedTerminatedPods": {"succeeded": ["uid-a"]}}));
    check(&CONTROLLER, [
        ("first listed", vec![one(), exited("a", 0)], &["status uncountedTerminatedPods.succeeded.0=uid-a !status.succeeded"]),
        ("then released", vec![listed(), exited("a", 0)], &["patch pods/a finalizers=[]"]),
        ("then counted", vec![listed(), released(exited("a", 0))], &["status status.succeeded=1 uncountedTerminatedPods.succeeded=null"]),
        ("even if gone", vec![listed()], &["status status.succeeded=1"]),
        ("in a namespace that admits no replacement", vec![object("Namespace", "default", json!({})).deleting(), job(json!({})), exited("a", 0)],
            &["status succeeded.0=uid-a"]),
        ("a deleted pod has failed", vec![one(), running("a").deleting()], &["status failed.0=uid-a terminating=1"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_right_pods_run() {
    let plain = || job(json!({}));
    check(&CONTROLLER, [
        ("in parallel", vec![plain()], &["create finalizers.0=batch.kubernetes.io/job-tracking", "create"]),
        ("no more than are needed", vec![plain().status(json!({"succeeded": 1})), exited("a", 0)], &["create"]),
        ("failures back off", vec![plain(), exited("a", 1), exited("b", 1)], &["status", "wake 16s"]),
        ("a queue is done at the first success", vec![job(json!({"completions": null})), exited("a", 0), running("b")], &["status active=1 !conditions"]),
        ("a replacement may wait", vec![job(json!({"podReplacementPolicy": "Failed"})), running("a").deleting()], &["create"]),
        ("suspension is no failure", vec![job(json!({"suspend": true})), running("a")], &["patch pods/a finalizers=[]", "then delete pods/a"]),
        ("and is reported", vec![job(json!({"suspend": true, "activeDeadlineSeconds": 1}))], &["status Suspended.status=True Suspended !startTime !FailureTarget"]),
        ("resuming restarts the clock", vec![job(json!({"parallelism": 0, "activeDeadlineSeconds": 9})).status(holding(SUSPENDED))],
            &["status Suspended.status=False Resumed", "wake 9s"]),
        ("someone else's Job", vec![job(json!({"managedBy": "a.test/other"}))], &[]),
    ]);
    check_after(&CONTROLLER, &Given::refused("FailedCreate"), [("refused", vec![plain()], &["status ReplicaFailure.message=quota"])]);
}

#[test]
#[rustfmt::skip]
fn a_verdict_comes_before_the_end() {
    let policy = |action: &str| job(json!({"podFailurePolicy": {"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [42]}}]}}));
    let restarting = running("a").status(json!({"containerStatuses": [{"restartCount": 2}]}));
    check(&CONTROLLER, [
        ("complete", vec![job(json!({})).status(json!({"succeeded": 3}))], &["status SuccessCriteriaMet.status=True Complete.reason=CompletionsReached Completed"]),
        ("not before its start", vec![job(json!({})).status(json!({"succeeded": 3, "startTime": "2999-01-01T00:00:00Z"}))], &["status completionTime=2999-01-01T00:00:00Z"]),
        ("too many failures", vec![job(json!({})).status(json!({"failed": 3})), running("a")], &["status FailureTarget.reason=BackoffLimitExceeded !Failed."]),
        ("too many restarts", vec![job(json!({"template": {"spec": {"restartPolicy": "OnFailure"}}})), restarting], &["status FailureTarget.reason=BackoffLimitExceeded"]),
        ("too late", vec![job(json!({"activeDeadlineSeconds": 50}))], &["status Failed.reason=DeadlineExceeded"]),
        ("then the pods go", vec![job(json!({})).status(holding("FailureTarget")), running("a")], &["delete pods/a"]),
        ("and are waited for", vec![job(json!({})).status(holding("FailureTarget")), released(running("a")).deleting()], &["status !Failed."]),
        ("a fatal exit", vec![policy("FailJob"), exited("a", 42)], &["status FailureTarget.reason=PodFailurePolicy"]),
        ("an ignored one", vec![policy("Ignore"), exited("a", 42)], &["patch pods/a finalizers=[]"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn each_index_is_done_once() {
    let indexed = |spec: Value| job(json!({"completionMode": "Indexed"})).spec(spec);
    let at = |pod: Value, index: &str| pod.annotated(INDEX, index);
    let limited = |status: Value| indexed(json!({"completions": 1, "backoffLimitPerIndex": 1})).status(status);
    let listed = || json!({"uncountedTerminatedPods": {"failed": ["uid-a"]}});
    let long_ago = at(running("a").in_phase("Failed"), "0");
    check(&CONTROLLER, [
        ("the lowest open one", vec![indexed(json!({})).status(json!({"completedIndexes": "0"})), at(running("a"), "1")],
            &["create pods/web-2-bbbbb hostname=web-2 io/job-completion-index=2 env.0.name=JOB_COMPLETION_INDEX"]),
        ("twins", vec![indexed(json!({})), at(running("a"), "1"), at(running("b"), "1")], &["patch pods/b", "then delete pods/b"]),
        ("recorded", vec![indexed(json!({"parallelism": 0})).status(json!({"completedIndexes": "0"})), at(exited("a", 0), "1")], &["status completedIndexes=0,1 succeeded=2"]),
        ("a success policy", vec![indexed(json!({"successPolicy": {"rules": [{"succeededIndexes": "1"}]}})), at(exited("a", 0), "1")],
            &["status SuccessCriteriaMet.reason=SuccessPolicy"]),
        ("a failed pod stays for its successor", vec![limited(listed()), at(exited("a", 1), "0")], &["status", "wake 6s"]),
        ("which inherits its count", vec![limited(listed()), long_ago.clone()], &["create io/job-index-failure-count=1"]),
        ("and lets it go", vec![limited(listed()), long_ago, at(running("b"), "0").annotated(INDEX_FAILURES, "1")], &["patch pods/a finalizers=[]"]),
        ("until the limit", vec![limited(json!({})), at(exited("b", 1), "0").annotated(INDEX_FAILURES, "1")], &["status failedIndexes=0 FailureTarget.reason=FailedIndexes"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn nothing_is_left_behind() {
    check(&release::CONTROLLER, [
        ("a running Job keeps its pods", vec![job(json!({})), running("a")], &[]),
        ("a deleted one does not", vec![job(json!({})).deleting(), running("a")], &["patch pods/a finalizers=[]"]),
        ("nor one that is gone", vec![running("a")], &["patch pods/a"]),
    ]);
    let brief = |seconds: i32| job(json!({"ttlSecondsAfterFinished": seconds}));
    check(&expiry::CONTROLLER, [
        ("running", vec![brief(0)], &[]),
        ("kept for now", vec![brief(30).status(holding("Complete"))], &["wake 20s"]),
        ("expired", vec![brief(10).status(holding("Failed"))], &["delete Foreground jobs/web"]),
    ]);
}
