//! What no command may destroy by surprise: volumes, keys, and a joined node's pods.

use serde_json::json;

use crate::harness::*;

/// Starts a pod that runs `script` with the PVC `data` at `/data`.
fn use_pvc(host: &Host, name: &str, script: &str) {
    let container = json!({"name": "main", "image": IMAGE, "command": ["sh", "-c", script], "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let spec = json!({"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1});
    host.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}));
}

/// Starts a cluster with the pod `writer`, which adds a line to a file in its volume each time that it starts.
fn with_data(host: &Host) {
    host.up_with_node();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    host.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}),
    );
    use_pvc(host, "writer", "echo run >>/data/file; trap exit TERM; sleep 3600 & wait");
    until("it has written", || host.attempt("kubectl exec writer -- grep run /data/file"));
}

#[test]
fn reset_lists_what_it_destroys_and_asks() {
    sealed(|host| {
        with_data(&host);
        let listed = host.run("! troupe reset 2>refusal");
        assert!(listed.contains("the volume pvc-") && !listed.contains("root key"), "{listed}");
        assert_contains(&host.run("cat refusal"), "troupe reset --yes");
        host.run("kubectl exec writer -- rm /data/file && troupe backup saved.sql");
        assert_contains(&host.run("! troupe reset"), "without which no backup can be restored");

        let at_a_terminal =
            |answer: &str| host.attempt(format!("echo {answer} | script -qec 'troupe reset' /dev/null"));
        assert!(at_a_terminal("").is_err() && at_a_terminal("no").is_err());
        host.run("kubectl exec writer -- true");
        assert_contains(&at_a_terminal("y").unwrap(), "Destroy it?");
        assert!(!host.data_dir.exists());
    });
}

#[test]
fn a_volume_follows_its_data_directory_and_is_never_handed_out_empty() {
    sealed(|host| {
        with_data(&host);
        host.run("troupe down && mv $TROUPE_DATA_DIR moved");
        let host = Host::new("moved");
        host.run("troupe up --detach");
        until("it runs again, on the same data", || {
            host.attempt("kubectl exec writer -- cat /data/file") == Ok("run\nrun".into())
        });
        assert_eq!(processes_named("sleep").len(), 1);

        // Neither for a container that restarts, nor for a new pod.
        host.run(format!("mv $TROUPE_DATA_DIR/volumes away && kill {}", processes_named("sleep")[0]));
        use_pvc(&host, "reader", "cat /data/file; sleep 3600");
        for pod in ["writer", "reader"] {
            until("it is told why", || {
                host.run(format!("kubectl events --for pod/{pod}")).contains("is missing: put it back")
            });
        }
        assert_contains(&host.run("! troupe status"), "A volume has lost its data");
        assert_eq!(host.run("find . -name 'pvc-*' -not -path './away/*'"), "");
        host.run("mv away $TROUPE_DATA_DIR/volumes");
        until("the data is back", || host.attempt("kubectl logs reader").is_ok_and(|log| log.starts_with("run\nrun")));
    });
}

#[test]
fn a_node_and_a_cluster_leave_each_others_directories_alone() {
    sealed(|host| {
        host.up();
        host.run("ip address add 192.168.77.9/24 dev lan");
        let node = Host::new("node").with("TROUPE_NODE_NAME", "other").with("TROUPE_ADVERTISE", "192.168.77.9");
        let token = host.run("troupe token");
        assert_contains(&node.run(format!("troupe join --detach {token}")), "other is a node");
        node.import_image();
        host.serve_web();
        let server = processes_named("httpd");
        node.run("troupe down");
        host.run("troupe down");
        assert_contains(&node.refused("troupe up --detach"), "belongs to a joined node");
        assert_contains(&host.refused(format!("troupe join {token}")), "holds a cluster of its own");
        assert_eq!(processes_named("httpd"), server);

        node.run("troupe join --detach");
        assert_contains(&node.run("! troupe status"), "The control plane does not answer");
    });
}

#[test]
fn a_backup_is_restored_on_a_new_host_that_has_only_the_two_keys() {
    sealed(|host| {
        host.up();
        host.run("kubectl create secret generic login --from-literal k=v && troupe backup saved.sql && troupe down");
        host.run("mkdir -p new/secrets && install -m 644 $TROUPE_DATA_DIR/secrets/{root,bus}-key new/secrets");
        let host = Host::new("new");
        host.run("troupe restore saved.sql");
        host.up();
        assert_eq!(host.get("secret/login")["data"]["k"], "dg==");
        assert_eq!(host.run("stat -c %a new/secrets"), "700");
        assert_contains(&host.run("! troupe reset"), "no backup can be restored");
    });
}
