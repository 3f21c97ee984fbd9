//! `troupe plan`, on Nodes that have no kubelet. The scenarios have it beside real pods, and `tools/bench` compares it
//! with what a cluster then does.

use serde_json::{Value, json};

use crate::api::hook_server::HookServer;
use crate::harness::*;

const PODS: &str = "/api/v1/namespaces/default/pods";

impl Host {
    /// A cluster whose nodes `a` and `b` have two cores each.
    fn up_with_stand_ins(&self) -> Api {
        let mut api = self.with("TROUPE_NODE_GRACE", "10m").up();
        for name in ["a", "b"] {
            let size = json!({"cpu": "2", "memory": "8Gi", "pods": "110"});
            let status = json!({"allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]});
            let metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
            api.post("/api/v1/nodes", &json!({"metadata": metadata, "status": status}));
        }
        until("no node has a taint", || !api.get("/api/v1/nodes").to_string().contains("NoSchedule"));
        api
    }

    #[track_caller]
    fn plan(&self, arguments: &str, objects: &[Value]) -> Value {
        let text = String::from_iter(objects.iter().map(Value::to_string));
        let output = self.feed(format!("troupe plan -o json {arguments} && echo 0 || echo $?"), &text);
        let (plan, status) = output.rsplit_once('\n').unwrap_or_else(|| panic!("troupe plan {arguments}: {output}"));
        let plan: Value = serde_json::from_str(plan).unwrap();
        assert_eq!(status, if plan["problems"] == json!([]) { "0" } else { "3" });
        plan
    }

    /// Applies objects, and reports their `pods` as ready.
    fn install(&self, objects: &[Value], pods: usize) {
        objects.iter().for_each(|object| drop(self.apply(object)));
        let mut api = self.api();
        let placed = |pods: Value| {
            Vec::from_iter(items(&pods["items"]).filter(|it| it["spec"]["nodeName"].is_string()).cloned())
        };
        let pods = until("the pods are placed", || Some(placed(api.get(PODS))).filter(|it| it.len() == pods));
        for (pod, number) in pods.iter().zip(1..) {
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
            let status = json!({"phase": "Running", "podIP": format!("10.9.0.{number}"), "conditions": [ready]});
            api.patch(&format!("{PODS}/{}/status", name(pod)), &json!({"status": status}));
        }
        until("nothing is wrong", || {
            let all = self.get("deployments,statefulsets,endpoints,pdb");
            items(&all["items"]).all(|it| match it["kind"].as_str().unwrap() {
                "Endpoints" => it["subsets"][0]["addresses"].is_array(),
                "PodDisruptionBudget" => it["status"]["currentHealthy"] == it["status"]["expectedPods"],
                _ => it["status"]["availableReplicas"] == it["spec"]["replicas"],
            })
        });
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// `more` is merged into the pods' spec.
fn deployment(name: &str, replicas: u32, cpu: &str, more: Value) -> Value {
    let mut pod = json!({"containers": [{"name": "main", "image": "web:1", "resources": {"requests": {"cpu": cpu}}}]});
    json_patch::merge(&mut pod, &more);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    json_patch::merge(&mut rest, &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}));
    rest
}

fn service(name: &str) -> Value {
    object("v1", "Service", name, json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}))
}

/// How many pods are made, and how many deleted.
fn pods(plan: &Value) -> [usize; 2] {
    ["create", "delete"]
        .map(|verb| items(&plan["changes"]).filter(|it| it["kind"] == "Pod" && it["verb"] == verb).count())
}

fn problems(plan: &Value) -> Vec<String> {
    let told = items(&plan["problems"]).map(|it| [&it["reason"], &it["kind"]].map(|it| it.as_str().unwrap()).join(" "));
    told.collect()
}

#[test]
fn a_plan_follows_rollouts_preemptions_drains_and_deletions_and_writes_nothing() {
    sealed(|host| {
        let mut api = host.up_with_stand_ins();
        let web = deployment("web", 2, "1500m", json!({}));
        let budget = json!({"spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}});
        host.install(&[web.clone(), service("web"), object("policy/v1", "PodDisruptionBudget", "one", budget)], 2);
        let versions = "kubectl get nodes,pods,deployments,replicasets,pdb,services,pvc -A -o yaml";
        let before = host.run(versions);

        assert_eq!(host.feed("troupe plan -f -", &web.to_string()), "No changes.");
        let stalled = host.plan("-f -", &[deployment("web", 2, "1600m", json!({}))]);
        assert_eq!(
            (pods(&stalled), problems(&stalled)),
            ([1, 0], vec!["Pending Pod".into(), "Stalled Deployment".into()])
        );
        assert_contains(&stalled["problems"][0]["nodes"][1].to_string(), "500m cpu free");

        let mut patient = deployment("web", 2, "100m", json!({}));
        patient["spec"]["minReadySeconds"] = 400.into();
        let rolled = host.plan("-f -", &[patient]);
        assert_eq!((pods(&rolled), problems(&rolled)), ([2, 2], vec![]));

        let volumes =
            json!({"volumes": [{"name": "v", "configMap": {"name": "files", "items": [{"key": "a", "path": "a"}]}}]});
        let needy = deployment("needy", 1, "100m", volumes);
        let files = |key: &str| object("v1", "ConfigMap", "files", json!({"data": {key: ""}}));
        assert_contains(
            &host.plan("-f -", &[needy.clone(), files("b")])["problems"].to_string(),
            "couldn't find key a",
        );
        assert_eq!(host.plan("-f -", &[needy, files("a")])["problems"], json!([]));

        let class = object("scheduling.k8s.io/v1", "PriorityClass", "urgent", json!({"value": 100}));
        let urgent = host.plan("-f -", &[class, deployment("big", 2, "1", json!({"priorityClassName": "urgent"}))]);
        assert_eq!(problems(&urgent).iter().filter(|it| *it == "Preempted Pod").count(), 1, "{urgent:#}");

        let drained = host.plan("--drain a --drain node/b", &[]);
        assert_eq!(problems(&drained), ["DrainBlocked Pod", "Pending Pod", "Stalled Deployment"]);
        assert_contains(&drained["problems"][0].to_string(), "The disruption budget one");
        assert_eq!(problems(&host.plan("--lose a --lose b", &[])), ["Stalled Deployment", "NoEndpoints Service"]);
        assert_eq!(problems(&host.plan("-f -", &[deployment("web", 0, "1500m", json!({}))])), ["NoEndpoints Service"]);
        assert_eq!(host.run(versions), before);

        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let volumes = json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]});
        host.install(
            &[
                object("v1", "PersistentVolumeClaim", "data", json!({"spec": claim})),
                deployment("db", 1, "100m", volumes),
            ],
            3,
        );
        assert_eq!(problems(&host.plan("--delete pvc/data", &[])), ["Stalled PersistentVolumeClaim"]);
        assert_eq!(
            problems(&host.plan("--delete pvc/data --delete deploy/db", &[])),
            ["DataDeleted PersistentVolumeClaim"]
        );
        assert_eq!(items(&api.get(PODS)["items"]).count(), 3);
    });
}

#[test]
fn a_plan_needs_the_rights_of_its_writes_and_hides_what_the_user_may_not_see() {
    sealed(|host| {
        host.up_with_stand_ins();
        host.install(&[deployment("payroll", 2, "2", json!({}))], 2);
        host.run("kubectl create priorityclass urgent --value 100 && kubectl create namespace team");
        host.run("kubectl create rolebinding bob --clusterrole edit --user bob -n team");
        host.run("kubectl create secret generic login --from-literal password=old-value -n team");

        let big = deployment("big", 1, "2", json!({"priorityClassName": "urgent"}));
        let plan = host.plan("-f - -n team --as bob", &[big, deployment("huge", 1, "9", json!({}))]);
        assert!(problems(&plan).contains(&"Preempted Pod".into()) && plan["hidden"].as_u64() > Some(0), "{plan:#}");
        assert!(!plan.to_string().contains("payroll") && !plan.to_string().contains("objections"), "{plan:#}");

        let login = object("v1", "Secret", "login", json!({"stringData": {"password": "new-value"}}));
        let diff = json!([{"path": "data.password", "from": "(hidden)", "to": "(hidden)"}]);
        assert_eq!(host.plan("-f - -n team --as bob", &[login])["changes"][0]["diff"], diff);

        let elsewhere = format!("echo '{}' | troupe plan -f -", config_map("x"));
        for line in [&elsewhere, "troupe plan --delete deploy/payroll", "troupe plan --drain a", "troupe plan --lose a"]
        {
            assert_contains(&host.refused(format!("{line} --as bob")), "forbidden");
        }
        assert_contains(&host.refused("troupe plan --drain c"), r#"nodes "c" not found"#);
    });
}

#[test]
fn a_plan_calls_the_real_webhooks_as_a_dry_run_and_no_new_one() {
    sealed(|host| {
        host.up_with_stand_ins();
        let configuration = |name: &str, server: &HookServer| {
            let webhook = json!({
                "name": format!("{name}.hooks.test"), "clientConfig": server.client_config(), "timeoutSeconds": 30,
                "sideEffects": "NoneOnDryRun", "admissionReviewVersions": ["v1"],
                "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
            });
            object(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                name,
                json!({"webhooks": [webhook]}),
            )
        };
        let telling =
            |request: &Value| json!({"allowed": false, "status": {"message": format!("dry={}", request["dryRun"])}});
        let web = deployment("web", 1, "100m", json!({}));

        let plan = host.plan("-f -", &[configuration("new", &HookServer::start(telling)), web.clone()]);
        assert_eq!((pods(&plan), problems(&plan)), ([1, 0], vec![]));
        assert_contains(&plan["notes"].to_string(), "is new, and was not called");

        host.apply(&configuration("real", &HookServer::start(telling)));
        let plan = host.plan("-f -", &[web]);
        assert_eq!((pods(&plan), problems(&plan)), ([0, 0], vec!["Refused Deployment".into()]));
        assert_contains(&plan["problems"].to_string(), "dry=true");
    });
}

#[test]
fn a_plan_takes_what_kubectl_apply_takes_and_is_bounded() {
    sealed(|host| {
        host.up_with_stand_ins();
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let spec = json!({"group": "farm.test", "scope": "Namespaced", "names": {"plural": "geese", "kind": "Goose"}, "versions": [version]});
        let crd =
            object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "geese.farm.test", json!({"spec": spec}));
        let goose = object("farm.test/v1", "Goose", "ada", json!({}));
        assert_eq!(problems(&host.plan("-f -", std::slice::from_ref(&goose))), ["Refused Goose"]);
        let plan = host.plan("-f -", &[crd, goose]);
        assert_eq!((items(&plan["changes"]).count(), &plan["problems"]), (2, &json!([])));
        assert_contains(&plan["notes"].to_string(), "What an operator does about a Goose is not foreseen");

        host.apply(&object("v1", "ConfigMap", "settings", json!({"data": {"kept": "1", "dropped": "2"}})));
        host.run(r#"kubectl patch configmap settings -p '{"data": {"theirs": "3"}}' && mkdir -p app/deeper"#);
        let text = "\u{feff}apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: settings}\r\ndata: {kept: '1'}\r\n";
        std::fs::write("app/deeper/map.yml", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
        std::fs::write("app/notes.txt", "no manifest").unwrap();
        assert_eq!(
            host.plan("-R -f app", &[])["changes"][0]["diff"],
            json!([{"path": "data.dropped", "from": "2", "to": null}])
        );
        assert_contains(&host.refused("troupe plan -f app"), "no file there ends in");
        assert_contains(&host.refused("troupe plan -f app/notes.txt"), "app/notes.txt: document 1 is not an object");
        assert_eq!(
            problems(&host.plan("-f -", &[object("v1", "ConfigMap", "typo", json!({"dta": {}}))])),
            ["Refused ConfigMap"]
        );

        let heavy = json!({"containers": [{"name": "main", "image": "web:1", "args": ["x".repeat(100_000)]}]});
        let mut endless = deployment("endless", 1_000_000, "1m", heavy);
        endless["spec"]["strategy"] = json!({"type": "Recreate"});
        assert_eq!(problems(&host.plan("-f - --server-side", &[endless])), ["Unsettled Plan"]);
    });
}
