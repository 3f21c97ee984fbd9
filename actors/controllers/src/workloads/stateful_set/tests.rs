//! StatefulSets, case by case.

use serde_json::{Value, json};

use super::*;
use crate::framework::check::{Fixture, Given, ago, check, check_after, object, pod, workload};

/// A set that is moving from the version `old` to `new`.
fn cluster<const N: usize>(spec: Value, others: [Value; N]) -> Vec<Value> {
    let set = workload("StatefulSet", "web", json!({"replicas": 2, "serviceName": "db"})).spec(spec);
    let versions = [("old", 1), ("new", 2)].map(|(image, number)| history::fixture("StatefulSet", image, number));
    [set.status(json!({"currentRevision": "old"}))].into_iter().chain(versions).chain(others).collect()
}

fn member(ordinal: u8, version: &str) -> Value {
    pod(&format!("web-{ordinal}")).labelled(REVISION_LABEL, version).owned_by("StatefulSet", "web")
}

#[test]
#[rustfmt::skip]
fn pods_come_in_order_and_go_in_reverse() {
    let plain = || json!({});
    let staged = || json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
    check(&CONTROLLER, [
        ("the template is recorded first", vec![workload("StatefulSet", "web", plain())], &["create controllerrevisions revision=1 $patch=replace"]),
        ("one at a time", cluster(plain(), []), &["create pods/web-0 hostname=web-0 subdomain=db io/pod-index=0 image=new"]),
        ("each waits for the last", cluster(plain(), [member(0, "new").in_phase("Running")]), &["status replicas=1"]),
        ("or all at once", cluster(json!({"podManagementPolicy": "Parallel", "ordinals": {"start": 5}}), []), &["create pods/web-5", "create pods/web-6"]),
        ("a failed pod is replaced", cluster(plain(), [member(0, "new").in_phase("Failed")]), &["delete pods/web-0"]),
        ("the highest goes first", cluster(json!({"replicas": 0}), [member(0, "new"), member(1, "new")]), &["delete pods/web-1"]),
        ("and is waited for", cluster(json!({"replicas": 0}), [member(0, "new"), member(1, "new").deleting()]), &["status"]),
        ("an update starts at the top", cluster(plain(), [member(0, "old"), member(1, "old")]), &["delete pods/web-1"]),
        ("but never takes a second pod down", cluster(json!({"podManagementPolicy": "Parallel"}), [member(0, "new").in_phase("Running"), member(1, "old")]), &["status"]),
        ("and stops at the partition", cluster(staged(), [member(0, "old"), member(1, "new")]), &["status currentReplicas=1 updatedReplicas=1 updateRevision=new !currentRevision"]),
        ("below which the old version returns", cluster(staged(), [member(1, "new")]), &["create pods/web-0 image=old"]),
        ("or waits for deletions", cluster(json!({"updateStrategy": {"type": "OnDelete"}}), [member(0, "old"), member(1, "old")]), &["status"]),
        ("and ends", cluster(plain(), [member(0, "new"), member(1, "new")]), &["status currentRevision=new currentReplicas=2"]),
        ("a rollback renumbers, and history is cut", cluster(json!({"replicas": 0, "revisionHistoryLimit": 0}), [history::fixture("StatefulSet", "bad", 3)]),
            &["patch controllerrevisions/new revision=4", "delete controllerrevisions/bad"]),
    ]);
    check_after(&CONTROLLER, &Given::refused("FailedCreate"), [("refused", cluster(plain(), []), &["status ReplicaFailure.message=quota"])]);
}

#[test]
#[rustfmt::skip]
fn pvcs_outlive_pods_unless_told_otherwise() {
    let spec = |replicas: i32, policy: Value| json!({
        "replicas": replicas, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {"storageClassName": "x"}}],
        "persistentVolumeClaimRetentionPolicy": policy,
    });
    let pvc = || object("PersistentVolumeClaim", "data-web-0", json!({}));
    check(&CONTROLLER, [
        ("made before the pod", cluster(spec(1, json!({"whenDeleted": "Delete"})), []),
            &["create persistentvolumeclaims/data-web-0 labels.app=web storageClassName=x kind=StatefulSet", "then create pods/web-0 claimName=data-web-0"]),
        ("kept", cluster(spec(0, json!({})), [member(0, "new"), pvc()]), &["delete pods/web-0"]),
        ("handed to a pod that is scaled away", cluster(spec(0, json!({"whenScaled": "Delete"})), [member(0, "new"), pvc()]),
            &["patch persistentvolumeclaims kind=Pod", "then delete pods/web-0"]),
        ("and not reused while it goes", cluster(spec(1, json!({})), [pvc().owned_by("Pod", "web-0")]), &["status"]),
        ("let go when the policy changes", cluster(spec(1, json!({})), [member(0, "new"), pvc().owned_by("StatefulSet", "web")]), &["patch ownerReferences=[]"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_corrected_template_replaces_the_pod_that_it_waits_for() {
    let plain = || json!({});
    let unready = |ordinal, version, state: Value| member(ordinal, version).status(json!({
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": ago(30)}],
        "containerStatuses": [{"name": "main", "state": state}],
    }));
    let waiting = || json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let started = |seconds| json!({"running": {"startedAt": ago(seconds)}});
    check(&CONTROLLER, [
        ("it cannot start", cluster(plain(), [unready(0, "old", waiting())]), &["delete pods/web-0"]),
        ("it has never been ready", cluster(plain(), [unready(0, "old", started(30))]), &["delete pods/web-0"]),
        ("it is of a rollout that was given up", cluster(plain(), [member(0, "old"), unready(1, "bad", started(60))]), &["delete pods/web-1"]),
        ("one that has served keeps its turn", cluster(plain(), [unready(0, "old", started(60)), member(1, "old")]), &["status"]),
        ("the latest version is no better", cluster(plain(), [unready(0, "old", waiting()), unready(1, "new", waiting())]), &["status"]),
        ("it has the latest version", cluster(plain(), [unready(0, "new", waiting())]), &["status"]),
        ("it is below the partition", cluster(json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}), [unready(0, "old", waiting())]), &["status"]),
        ("updates are by hand", cluster(json!({"updateStrategy": {"type": "OnDelete"}}), [unready(0, "old", waiting())]), &["status"]),
    ]);
}
