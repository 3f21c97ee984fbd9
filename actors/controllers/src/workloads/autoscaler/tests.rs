//! Autoscalers, case by case.

use serde_json::Value;
use troupe_model::usage::{ContainerUsage, MetricSubject, MetricValue, PodUsage, ReadMetric};
use troupe_model::{Resource, Status};

use super::*;
use crate::framework::check::{Fixture, Given, NOW, ago, check, check_after, object, pod, workload};
use crate::framework::{Learned, Refusal};

fn metric(resource: &str, target: Value) -> Value {
    json!({"type": "Resource", "resource": {"name": resource, "target": target}})
}

fn half_the_cpu() -> Value {
    metric("cpu", json!({"type": "Utilization", "averageUtilization": 50}))
}

/// It shrinks its target without delay.
fn autoscaler(metrics: Value) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 0}});
    let spec =
        json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 5, "metrics": metrics, "behavior": behavior});
    object("HorizontalPodAutoscaler", "web", json!({"spec": spec}))
}

/// Requests 100m of CPU. Its name says what it uses: see [`measured`].
fn member(name: &str) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "100m"}}});
    pod(name).spec(json!({"containers": [container]})).status(json!({"startTime": ago(100)}))
}

fn cluster<const N: usize>(metrics: Value, pods: [Value; N]) -> Vec<Value> {
    [autoscaler(metrics), workload("Deployment", "web", json!({"replicas": N}))].into_iter().chain(pods).collect()
}

/// Each pod uses 1Mi of memory for each millicore.
fn measured() -> Given {
    let pods = [("idle", 5), ("idle2", 5), ("even", 52), ("busy", 100), ("busy2", 100), ("frantic", 900)];
    let usage = pods.map(|(name, millis)| PodUsage {
        name: name.into(),
        uid: format!("uid-{name}").into(),
        at: NOW,
        window_millis: 15_000,
        containers: vec![ContainerUsage {
            name: "main".into(),
            cpu_nanocores: millis * 1_000_000,
            memory_bytes: millis << 20,
        }],
    });
    Given { learned: Learned { usage: Some(Ok(usage.into())), ..Learned::default() }, ..Given::default() }
}

#[test]
#[rustfmt::skip]
fn replicas_follow_usage() {
    let cpu = || json!([half_the_cpu()]);
    let memory = || metric("memory", json!({"type": "AverageValue", "averageValue": "2Mi"}));
    let of_container = |name: &str| json!([{"type": "ContainerResource", "containerResource": {"name": "cpu", "container": name, "target": {"averageUtilization": 50}}}]);
    let external = || json!({"type": "External"});
    let just_ready = member("frantic").status(json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ago(5)}]}));
    check_after(&CONTROLLER, &measured(), [
        ("up", cluster(cpu(), [member("busy"), member("busy2")]), &["scale deployments/web replicas=4 SuccessfulRescale"]),
        ("down", cluster(cpu(), [member("idle"), member("idle2")]), &["scale replicas=1"]),
        ("near enough", cluster(cpu(), [member("even")]),
            &["status averageUtilization=52 averageValue=52m desiredReplicas=1 ScalingActive.status=True ScalingLimited.status=False", "wake 15s"]),
        ("no further than the most", cluster(cpu(), [member("frantic"), member("busy")]), &["scale replicas=5"]),
        ("a pod that is starting will take a share", cluster(cpu(), [member("busy"), member("new").in_phase("Pending")]), &["status desiredReplicas=2", "wake 15s"]),
        ("its first burst is no load", cluster(cpu(), [member("even"), just_ready]), &["status averageUtilization=52 desiredReplicas=2", "wake 15s"]),
        ("a silent pod may be busy", cluster(cpu(), [member("idle"), member("unheard")]), &["status desiredReplicas=2", "wake 15s"]),
        ("the greater demand wins", cluster(json!([half_the_cpu(), memory()]), [member("idle")]), &["scale replicas=3 memory"]),
        ("one container", cluster(of_container("main"), [member("busy")]), &["scale replicas=2"]),
        ("that is not there", cluster(of_container("other"), [member("busy")]), &["event FailedGetContainerResourceMetric", "status", "wake 15s"]),
        ("an unknown metric lets it grow", cluster(json!([external(), half_the_cpu()]), [member("busy")]), &["event FailedGetExternalMetric", "scale replicas=2"]),
        ("but not shrink", cluster(json!([external(), half_the_cpu()]), [member("idle"), member("idle2")]),
            &["event FailedGetExternalMetric", "status ScalingActive.status=False desiredReplicas=2", "wake 15s"]),
        ("a share needs a request", cluster(cpu(), [member("busy").spec(json!({"containers": [{"name": "main"}]}))]),
            &["event FailedGetResourceMetric missing request", "status ScalingActive.reason=FailedGetResourceMetric", "wake 15s"]),
    ]);
}

/// The metric `hits` is 30 for the pod `busy`, 1 for `idle` and `idle2`, 30 for a Service, and 10 and 20 outside.
fn adapted() -> Given {
    let values = [
        (MetricSubject::Pods("app=web".into()), vec![("busy", 30), ("idle", 1), ("idle2", 1)]),
        (MetricSubject::Object(Resource::new("", "services"), "web".into()), vec![("web", 30)]),
        (MetricSubject::Namespace, vec![]),
        (MetricSubject::External, vec![("", 10), ("", 20)]),
    ];
    let metrics = values.map(|(subject, values)| {
        let request = ReadMetric { namespace: "default".into(), name: "hits".into(), selector: String::new(), subject };
        (
            request,
            Ok(values.into_iter().map(|(of, units)| MetricValue { of: of.into(), millis: units * 1000 }).collect()),
        )
    });
    Given { learned: Learned { metrics: metrics.into(), ..Learned::default() }, ..Given::default() }
}

#[test]
#[rustfmt::skip]
fn replicas_follow_custom_and_external_metrics() {
    let hits = json!({"name": "hits"});
    let of_pods = || json!([{"type": "Pods", "pods": {"metric": hits, "target": {"averageValue": "10"}}}]);
    let of_object = |kind: &str| json!([{"type": "Object", "object": {"metric": hits, "describedObject": {"kind": kind, "name": "web"}, "target": {"value": "15"}}}]);
    let external = |average: &str| json!([{"type": "External", "external": {"metric": hits, "target": {"averageValue": average}}}]);
    let selected = json!([{"type": "External", "external": {"metric": {"name": "hits", "selector": {"matchLabels": {"queue": "a"}}}}}]);
    check_after(&CONTROLLER, &adapted(), [
        ("pods up", cluster(of_pods(), [member("busy")]), &["scale replicas=3 pods metric hits"]),
        ("pods down", cluster(of_pods(), [member("idle"), member("idle2")]), &["scale replicas=1"]),
        ("a silent pod is on target", cluster(of_pods(), [member("idle"), member("unheard")]), &["status averageValue=1 desiredReplicas=2", "wake 15s"]),
        ("a value scales the ready pods", cluster(of_object("Service"), [member("a"), member("b")]), &["scale replicas=4"]),
        ("no value is not zero", cluster(of_object("Namespace"), [member("a"), member("b")]), &["event FailedGetObjectMetric", "status desiredReplicas=2", "wake 15s"]),
        ("an unknown kind", cluster(of_object("Goose"), [member("a")]), &["event FailedGetObjectMetric matches", "status", "wake 15s"]),
        ("series are summed and shared out", cluster(external("10"), [member("a")]), &["scale replicas=3"]),
        ("near enough", cluster(external("14"), [member("a"), member("b")]), &["status averageValue=15 desiredReplicas=2", "wake 15s"]),
        ("a target of nothing", cluster(external("0"), [member("a")]), &["event FailedGetExternalMetric", "status", "wake 15s"]),
        ("other series are another question", cluster(selected, [member("a")]), &["ask metric hits queue=a"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_stands_in_the_way_is_reported() {
    let cpu = || json!([half_the_cpu()]);
    let sized = |replicas: i32| vec![autoscaler(cpu()), workload("Deployment", "web", json!({"replicas": replicas}))];
    check(&CONTROLLER, [
        ("usage is asked for", sized(1), &["ask usage default"]),
        ("but not outside the range", sized(9), &["scale replicas=5"]),
        ("zero switches it off", sized(0), &["status ScalingActive.reason=ScalingDisabled", "wake 15s"]),
        ("no target", vec![autoscaler(cpu())], &["event FailedGetScale", "status AbleToScale.status=False", "wake 15s"]),
    ]);
    let mut rivals = cluster(cpu(), [member("busy")]);
    rivals.push(autoscaler(cpu()).with(json!({"metadata": {"name": "other"}})).deleting());
    check_after(&CONTROLLER, &measured(), [("a rival", rivals, &["event AmbiguousSelector", "status ScalingActive.status=False", "wake 15s"])]);

    let mut past = measured();
    past.learned.refusal = Some(Refusal::new("FailedRescale", Status::bad_request("no")));
    check_after(&CONTROLLER, &past, [("refused", cluster(cpu(), [member("busy")]), &["status AbleToScale.reason=FailedUpdateScale", "wake 15s"])]);
    past.learned = Learned { usage: Some(Err(Status::unavailable("away"))), ..Learned::default() };
    check_after(&CONTROLLER, &past, [("no usage", sized(3), &["event FailedGetResourceMetric away", "status desiredReplicas=3", "wake 15s"])]);
}

#[test]
#[rustfmt::skip]
fn a_custom_resource_is_scaled_by_its_own_paths() {
    let scale = json!({"specReplicasPath": ".spec.size", "labelSelectorPath": ".status.members"});
    let spec = json!({"scope": "Namespaced", "names": {"kind": "Flock"}, "versions": [{"subresources": {"scale": scale}}]});
    let cluster = |status: Value| vec![
        object("CustomResourceDefinition", "flocks.farm.test", json!({"spec": spec})),
        json!({"apiVersion": "farm.test/v1", "kind": "Flock", "metadata": {"name": "web"}, "spec": {"size": 1}, "status": status}),
        autoscaler(json!([half_the_cpu()])).spec(json!({"scaleTargetRef": {"apiVersion": "farm.test/v1", "kind": "Flock"}})),
        member("busy"),
    ];
    check_after(&CONTROLLER, &measured(), [
        ("with a selector", cluster(json!({"members": "app=web"})), &["scale flocks/web replicas=2"]),
        ("without", cluster(json!({})), &["event InvalidSelector", "status ScalingActive.reason=InvalidSelector", "wake 15s"]),
    ]);
}
