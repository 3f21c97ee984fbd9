//! A controller that cannot act says why, holds nobody else up, and carries on once it can.

use serde_json::json;

use super::condition;
use crate::harness::*;

const KINDS: [(&str, &str); 4] =
    [("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("apps/v1", "DaemonSet"), ("batch/v1", "Job")];

#[test]
fn a_quota_is_named_in_a_condition_and_an_event_until_it_is_raised() {
    sealed(|host| {
        let mut api = host.up();
        api.post("/api/v1/nodes", &json!({"metadata": {"name": "a"}}));
        host.run("kubectl create quota tight --hard pods=0");
        until("the quota is counted", || host.get("quota/tight")["status"]["used"]["pods"] == "0");
        for (api_version, kind) in KINDS {
            let labels = json!({"app": kind});
            let pod =
                json!({"containers": [{"name": "main", "image": IMAGE}], "tolerations": [{"operator": "Exists"}]});
            let mut spec = json!({"template": {"metadata": {"labels": labels}, "spec": pod}});
            match kind {
                "Job" => spec["template"]["spec"]["restartPolicy"] = "Never".into(),
                _ => spec["selector"] = json!({"matchLabels": labels}),
            }
            host.apply(&json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": kind.to_lowercase()}, "spec": spec}));
        }
        let failure = |kind: &str| condition(&host.get(&format!("{kind}/{}", kind.to_lowercase())), "ReplicaFailure");
        for (_, kind) in KINDS {
            let failure = until(kind, || Some(failure(kind)).filter(|failure| !failure.is_null()));
            assert_eq!(failure["reason"], "FailedCreate");
            assert_contains(failure["message"].as_str().unwrap(), "exceeded quota: tight");
        }
        until("each has an Event", || {
            let about = "kubectl get events --field-selector reason=FailedCreate -o jsonpath={..involvedObject.kind}";
            let about = host.run(about);
            ["ReplicaSet", "StatefulSet", "DaemonSet", "Job"].iter().all(|kind| about.contains(kind))
        });

        host.run("kubectl create namespace other && kubectl -n other create deployment web --image web");
        until("another namespace gets its pod", || names(&host.get("pods -n other")).len() == 1);

        host.run(r#"kubectl patch quota tight -p '{"spec": {"hard": {"pods": "4"}}}'"#);
        until("each gets its pod", || names(&host.get("pods")).len() == KINDS.len());
        until("the conditions go", || KINDS.iter().all(|(_, kind)| failure(kind).is_null()));
    });
}
