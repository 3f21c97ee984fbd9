//! API aggregation, against a real HTTPS backend.

use serde_json::{Value, json};

use super::extension_server::ExtensionServer;
use super::refusal;
use crate::harness::*;

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const FARM: &str = "/apis/farm.test/v1";
const GEESE: &str = "/apis/farm.test/v1/namespaces/default/geese";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn an_api_service_hands_its_group_to_a_backend() {
    sealed(|host| {
        let mut api = host.up();
        register(&host, "farm.test", "v1", json!({}));
        await_availability(&mut api, "v1.farm.test", "ServiceNotFound");
        assert_eq!(refusal(&mut api, "GET", GEESE, &Value::Null).0, 503);
        let server = start_backend(&host, &mut api);
        // Its certificate is from no CA that this host trusts.
        await_availability(&mut api, "v1.farm.test", "FailedDiscoveryCheck");
        register(&host, "farm.test", "v1", json!({"caBundle": server.bundle}));
        await_availability(&mut api, "v1.farm.test", "Passed");

        clients_find_it(&host, &mut api);
        it_hears_who_asks_and_nothing_else(&host);
        assert_eq!(refusal(&mut api, "GET", &format!("{FARM}/redirects"), &Value::Null).0, 502);

        register(&host, "apps", "v1", json!({"caBundle": server.bundle}));
        assert_eq!(api.get("/apis/apps/v1/namespaces/default/deployments")["kind"], "DeploymentList");
        api.delete(&format!("{API_SERVICES}/v1.farm.test"));
        assert_eq!(refusal(&mut api, "GET", GEESE, &Value::Null).0, 404);
    });
}

#[test]
fn the_collectors_reach_aggregated_objects() {
    sealed(|host| {
        let mut api = host.up();
        let server = start_backend(&host, &mut api);
        register(&host, "farm.test", "v1", json!({"caBundle": server.bundle}));
        await_availability(&mut api, "v1.farm.test", "Passed");
        dependents_follow_their_owners(&host, &mut api);

        for namespace in ["emptied", "abandoned"] {
            host.run(format!("kubectl create namespace {namespace}"));
            api.post(&format!("{FARM}/namespaces/{namespace}/geese"), &json!({"metadata": {"name": namespace}}));
        }
        host.run("kubectl delete namespace emptied --timeout 60s");
        assert_eq!(names(&api.get(&format!("{FARM}/geese"))), ["abandoned", "kept", "orphan"]);

        server.state().hangs = true;
        host.run("kubectl delete namespace abandoned --timeout 60s");
        await_availability(&mut api, "v1.farm.test", "FailedDiscoveryCheck");
        assert_eq!(refusal(&mut api, "GET", FARM, &Value::Null).0, 503);
        // At this verbosity kubectl shows the answers that it gets.
        assert_contains(&host.run("kubectl api-versions -v 10 2>&1"), r#"\"freshness\":\"Stale\""#);
    });
}

#[test]
fn autoscalers_read_aggregated_metrics() {
    sealed(|host| {
        let mut api = host.up();
        start_backend(&host, &mut api);
        for (group, version) in [
            ("metrics.k8s.io", "v1beta1"),
            ("custom.metrics.k8s.io", "v1beta2"),
            ("external.metrics.k8s.io", "v1beta1"),
        ] {
            register(&host, group, version, json!({"insecureSkipTLSVerify": true}));
            await_availability(&mut api, &format!("{version}.{group}"), "Passed");
        }
        let target = |average| json!({"type": "AverageValue", "averageValue": average});
        let service = json!({"apiVersion": "v1", "kind": "Service", "name": "farm"});
        let hits = json!({"metric": {"name": "hits"}, "describedObject": service, "target": target("10")});
        let queue = json!({"metric": {"name": "queue"}, "target": target("10")});
        let memory = json!({"name": "memory", "target": target("1Mi")});
        until("the pod is made", || host.attempt("kubectl run busy --image none --labels app=usage"));
        api.patch("/api/v1/namespaces/default/pods/busy/status", &json!({"status": {"phase": "Running"}}));
        for (name, metric, replicas) in [
            ("custom", json!({"type": "Object", "object": hits}), 2),
            ("external", json!({"type": "External", "external": queue}), 3),
            ("usage", json!({"type": "Resource", "resource": memory}), 4),
        ] {
            host.run(format!("kubectl create deployment {name} --image none"));
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
            host.apply(&json!({
                "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name},
                "spec": {"scaleTargetRef": target, "maxReplicas": 4, "metrics": [metric]},
            }));
            let deployment = format!("/apis/apps/v1/namespaces/default/deployments/{name}");
            until(&format!("{name} is scaled"), || api.get(&deployment)["spec"]["replicas"] == replicas);
        }

        let pods = "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods";
        assert_eq!(names(&api.get(pods)), ["busy"]);
        api.delete(&format!("{API_SERVICES}/v1beta1.metrics.k8s.io"));
        assert_eq!(api.get(pods)["kind"], "PodMetricsList");
    });
}

/// Behind the Service `farm`. It learns whom to trust as a real one does.
fn start_backend(host: &Host, api: &mut Api) -> ExtensionServer {
    let published = api.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication");
    let server = ExtensionServer::start(published["data"]["requestheader-client-ca-file"].as_str().unwrap());
    let service = json!({"metadata": {"name": "farm"}, "spec": {"ports": [{"port": 443}]}});
    api.post("/api/v1/namespaces/default/services", &service);
    host.apply(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "farm", "labels": {"kubernetes.io/service-name": "farm"}},
        "endpoints": [{"addresses": ["192.168.77.1"]}], "ports": [{"port": server.port}],
    }));
    server
}

fn register(host: &Host, group: &str, version: &str, mut spec: Value) {
    let service = json!({"namespace": "default", "name": "farm"});
    let common = json!({"group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 10, "service": service});
    json_patch::merge(&mut spec, &common);
    host.apply(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": format!("{version}.{group}")}, "spec": spec,
    }));
}

#[track_caller]
fn await_availability(api: &mut Api, name: &str, reason: &str) {
    until(&format!("{name} says {reason}"), || {
        let condition = api.get(&format!("{API_SERVICES}/{name}"))["status"]["conditions"][0].clone();
        if condition["reason"] == reason { Ok(()) } else { Err(condition) }
    });
}

fn clients_find_it(host: &Host, api: &mut Api) {
    api.post(GEESE, &json!({"metadata": {"name": "first"}}));
    assert_contains(&host.run("kubectl get geese -o name"), "goose.farm.test/first");
    assert_eq!(api.get("/apis/farm.test")["preferredVersion"]["version"], "v1");
    assert_eq!(api.get(FARM)["resources"][0]["name"], "geese");

    let merged = api.get("/openapi/v2");
    assert!(["Goose", "io.k8s.api.core.v1.Pod"].iter().all(|name| merged["definitions"][name].is_object()));
    let index = api.get("/openapi/v3");
    let url = index["paths"]["apis/farm.test/v1"]["serverRelativeURL"].as_str().unwrap();
    assert_eq!(url, "/openapi/v3/apis/farm.test/v1?hash=1");
    assert_eq!(api.get(url)["info"]["title"], "farm");
}

fn it_hears_who_asks_and_nothing_else(host: &Host) {
    host.run("kubectl create serviceaccount robot");
    let token = host.run("kubectl create token robot");
    let headers = format!("{FARM}/headers");
    assert_eq!(refusal(&mut host.api_for_token(token.trim()), "GET", &headers, &Value::Null).0, 403);
    host.run("kubectl create clusterrolebinding robot --clusterrole cluster-admin --serviceaccount default:robot");

    let server = host.run("kubectl config view -o jsonpath={.clusters[0].cluster.server}");
    let claims = "-H 'X-Remote-User: forged' -H 'X-Remote-Group: forged' -H 'X-Remote-Extra-Scopes: forged'";
    let heard = host.run(format!("curl -fsSk -H 'Authorization: Bearer {}' {claims} {server}{headers}", token.trim()));
    assert_contains(&heard, "x-remote-user: system:serviceaccount:default:robot");
    assert_contains(&heard, "x-remote-group: system:serviceaccounts:default");
    assert!(!heard.contains("forged") && !heard.contains("authorization"), "{heard}");

    let heard = host.run(format!("kubectl get --raw {headers} --as ann --as-group system:masters"));
    assert!(heard.contains("x-remote-user: ann") && !heard.contains("impersonate"), "{heard}");
}

fn dependents_follow_their_owners(host: &Host, api: &mut Api) {
    let owned = |called: &str, owner: &Value| {
        let owner = json!({
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner),
            "uid": owner["metadata"]["uid"], "blockOwnerDeletion": true,
        });
        json!({"metadata": {"name": called, "ownerReferences": [owner]}})
    };
    for name in ["background", "foreground", "orphan", "kept"] {
        let owner = api.post(MAPS, &config_map(name));
        let goose = api.post(GEESE, &owned(name, &owner));
        api.post(MAPS, &owned(&format!("of-{name}"), &goose));
    }
    for cascade in ["orphan", "background", "foreground"] {
        host.run(format!("kubectl delete configmap {cascade} --cascade={cascade} --timeout 60s"));
    }
    assert!(!names(&api.get(GEESE)).contains(&"foreground"));
    assert_eq!(api.get(&format!("{GEESE}/orphan"))["metadata"]["ownerReferences"], json!([]));
    until("the dependents are collected", || {
        names(&api.get(MAPS)).into_iter().filter(|name| name.starts_with("of-")).eq(["of-kept", "of-orphan"])
    });
    assert_eq!(names(&api.get(GEESE)), ["kept", "orphan"]);
}
