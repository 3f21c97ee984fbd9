use serde_json::json;
use troupe_kinds::fixture;

use super::*;
use crate::survey::look;

const LONG_AGO: &str = "2026-01-01T00:00:00Z";
const JUST_NOW: &str = "2026-01-01T00:59:55Z";

fn now() -> Timestamp {
    "2026-01-01T01:00:00Z".parse().unwrap()
}

/// An object from `KIND/NAME`, or `KIND/NAME<OWNER`, and its further fields.
fn object(name: &str, mut fields: Value) -> Value {
    let (kind, name) = name.split_once('/').unwrap();
    let (name, owner) = name.split_once('<').map_or((name, None), |(own, owner)| (own, Some(owner)));
    let version = match kind {
        "Deployment" | "ReplicaSet" | "StatefulSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "Ingress" => "networking.k8s.io/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "StorageClass" => "storage.k8s.io/v1",
        "Database" => "example.test/v1",
        _ => "v1",
    };
    fields.set("apiVersion", version);
    fields.set("kind", kind);
    let metadata = fields.slot("metadata");
    metadata.set("name", name);
    metadata.set_default("creationTimestamp", LONG_AGO);
    let reference = |owner| json!([{"uid": format!("uid-{owner}"), "controller": true, "blockOwnerDeletion": true}]);
    metadata.set("ownerReferences", owner.map(reference));
    fields
}

fn node(ready: &str) -> Value {
    object("Node/n", json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}))
}

/// A pod on `n` whose one container has these fields in its status.
fn pod(name: &str, mut container: Value) -> Value {
    container.set("name", "main");
    let limits = json!({"limits": {"memory": "64Mi"}});
    let spec = json!({"nodeName": "n", "restartPolicy": "Always", "containers": [{"name": "main", "image": "web:9", "resources": limits}]});
    let ready = json!({"type": "Ready", "status": if container["ready"].flag() { "True" } else { "False" }});
    let status = json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]});
    object(&format!("Pod/{name}"), json!({"metadata": {"labels": {"app": "web"}}, "spec": spec, "status": status}))
}

fn with(mut object: Value, path: &[&str], value: Value) -> Value {
    *path.iter().fold(&mut object, |object, name| object.slot(name)) = value;
    object
}

fn well(name: &str) -> Value {
    pod(name, json!({"ready": true, "state": {"running": {}}}))
}

fn waiting(name: &str, reason: &str) -> Value {
    pod(name, json!({"state": {"waiting": {"reason": reason, "message": "as the kubelet says"}}}))
}

fn crashing(name: &str, code: i64, reason: &str) -> Value {
    let last = json!({"terminated": {"exitCode": code, "reason": reason}});
    pod(name, json!({"restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}))
}

fn failed(name: &str) -> Value {
    with(pod(name, json!({"state": {"terminated": {"exitCode": 9}}})), &["status", "phase"], json!("Failed"))
}

fn warning(about: &str, reason: &str, message: &str) -> Value {
    let involved = json!({"uid": format!("uid-{about}"), "fieldPath": "spec.containers{main}"});
    let fields = json!({"type": "Warning", "reason": reason, "message": message, "involvedObject": involved});
    object(&format!("Event/{about}.{}", message.len()), fields)
}

fn deleting(object: Value, finalizers: &[&str]) -> Value {
    let marked = with(object, &["metadata", "deletionTimestamp"], json!(LONG_AGO));
    with(marked, &["metadata", "finalizers"], json!(finalizers))
}

fn condition(name: &str, status: &str) -> Value {
    json!({"conditions": [{"type": name, "status": status, "reason": "Because", "message": "in its words"}]})
}

/// The diagnosis of the first object, as `REASON: message / evidence`, for a user who may not get `hidden` kinds.
fn diagnosis(objects: Vec<Value>, hidden: &str) -> String {
    let mut cluster = fixture::cluster([node("True")]);
    let put = Vec::from_iter(objects.into_iter().map(|object| fixture::put(&mut cluster, object)));
    let may_get = |key: &Key| key.resource.plural != hidden;
    let Some(trouble) = Examiner::new(&cluster, now(), &may_get).examine(&put[0]) else { return "well".into() };
    let lines = Vec::from_iter([trouble.message()].into_iter().chain(trouble.evidence));
    format!("{}: {}", trouble.reason, lines.join(" / "))
}

fn check<const N: usize>(cases: [(Vec<Value>, &str); N]) {
    for (objects, expected) in cases {
        assert_eq!(diagnosis(objects, ""), expected);
    }
}

#[test]
#[rustfmt::skip]
fn a_pod_names_what_keeps_it_from_running() {
    let unready = || pod("p", json!({"state": {"running": {}}}));
    let unplaced = |spec| object("Pod/p", json!({"spec": spec, "status": condition("PodScheduled", "False")}));
    let with_claim = || unplaced(json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}));
    let between_crashes = json!({"ready": true, "restartCount": 2, "state": {"running": {"startedAt": JUST_NOW}}, "lastState": {"terminated": {"exitCode": 1}}});
    check([
        (vec![well("p")], "well"),
        (vec![waiting("p", "ImagePullBackOff"), warning("p", "Failed", "web:9: not found"), warning("p", "Failed", "Error: ImagePullBackOff")],
            "ImagePullFailed: cannot pull the image web:9 / web:9: not found"),
        (vec![waiting("p", "CreateContainerConfigError")], "CreateContainerConfigError: lacks the configuration for its container main / as the kubelet says"),
        (vec![waiting("p", "RunContainerError")], "RunContainerError: cannot start its container main / as the kubelet says"),
        (vec![crashing("p", 47, "Error")], "ContainerFailed: fails: its container main ended with exit code 47 (Error), after 3 restarts"),
        (vec![pod("p", between_crashes.clone())], "ContainerFailed: fails: its container main ended with exit code 1, after 2 restarts"),
        (vec![pod("p", with(between_crashes, &["state", "running", "startedAt"], json!(LONG_AGO)))], "well"),
        (vec![crashing("p", 137, "OOMKilled")], "OOMKilled: runs out of memory: its container main was OOMKilled at its limit of 64Mi, after 3 restarts"),
        (vec![crashing("p", 137, "Error"), warning("p", "Unhealthy", "Liveness probe failed: 500")],
            "ProbeFailed: fails a probe, for which its container main was killed, after 3 restarts / Liveness probe failed: 500"),
        (vec![unready(), warning("p", "Unhealthy", "Readiness probe failed: refused")], "ProbeFailed: fails a probe of its container main / Readiness probe failed: refused"),
        (vec![unready(), warning("other", "Unhealthy", "not this pod's")], "Starting: waits for its container main"),
        (vec![waiting("p", "ContainerCreating"), warning("p", "FailedMount", "no such map")], "FailedMount: cannot be set up (FailedMount) / no such map"),
        (vec![unplaced(json!({}))], "Because: fits on no node / in its words"),
        (vec![with_claim()], "ClaimMissing: needs the PersistentVolumeClaim data, which does not exist"),
        (vec![with_claim(), object("PersistentVolumeClaim/data", json!({"spec": {"storageClassName": "fast"}}))],
            "ClassMissing: cannot start, because PersistentVolumeClaim data asks for the StorageClass fast, which does not exist"),
        (vec![with_claim(), object("PersistentVolumeClaim/data", json!({"spec": {"storageClassName": "late"}})), object("StorageClass/late", json!({"volumeBindingMode": "WaitForFirstConsumer"}))],
            "Because: fits on no node / in its words"),
        (vec![unready(), node("Unknown")], "Ready: is not ready, because Node n has stopped reporting"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_workload_is_followed_down_to_its_cause() {
    let deployment = |status| object("Deployment/web", json!({"spec": {"replicas": 1}, "status": status}));
    let rolling = || deployment(json!({"replicas": 2, "updatedReplicas": 1, "readyReplicas": 1}));
    let whole = || deployment(json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1}));
    let set = |name: &str, ready| object(&format!("ReplicaSet/{name}<web"), json!({"spec": {"replicas": 1}, "status": {"readyReplicas": ready}}));
    let job = |name: &str, created, end| object(name, json!({"metadata": {"creationTimestamp": created}, "status": condition(end, "True")}));
    check([
        (vec![rolling(), set("old", 1), well("a<old"), set("new", 0), waiting("b<new", "ErrImagePull")],
            "ImagePullFailed: cannot finish its rollout, because Pod b cannot pull the image web:9 / as the kubelet says"),
        (vec![whole(), set("old", 1), well("a<old"), failed("evicted<old")], "well"),
        (vec![deployment(condition("ReplicaFailure", "True"))], "Because: has its pods refused / in its words"),
        (vec![with(rolling(), &["spec", "paused"], json!(true))], "Paused: is paused in a rollout"),
        (vec![job("Job/j", LONG_AGO, "Failed"), failed("p<j")], "ContainerFailed: has failed (Because), because Pod p fails: its container main ended with exit code 9"),
        (vec![job("Job/j", LONG_AGO, "Complete"), failed("p<j")], "well"),
        (vec![object("CronJob/c", json!({})), job("Job/a<c", LONG_AGO, "Failed"), job("Job/b<c", JUST_NOW, "Complete")], "well"),
        (vec![object("CronJob/c", json!({})), job("Job/a<c", JUST_NOW, "Failed"), job("Job/b<c", LONG_AGO, "Complete")],
            "Because: has trouble with its latest run, because Job a has failed (Because) / in its words"),
        (vec![object("Database/d", json!({"status": condition("Ready", "False")}))], "Because: reports Ready=False / in its words"),
        (vec![object("Database/d", json!({"status": condition("Ready", "False")})), object("StatefulSet/s<d", json!({"spec": {"replicas": 1}})), crashing("s-0<s", 1, "Error")],
            "ContainerFailed: reports Ready=False, because Pod s-0 fails: its container main ended with exit code 1 (Error), after 3 restarts"),
        (vec![object("Database/d", json!({"status": condition("Ready", "True")})), job("Job/backup<d", LONG_AGO, "Failed")], "well"),
        (vec![object("ConfigMap/a<b", json!({})), object("ConfigMap/b<a", json!({}))], "well"),
    ]);
}

#[test]
#[rustfmt::skip]
fn services_and_ingresses_say_where_they_lead() {
    let service = |app| object("Service/s", json!({"spec": {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": "http"}]}}));
    let slice = |ports| object("EndpointSlice/e<s", json!({"endpoints": [{"conditions": {"ready": true}}], "ports": ports}));
    let ingress = |port| object("Ingress/i", json!({"spec": {"defaultBackend": {"service": {"name": "s", "port": {"number": port}}}}}));
    check([
        (vec![service("web"), slice(json!([{"port": 8080}]))], "well"),
        (vec![service("web"), slice(json!([]))], "PortMissing: leads to the port named http, which none of its pods has"),
        (vec![service("wbe"), well("p")], "NoPodSelected: has no endpoint: no pod has the labels app=wbe / Pods here have app=web."),
        (vec![service("web"), waiting("p", "ErrImagePull")], "ImagePullFailed: has no ready endpoint, because Pod p cannot pull the image web:9 / as the kubelet says"),
        (vec![ingress(80)], "ServiceMissing: leads to the Service s, which does not exist"),
        (vec![ingress(81), service("web")], "PortMissing: leads to port 81 of Service s, which has no such port"),
        (vec![ingress(80), service("web"), slice(json!([{"port": 8080}]))], "ClassMissing: is served by no controller: it names no class"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_deletion_names_what_holds_it_up() {
    let held = || deleting(object("ConfigMap/held", json!({})), &["example.test/keeper"]);
    let claim = || deleting(object("PersistentVolumeClaim/data", json!({})), &["kubernetes.io/pvc-protection"]);
    let user = with(well("p"), &["spec", "volumes"], json!([{"persistentVolumeClaim": {"claimName": "data"}}]));
    check([
        (vec![held()], "Finalizer: is still being deleted: it waits for its finalizer example.test/keeper"),
        (vec![deleting(object("Namespace/default", json!({})), &[]), deleting(well("p"), &[]), held()],
            "Finalizer: is still being deleted, because ConfigMap held is still being deleted: it waits for its finalizer example.test/keeper"),
        (vec![claim(), user], "InUse: is still being deleted, because Pod p is still there"),
        (vec![deleting(well("p"), &[]), node("Unknown")], "Ready: is still being deleted, because Node n has stopped reporting"),
    ]);
}

#[test]
fn nothing_is_told_of_what_the_user_may_not_get() {
    let set = object("ReplicaSet/r", json!({"spec": {"replicas": 1}}));
    let expected = "CauseHidden: has 0 of 1 replica ready, because of a Pod that you may not read";
    assert_eq!(diagnosis(vec![set, crashing("p<r", 1, "Error")], "pods"), expected);
    let unready = vec![pod("p", json!({"state": {"running": {}}})), warning("p", "Unhealthy", "private")];
    assert_eq!(diagnosis(unready, "events"), "Starting: waits for its container main");
}

#[test]
fn a_survey_has_each_top_owner_once_and_nothing_that_has_only_just_begun() {
    let young = with(waiting("young", "ContainerCreating"), &["metadata", "creationTimestamp"], json!(JUST_NOW));
    let cluster = fixture::cluster([
        node("True"),
        object("ReplicaSet/r", json!({"spec": {"replicas": 2}})),
        crashing("a<r", 1, "Error"),
        crashing("b<r", 1, "Error"),
        waiting("slow", "ContainerCreating"),
        young,
        well("fine"),
        with(crashing("far", 1, "Error"), &["metadata", "namespace"], json!("other")),
    ]);
    let names = |namespace, hidden: &str| {
        let survey = look(&Examiner::new(&cluster, now(), &|_| true), namespace, &|it| it.plural != hidden);
        (Vec::from_iter(survey.problems.into_iter().map(|it| it.object.name)).join(" "), survey.hidden.join(" "))
    };
    assert_eq!(names("default", ""), ("r slow".into(), "".into()));
    assert_eq!(names("", ""), ("r slow far".into(), "".into()));
    assert_eq!(names("default", "replicasets"), ("a b slow".into(), "replicasets.apps".into()));
}
