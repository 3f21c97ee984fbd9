//! `troupe why` about real pods, and then the manual's examples on the same cluster.

use serde_json::{Value, json};
use troupe_model::Json;

use super::blocks;
use crate::harness::*;

#[test]
fn why_explains_real_pods_and_the_manuals_examples_run() {
    sealed(|host| {
        host.up_with_node();
        host.admit_alice();
        start_troubled_pods(&host);
        let pod = a_request_is_followed_to_its_endpoint(&host);
        a_user_is_told_only_what_they_may_read(&host, &pod);
        a_pending_pod_has_each_nodes_verdict(&host);
        a_deleted_pod_names_what_ended_it(&host, &pod);
        a_restarted_pod_names_what_ended_it(&host);
        a_crash_is_traced_to_the_change_that_did_it(&host);
        workloads_and_claims_have_views(&host);
        the_manuals_examples_run(&host);
    });
}

fn why(host: &Host, what: &str) -> Value {
    host.json(format!("troupe why {what} -o json"))
}

fn findings(host: &Host, what: &str) -> String {
    why(host, what)["findings"].texts().collect::<Vec<_>>().join("\n")
}

/// The steps from the first cause to the last one whose summary has `ending`, as `AUTHOR KIND`, without repeats.
fn chain(explanation: &Value, ending: &str) -> Option<Vec<String>> {
    let steps = explanation["steps"].items();
    let last = steps.iter().rfind(|step| step["summary"].text().contains(ending))?;
    let chain = std::iter::successors(Some(last), |step| steps.iter().find(|cause| cause["revision"] == step["cause"]));
    let mut chain: Vec<_> =
        chain.map(|step| format!("{} {}", step["author"].text(), step["object"]["kind"].text())).collect();
    chain.dedup();
    chain.reverse();
    Some(chain)
}

fn start_troubled_pods(host: &Host) {
    let once = "test -e /state/ran && exec sleep 1000; touch /state/ran; exit 7";
    let probed = "trap exit TERM; test -e /state/ran && touch /state/well; touch /state/ran; sleep 1000 & wait";
    let probe = json!({"exec": {"command": ["cat", "/state/well"]}, "periodSeconds": 1, "initialDelaySeconds": 1, "failureThreshold": 2});
    for (name, script, probe) in [("crasher", once, Value::Null), ("unwell", probed, probe)] {
        let container = json!({
            "name": "main", "image": IMAGE, "command": ["sh", "-c", script], "livenessProbe": probe,
            "volumeMounts": [{"name": "state", "mountPath": "/state"}],
        });
        let spec = json!({"containers": [container], "volumes": [{"name": "state", "emptyDir": {}}]});
        host.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}));
    }
}

fn a_request_is_followed_to_its_endpoint(host: &Host) -> String {
    host.run("kubectl create service clusterip web --tcp 80");
    host.run(format!("kubectl --as alice create deployment web --image {IMAGE}"));
    let expected = [
        "alice Deployment",
        "system:troupe:deployment-controller ReplicaSet",
        "system:troupe:replicaset-controller Pod",
        "system:troupe:default-scheduler Pod",
        "system:node:host Pod",
        "system:troupe:endpoint-slice-controller EndpointSlice",
    ];
    assert_eq!(until("the pod gets traffic", || chain(&why(host, "deploy/web"), "gets traffic")), expected);
    let pod = format!("pod/{}", names(&host.get("pods -l app=web"))[0]);
    let explanation = why(host, &pod);
    assert_eq!(chain(&explanation, "gets traffic").unwrap(), expected);
    assert!(explanation["steps"].items()[1..].iter().all(|step| step["millisecondsAfterCause"].as_f64() > Some(0.0)));

    let text = host.run(format!("troupe why {pod}"));
    for part in ["is running and ready on host.", "Deployment web: created with 1 replica", "└─ EndpointSlice web-"]
    {
        assert_contains(&text, part);
    }
    pod
}

fn a_user_is_told_only_what_they_may_read(host: &Host, pod: &str) {
    host.run("kubectl create role pods --verb get --resource pods; kubectl create serviceaccount bob");
    host.run("kubectl create rolebinding bob --role pods --serviceaccount default:bob; cp $KUBECONFIG bob");
    let bob = host.with("KUBECONFIG", scratch("bob").display());
    bob.run("kubectl config set-credentials bob --token $(kubectl create token bob)");
    bob.run("kubectl config set-context --current --user bob");

    let told = why(&bob, pod);
    assert!(told["steps"].items().iter().all(|step| step["object"]["kind"] == "Pod"), "{told:#}");
    assert!(!told.to_string().contains("alice"), "{told:#}");
    assert_contains(&findings(&bob, pod), "to objects that you may not read");
    for command in ["why deploy/web", "history deploy/web", "history deploy/web --at 1s", "why pod/a -n kube-system"] {
        assert_contains(&bob.refused(format!("troupe {command}")), "is forbidden");
    }
    for command in ["sql --url", "feed tail", "feed credentials bob", "feed revoke bob"] {
        assert_contains(&bob.refused(format!("troupe {command}")), "forbidden");
    }
}

fn a_pending_pod_has_each_nodes_verdict(host: &Host) {
    let container = json!({"name": "main", "image": IMAGE, "resources": {"requests": {"cpu": "900"}}});
    let spec = json!({"containers": [container], "nodeSelector": {"disk": "ssd"}});
    host.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "stuck"}, "spec": spec}));
    let verdict = &why(host, "pod/stuck")["nodes"][0];
    assert_eq!(verdict["node"], "host");
    for objection in ["disk=ssd", "900"] {
        assert_contains(&verdict["objections"].to_string(), objection);
        assert_contains(&host.run("troupe why pod stuck"), objection);
    }
    assert_eq!(why(host, "pod/stuck --as system:serviceaccount:default:bob")["nodes"], json!([]));
}

fn a_deleted_pod_names_what_ended_it(host: &Host, pod: &str) {
    host.run("kubectl --as alice scale deployment web --replicas 0");
    let told = until("the pod is gone", || Some(findings(host, pod)).filter(|told| told.contains("is gone")));
    assert_contains(&told, "replicaset-controller deleted it at ");
    assert_contains(&told, "because alice changed Deployment web: spec.replicas 1 → 0.");

    host.run("kubectl --as alice delete pod stuck");
    assert_contains(&findings(host, "pod/stuck"), "Pod stuck is gone.\nalice deleted it at ");
    assert_contains(&host.refused("troupe why pod/never"), "pods \"never\" not found");
    assert_contains(&host.refused("troupe why gadget/never"), "doesn't have a resource type \"gadget\"");
}

fn a_restarted_pod_names_what_ended_it(host: &Host) {
    for (pod, cause) in [("pod/crasher", "with exit code 7 (Error)"), ("pod/unwell", "failed liveness probe")] {
        let told =
            until("the pod restarts", || Some(findings(host, pod)).filter(|told| told.contains("was restarted")));
        assert_contains(&told, cause);
    }
}

fn a_crash_is_traced_to_the_change_that_did_it(host: &Host) {
    host.run("kubectl create configmap ledger --from-literal HOST=db");
    let script = "test $HOST = db && exec sleep 1000; echo cannot reach $HOST; exit 47";
    let container = json!({"name": "main", "image": IMAGE, "command": ["sh", "-c", script], "envFrom": [{"configMapRef": {"name": "ledger"}}]});
    let labels = json!({"app": "till"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 0}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template, "strategy": {"type": "Recreate"}});
    host.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "till"}, "spec": spec}));
    host.run("kubectl rollout status deployment/till");
    host.run(
        r#"kubectl --as alice patch cm ledger -p '{"data": {"HOST": "bd"}}'; kubectl rollout restart deployment/till"#,
    );
    let told = until("the crash is seen", || {
        Some(findings(host, "deploy/till")).filter(|it| it.contains("| cannot reach bd"))
    });
    assert_contains(&told, "exit code 47");
    assert_contains(&told, "Most likely because alice changed ConfigMap ledger at ");
    host.run(format!("{} --yes", told.split_once("To undo that: ").unwrap().1));
    assert_eq!(host.get("cm/ledger")["data"]["HOST"], "db");
}

fn workloads_and_claims_have_views(host: &Host) {
    let labels = json!({"app": "viewed"});
    let pod = json!({"containers": [{"name": "main", "image": "viewed"}], "nodeSelector": labels});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    for kind in ["StatefulSet", "DaemonSet"] {
        host.apply(&json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "viewed"}, "spec": spec}));
    }
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Ki"}}});
    host.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "viewed"}, "spec": spec}),
    );
    host.run(format!(
        "kubectl create job viewed --image {IMAGE} -- true; kubectl wait job/viewed --for condition=Complete"
    ));
    host.run("kubectl create cronjob viewed --image viewed --schedule '0 0 29 2 *'");
    for (columns, view, expected) in [
        ("replicas, ready_replicas, images", "statefulsets", "1|0|{viewed}"),
        ("desired, ready, images", "daemonsets", "0|0|{viewed}"),
        ("state, succeeded, completed_at >= started_at", "jobs", "Complete|1|t"),
        ("schedule, suspended, active, images", "cronjobs", "0 0 29 2 *|f|0|{viewed}"),
        ("phase, requested, access_modes", "persistentvolumeclaims", "Pending|1024|{ReadWriteOnce}"),
    ] {
        assert_eq!(host.read_sql(&format!("SELECT {columns} FROM (SELECT * FROM {view} OFFSET 0) whole")), expected);
    }
}

fn the_manuals_examples_run(host: &Host) {
    host.run("kubectl create deployment short --image missing.invalid/image; kubectl create namespace shop");
    host.run("kubectl create configmap settings");
    let [sql, history] = [include_str!("../../../docs/sql.md"), include_str!("../../../docs/history.md")];
    assert_eq!(blocks(sql, "sql").len(), 10);
    let cause = "SELECT reason, root_kind FROM problems WHERE name = 'short'";
    until("the view has the Deployment", || host.read_sql(cause) == "ImagePullFailed|Pod");
    for query in [sql, history].into_iter().flat_map(|page| blocks(page, "sql")) {
        assert_ne!(host.read_sql(query), "", "{query}");
    }
    let [why, rewind] = [include_str!("../../../docs/why.md"), include_str!("../../../docs/rewind.md")];
    for commands in [sql, history, why, rewind].into_iter().flat_map(|page| blocks(page, "sh")) {
        host.run(commands);
    }
    let crasher = "SELECT node_name, phase, restarts, owner IS NULL FROM pods WHERE name = 'crasher'";
    assert_eq!(host.read_sql(crasher), "host|Running|1|t");
}

#[test]
fn a_namespace_does_not_inherit_the_problems_of_an_earlier_one() {
    sealed(|host| {
        host.up();
        host.run("kubectl create namespace shop; kubectl -n shop create deployment web --image web");
        let rows = "SELECT name FROM problems WHERE namespace = 'shop'";
        until("the view has the Deployment", || host.read_sql(rows) == "web");
        // As if the next survey were a long way off.
        host.sql(
            "CREATE FUNCTION troupe.skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
             CREATE TRIGGER stale BEFORE INSERT OR DELETE ON troupe.problems FOR EACH ROW EXECUTE FUNCTION troupe.skip()",
        );
        host.run("kubectl delete namespace shop; kubectl create namespace shop");
        assert_eq!(host.sql("SELECT count(*) > 0 FROM troupe.problems WHERE namespace = 'shop'"), "t");
        assert_eq!(host.read_sql(rows), "");
    });
}
