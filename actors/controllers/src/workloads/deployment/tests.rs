//! Deployments, case by case.

use super::*;
use crate::framework::check::{Fixture, ago, check, pod, workload};

fn deployment(replicas: i32) -> Value {
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    workload("Deployment", "web", json!({"replicas": replicas, "strategy": strategy, "progressDeadlineSeconds": 60}))
}

/// A set of a Deployment of three, named after its image. The Deployment's image is `new`.
fn set(image: &str, revision: i32, replicas: i32, available: i32) -> Value {
    let template = json!({"metadata": {"labels": {HASH_LABEL: image}}, "spec": {"containers": [{"name": "main", "image": image}]}});
    workload("ReplicaSet", image, json!({"replicas": replicas, "template": template}))
        .status(json!({"replicas": replicas, "availableReplicas": available, "observedGeneration": 1}))
        .annotated(REVISION, &revision.to_string())
        .annotated(DESIRED_REPLICAS, "3")
        .annotated(MAX_REPLICAS, "4")
        .owned_by("Deployment", "web")
}

#[test]
#[rustfmt::skip]
fn sets_are_made_and_sized() {
    let recreate = deployment(3).spec(json!({"strategy": {"type": "Recreate", "rollingUpdate": null}}));
    let template = deployment(1)["spec"]["template"].clone();
    let namesake = |collisions| format!("web-{}", template::hash(&template, collisions));
    check(&CONTROLLER, [
        ("the first set is whole", vec![deployment(3).annotated("why", "so").annotated(LAST_APPLIED, "{}")],
            &["create replicasets replicas=3 annotations.why=so io/revision=1 ScalingReplicaSet !io/last-applied"]),
        ("a later one fills the surge", vec![deployment(3), set("old", 1, 3, 3)], &["create replicas=1 io/revision=2"]),
        ("an old pod goes when a new one is available", vec![deployment(3), set("old", 1, 3, 3), set("new", 2, 1, 1)],
            &["patch replicasets/old replicas=2"]),
        ("but not on the word of an outdated status", vec![deployment(3), set("old", 1, 3, 3), set("new", 2, 1, 1).with(json!({"metadata": {"generation": 3}}))],
            &["status", "wake 61s"]),
        ("a rollback renumbers the set and drops the broken one", vec![deployment(3), set("new", 1, 3, 3), set("bad", 2, 1, 0)],
            &["patch replicasets/bad replicas=0", "patch replicasets/new io/revision=3 io/revision-history=1 !replicas="]),
        ("scaling in mid-rollout is shared", vec![deployment(7), set("old", 1, 3, 3), set("new", 2, 1, 0)],
            &["patch replicasets/old replicas=6 io/desired-replicas=7", "patch replicasets/new replicas=2"]),
        ("a paused one scales but does not roll", vec![deployment(5).spec(json!({"paused": true})), set("old", 1, 3, 3)],
            &["patch replicasets/old replicas=5"]),
        ("recreating empties the old set", vec![recreate.clone(), set("old", 1, 3, 3)], &["patch replicasets/old replicas=0"]),
        ("and waits for its pods", vec![recreate.clone(), set("old", 1, 0, 0), pod("a").owned_by("ReplicaSet", "old").deleting()],
            &["status", "wake 61s"]),
        ("and then starts whole", vec![recreate, set("old", 1, 0, 0)], &["create replicas=3"]),
        ("history is cut", vec![deployment(3).spec(json!({"revisionHistoryLimit": 1})), set("b", 1, 0, 0), set("a", 2, 0, 0), set("new", 3, 3, 3)],
            &["delete replicasets/b"]),
        ("a name that is taken is a collision", vec![deployment(3), set(&namesake(0), 1, 3, 3)], &["status collisionCount=1"]),
        ("but not for ever", vec![deployment(3).status(json!({"collisionCount": 16})), set(&namesake(16), 1, 3, 3)],
            &["event FailedCreate", "status !collisionCount", "wake 61s"]),
        ("a set that a webhook has edited is still the new one", vec![deployment(3), set(&namesake(0), 1, 3, 3).labelled(HASH_LABEL, &template::hash(&template, 0))],
            &["status updatedReplicas=3 !collisionCount"]),
        ("minReadySeconds is passed on", vec![deployment(3).spec(json!({"minReadySeconds": 5})), set("new", 1, 3, 3)],
            &["patch minReadySeconds=5 !replicas="]),
    ]);
}

#[test]
#[rustfmt::skip]
fn progress_is_reported() {
    let since = |reason: &str, seconds| deployment(3).annotated(REVISION, "1").status(json!({
        "replicas": 3, "updatedReplicas": 3, "availableReplicas": 1,
        "conditions": [{"type": "Progressing", "status": "True", "reason": reason, "lastUpdateTime": ago(seconds)}],
    }));
    let failure = json!({"conditions": [{"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}]});
    check(&CONTROLLER, [
        ("begun", vec![deployment(3), set("new", 1, 3, 0)],
            &["status io/revision=1 unavailableReplicas=3 Available.status=False Progressing.reason=NewReplicaSetCreated", "wake 61s"]),
        ("waiting", vec![since("ReplicaSetUpdated", 40), set("new", 1, 3, 1)], &["status", "wake 21s"]),
        ("advancing", vec![since("ReplicaSetUpdated", 90), set("new", 1, 3, 2)], &["status Progressing.status=True", "wake 61s"]),
        ("stalled", vec![since("ReplicaSetUpdated", 90), set("new", 1, 3, 1)], &["status Progressing.reason=ProgressDeadlineExceeded"]),
        ("complete", vec![since("ReplicaSetUpdated", 90), set("new", 1, 3, 3)],
            &["status Available.status=True Progressing.reason=NewReplicaSetAvailable"]),
        ("a lost pod is no new rollout", vec![since("NewReplicaSetAvailable", 90), set("new", 1, 3, 1).status(failure)],
            &["status Progressing.reason=NewReplicaSetAvailable ReplicaFailure.reason=FailedCreate"]),
        ("resuming restarts the deadline", vec![since("DeploymentPaused", 900), set("new", 1, 3, 1)],
            &["status Progressing.reason=DeploymentResumed", "wake 61s"]),
    ]);
}
