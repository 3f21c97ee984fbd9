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

fn the_manuals_examples_run(host: &Host) {
    host.run("kubectl create deployment short --image missing.invalid/image; kubectl create namespace shop");
    let [sql, history] = [include_str!("../../../docs/sql.md"), include_str!("../../../docs/history.md")];
    assert_eq!(blocks(sql, "sql").len(), 10);
    for query in [sql, history].into_iter().flat_map(|page| blocks(page, "sql")) {
        assert_ne!(host.read_sql(query), "", "{query}");
    }
    for commands in [sql, history].into_iter().flat_map(|page| blocks(page, "sh")) {
        host.run(commands);
    }
    let crasher = "SELECT node_name, phase, restarts, owner IS NULL FROM pods WHERE name = 'crasher'";
    assert_eq!(host.read_sql(crasher), "host|Running|1|t");
}
