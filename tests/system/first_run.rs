//! A newcomer's first minutes, from `kubectl create deployment` to the last container's end.

use crate::harness::*;

#[test]
fn with_every_role_in_one_process() {
    sealed(|host| {
        host.up_with_node();
        story(&host);
    });
}

#[test]
fn with_every_role_in_a_process_of_its_own() {
    sealed(|host| {
        let host = start_outside_servers(&host);
        // Each starts before the ones that it needs, and has to wait for them.
        let roles = ["proxy", "kubelet", "scheduler", "controllers", "api", "store"];
        for mut process in roles.map(|role| host.spawn(role, format!("troupe run {role}"))) {
            process.wait_for("Running as");
        }
        until("the node is ready", || host.attempt("kubectl wait --for condition=Ready node/host"));
        let status = host.run("troupe status --verbose || true");
        assert_eq!(status.lines().filter(|line| line.starts_with("roll-call")).count(), roles.len(), "{status}");
        host.import_image();
        story(&host);
    });
}

fn story(host: &Host) {
    assert_eq!(host.run(format!("kubectl create deployment web --image {IMAGE}")), "deployment.apps/web created");
    host.run("kubectl rollout status deployment/web --timeout 2m");
    let pods = host.get("pods");
    let replica_sets = host.get("replicasets");
    let pod = &pods["items"][0];
    let replica_set = &replica_sets["items"][0];
    assert_eq!(pod["metadata"]["ownerReferences"][0]["uid"], replica_set["metadata"]["uid"]);
    assert_eq!(replica_set["metadata"]["ownerReferences"][0]["name"], "web");
    assert_eq!((&pod["spec"]["nodeName"], &pod["status"]["phase"]), (&"host".into(), &"Running".into()));
    assert_contains(&host.run("kubectl get pods"), "1/1     Running");
    for reason in ["ScalingReplicaSet", "SuccessfulCreate", "Scheduled", "Pulled", "Created", "Started"] {
        until(reason, || !names(&host.get(&format!("events --field-selector reason={reason}"))).is_empty());
    }

    host.run("kubectl expose deployment web --port 8000 --target-port 80");
    let url = format!("http://{}:8000/", host.run("kubectl get service web -o jsonpath={.spec.clusterIP}"));
    let greeting = format!("hello from {}", name(pod));
    assert_eq!(until("the Service forwards", || host.attempt(format!("curl -fsS -m 2 {url}"))), greeting);
    host.run(format!("kubectl run visitor --image {IMAGE} --restart Never -- wget -qO- {url}index.html"));
    host.run("kubectl wait --for jsonpath={.status.phase}=Succeeded pod/visitor --timeout 2m");
    assert_eq!(host.run("kubectl logs visitor"), greeting);
    until("the server logs the visit", || host.run("kubectl logs deployment/web").contains("url:/index.html"));

    host.run("kubectl scale deployment web --replicas 3");
    host.run(format!("kubectl delete pod {} --timeout 2m", name(pod)));
    until("three other pods serve", || {
        let addresses = "{.items[*].endpoints[?(@.conditions.ready==true)].targetRef.name}";
        let ready = host.run(format!("kubectl get endpointslices -o 'jsonpath={addresses}'"));
        ready.split_whitespace().count() == 3 && !ready.contains(name(pod))
    });

    host.run("kubectl delete deployment web");
    until("only the visitor is left", || names(&host.get("replicasets,pods")) == ["visitor"]);
    assert_eq!(processes_named("httpd"), [0; 0]);
}
